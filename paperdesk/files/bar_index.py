"""A working copy of many files' typed bars on disk, from which a span is read without reading the rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..market.bars import seconds_of
from ..market.calendar import in_calendar
from .bar_blocks import EARLIEST, LATEST, Block, BlockView, Quality, codes_in, keys_of, times_in, write_block
from .scratch import ScratchFile

_MERGED_ROWS = 100_000  # the blocks of a growing file are merged up to this size
_MIN_WASTE = 1 << 26  # bytes of dropped blocks, below which the scratch file is not rewritten
_PRICES = ("open", "high", "low", "close")
_NO_BARS = pd.DataFrame(columns=["symbol", "time", *_PRICES]).astype({"symbol": "category"})


class _Summary:
    """The times of some blocks, and each symbol's first and last bar of each quality in them."""

    def __init__(self) -> None:
        self.times = np.empty(0, np.int64)
        self.first = self.last = np.empty((len(Quality), 0), np.int64)
        self.has_volume = False
        self.blocks: set[Block] = set()

    def widen(self, symbols: int) -> None:
        padding = ((0, 0), (0, symbols - self.first.shape[1]))
        self.first = np.pad(self.first, padding, constant_values=LATEST)
        self.last = np.pad(self.last, padding, constant_values=EARLIEST)

    def add(self, view: BlockView) -> None:
        places = self.times.searchsorted(view.times)
        is_new = self.times.searchsorted(view.times, "right") == places
        if is_new.any():
            self.times = np.insert(self.times, places[is_new], view.times[is_new])
        for quality in Quality:
            if quality <= Quality.TRADE or quality.name.lower() in view.columns:
                codes, first, last = view.ends(quality)
                self.first[quality, codes] = np.minimum(self.first[quality, codes], first)
                self.last[quality, codes] = np.maximum(self.last[quality, codes], last)
        self.has_volume = self.has_volume or bool(np.any(view.columns.get("volume", 0)))


class BarIndex:
    """Holds the bars of each file as blocks. Of two rows for one bar, that of the later file or row is given last."""

    def __init__(self, needs_volume: bool) -> None:
        self._needs_volume = needs_volume
        self._scratch = ScratchFile()
        self._blocks: dict[Path, list[Block]] = {}
        self._codes: dict[str, int] = {}
        self._symbols: list[str] = []
        self._summary = _Summary()

    def add(self, path: Path, bars: pd.DataFrame, times: np.ndarray) -> None:
        """Append bars to those of a file. `times` are those of all its symbols, as far as they are new."""
        bars = bars if len(bars.columns) else _NO_BARS
        labels = seconds_of(bars["time"])
        if not (is_dated := in_calendar(labels)).all():
            bars, labels = bars.loc[is_dated], labels[is_dated]
        names = bars["symbol"].cat
        codes = self.codes_of(names.categories.tolist())[names.codes.to_numpy()]
        columns = {name: bars[name].to_numpy(float) for name in bars.columns if name not in ("symbol", "time")}
        keys = keys_of(codes, labels, columns, self._needs_volume)
        times = np.unique(seconds_of(times))
        blocks = self._blocks.setdefault(path, [])
        blocks.append(write_block(self._scratch, keys, columns, times[in_calendar(times)]))
        while len(blocks) > 1 and _should_merge(*blocks[-2:]):
            blocks[-2:] = [self._merged(*blocks[-2:])]

    def drop(self, path: Path) -> None:
        if not self._summary.blocks.isdisjoint(self._blocks.pop(path, [])):
            self._summary = _Summary()

    def settle(self) -> None:
        """Bring the summary up to date after changes, and give back the space of dropped blocks if it is large."""
        self._blocks = dict(sorted(self._blocks.items(), key=lambda item: item[0].name))
        self._summary.widen(len(self._codes))
        for block in self._all_blocks():
            if block not in self._summary.blocks:
                self._summary.add(BlockView(self._scratch, block))
        used = sum(block.place.size for block in self._all_blocks())
        if self._scratch.size - used > max(used, _MIN_WASTE):
            old, new = self._scratch, ScratchFile()
            self._blocks = {
                path: [block._replace(place=new.write([old.view(block.place)])) for block in blocks]
                for path, blocks in self._blocks.items()
            }
            self._scratch = new
        self._summary.blocks = set(self._all_blocks())

    @property
    def times(self) -> np.ndarray:
        return self._summary.times

    @property
    def has_volume(self) -> bool:
        return self._summary.has_volume

    def codes_of(self, symbols: Iterable[str]) -> np.ndarray:
        """Return the number that stands for each symbol."""
        return np.array([self._codes.setdefault(symbol, len(self._codes)) for symbol in symbols], np.int32)

    def symbols_of(self, codes: np.ndarray) -> list[str]:
        if len(self._symbols) < len(self._codes):
            self._symbols = list(self._codes)
        return [self._symbols[code] for code in codes.tolist()]

    def ends(self, quality: Quality) -> pd.DataFrame:
        """Return the times of the `first` and the `last` bar of a quality, indexed by each symbol that has one."""
        first, last = self._summary.first[quality], self._summary.last[quality]
        return pd.DataFrame({"first": first, "last": last}, pd.Index(list(self._codes))).loc[first <= last]

    def nearest(self, codes: np.ndarray, times: np.ndarray, quality: Quality, later: bool = False) -> np.ndarray:
        """Return what `BlockView.nearest` does, over all the blocks."""
        first, last = self._summary.first[quality, codes], self._summary.last[quality, codes]
        # Each answer lies from `low` to `high`. One of these closes in as bars are found, which rules out most blocks.
        low, high = (np.maximum(first, times), last) if later else (first, np.minimum(last, times - 1))
        is_known = (first >= times) if later else (last < times)
        found = np.where(is_known, first if later else last, LATEST if later else EARLIEST)
        is_open = (low <= high) & ~is_known
        blocks = sorted(self._all_blocks(), key=lambda block: block.first if later else -block.last)
        for block in blocks if is_open.any() else []:
            is_nearer = block.first < found if later else block.last > found
            if not (is_open := is_open & is_nearer).any():
                break
            if (asked := is_open & (low <= block.last) & (high >= block.first)).any():
                own = BlockView(self._scratch, block).nearest(codes[asked], times[asked], quality, later)
                found[asked] = np.minimum(found[asked], own) if later else np.maximum(found[asked], own)
        return found

    def read_span(self, start: int, end: int, breaks: tuple[np.ndarray, np.ndarray]) -> pd.DataFrame:
        """Return the bars from `start` to `end` inclusive, and each symbol's newest earlier bar of each quality.

        `breaks` has more symbols and times, before which the same is done if they are earlier than `start`.
        """
        start, end = (min(max(time, EARLIEST + 1), LATEST - 1) for time in (start, end))
        is_earlier = breaks[1] < start
        codes = np.append(np.arange(len(self._codes)), breaks[0][is_earlier])
        times = np.append(np.full(len(self._codes), start), breaks[1][is_earlier])
        earlier = np.concatenate([self.nearest(codes, times, quality) for quality in Quality])
        return self.read(np.tile(codes, len(Quality)), earlier, start, end)

    def read(self, codes: np.ndarray, times: np.ndarray, start: int = LATEST, end: int = EARLIEST) -> pd.DataFrame:
        """Return the bar of each of these symbols at its time, and all bars from `start` to `end` inclusive."""
        codes, times = np.unique([codes, times], axis=1)
        everyone = np.arange(len(self._codes))
        selections = []
        for block in self._all_blocks():
            asked = (times >= block.first) & (times <= block.last)
            overlaps = block.first <= end and block.last >= start
            if overlaps or asked.any():
                view = BlockView(self._scratch, block)
                own = everyone[codes_in(view.keys[0]) : codes_in(view.keys[-1]) + 1]
                asked &= (codes >= own[0]) & (codes <= own[-1])
                rows = [view.between(codes[asked], times[asked], times[asked])]
                rows += [view.between(own, start, end)] if overlaps else []
                selections.append((block, np.concatenate(rows).astype(np.int32)))
        names = (name for block in self._all_blocks() if block.rows for name in block.columns)
        columns = dict.fromkeys([*_PRICES, *names])
        return self._gather([(block, rows) for block, rows in selections if len(rows)], list(columns))

    def read_closes(self, path: Path, start: int, end: int) -> pd.DataFrame:
        """Return the closes of one file's bars from `start` to `end` inclusive."""
        start, end = max(start, EARLIEST), min(end, LATEST - 1)
        everyone = np.arange(len(self._codes))
        blocks = [block for block in self._blocks[path] if block.first <= end and block.last >= start]
        selections = [(block, BlockView(self._scratch, block).between(everyone, start, end)) for block in blocks]
        return self._gather(selections, ["close"])

    def _gather(self, selections: Sequence[tuple[Block, np.ndarray]], names: Sequence[str]) -> pd.DataFrame:
        count = sum(len(rows) for _, rows in selections)
        codes, times = np.empty(count, np.int32), np.empty(count, np.int64)
        columns = {name: np.empty(count) for name in names}
        stop = 0
        for block, rows in selections:
            view = BlockView(self._scratch, block)
            target = slice(stop, stop := stop + len(rows))
            keys = view.keys[rows]
            codes[target], times[target] = codes_in(keys), times_in(keys)
            for name, column in columns.items():
                column[target] = view.columns[name][rows] if name in view.columns else np.nan
        symbols = pd.Categorical.from_codes(codes, pd.Index(list(self._codes), "str"))
        return pd.DataFrame({"symbol": symbols, "time": times.view("M8[s]"), **columns}, copy=False)

    def _all_blocks(self) -> Iterator[Block]:
        return (block for blocks in self._blocks.values() for block in blocks)

    def _merged(self, older: Block, newer: Block) -> Block:
        one, other = BlockView(self._scratch, older), BlockView(self._scratch, newer)
        columns = {name: np.concatenate([values, other.columns[name]]) for name, values in one.columns.items()}
        times = np.union1d(one.times, other.times)
        merged = write_block(self._scratch, np.concatenate([one.keys, other.keys]), columns, times)
        if older in self._summary.blocks:  # so that `drop` sees that the summary covers some of these rows
            self._summary.widen(len(self._codes))
            self._summary.add(other)
            self._summary.blocks.add(merged)
        return merged


def _should_merge(older: Block, newer: Block) -> bool:
    """Return whether to merge two blocks. Only those of a like size are, so that each row is copied few times."""
    is_small = older.rows + newer.rows <= _MERGED_ROWS
    return is_small and older.place.size <= 2 * newer.place.size and older.columns == newer.columns
