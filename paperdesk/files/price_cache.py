"""Keeping a working copy of a folder's price files up to date, and reading spans of bars from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from ..market.bars import seconds_of
from ..market.times import DAY, parse_interval
from ..market.venues import VENUES, Market
from ..memory import release_memory
from .bar_blocks import EARLIEST, LATEST
from .bar_index import BarIndex
from .changes import Checksums, FileState, ends_a_line, state_of
from .extent import Extent, extent_of, find_relistings
from .fetched_layout import as_price_bars, calendar_times, part_paths, read_index, read_parts, stored_symbols
from .folders import (
    NO_BARS,
    BarSpacing,
    Coverage,
    PriceFacts,
    common_interval,
    in_days,
    names_of,
    require_one_history,
)
from .infer.hints import Hints
from .price_file import PriceFile, with_auctions_merged
from .prices import PriceReader, read_prices
from .qlib import is_qlib, qlib_pieces
from .raw_reader import faults_of
from .raw_table import NeedsWholeFile
from .scratch import DiskFull
from .suffixes import TEXT_SUFFIXES

MIN_FOLLOWED_BYTES = 32_000  # a smaller file is read again whole, which takes no longer
_MIN_BYTES_A_SYMBOL = 500  # nor is a file followed that has few rows for each symbol, as its reader would be as large
_NO_BARS = pd.DataFrame()
_NO_TIMES = np.empty(0, "M8[s]")


class _Growth(NamedTuple):
    """What it takes to read a text file from where it ended."""

    reader: PriceReader
    checksums: Checksums
    inferred_size: int  # the bytes from which its conventions were inferred


@dataclass
class _Entry:
    """What is kept in memory of one price file."""

    state: FileState
    named: str  # the symbol that its name stands for
    facts: PriceFile  # without bars, times and symbols
    coverage: Coverage
    spacing: BarSpacing | None = None  # if it has bars of the chosen symbols
    is_in_days: bool = False  # its intraday bars were merged
    ends_a_line: bool | None = None
    growth: _Growth | None = None
    error: str | None = None


class PriceCache:
    """Holds the typed bars of the `wanted` symbols on disk. With `is_lenient`, one symbol's file may be faulty."""

    def __init__(
        self,
        place: Path,
        market: Market,
        wanted: set[str] | None,
        hints: Hints | None,
        fields: Sequence[str],
        is_lenient: bool,
    ) -> None:
        self.wanted = wanted
        self.unreadable: dict[str, str] = {}  # the fault of each wanted symbol whose file was left out
        self._place, self._hints, self._fields = place, hints, fields
        self._market: Market = market
        self._is_lenient = is_lenient
        self._bars = BarIndex(VENUES[market].zero_volume_is_suspension)
        self._entries: dict[Path, _Entry] = {}
        self._names: dict[Path, str] = {}
        self._fetched: dict[str, Any] | None = None  # the index of a dataset that a feed filled
        self._unchecked: set[Path] = set()  # the files that have changed since the last refresh that succeeded
        self._facts: PriceFacts | None = None
        self._times = np.empty(0, np.int64)
        self._extent: Extent | None = None
        self._securities: pd.DataFrame | None = None  # the table that the extent is for

    def refresh(self, paths: Sequence[Path]) -> PriceFacts:
        """Read what has changed in the price files, and return their facts. Raise InputError if they are unusable.

        A file that has come to stop in the middle of a line is left as it was, until that line is whole.
        """
        self._list_files(paths)
        for path in self._entries.keys() - self._names.keys():
            self._drop(path)
        for path, named in self._names.items():
            entry, state = self._entries.get(path), state_of(path)
            if entry is None or entry.named != named:
                self._load(path, named, state)
            elif entry.state != state:
                is_being_written = entry.ends_a_line and ends_a_line(path, state.size) is False
                if not (is_being_written or self._append(entry, state)):
                    self._load(path, named, state)
        if self._facts is None:
            self._facts = self._settle()
        return self._facts

    def needs(self, path: Path) -> bool:
        """Return False if a file is known to have only other symbols."""
        entry = self._entries.get(path)
        return entry is None or entry.spacing is not None or self._sole_symbol(entry) is None

    def read(
        self, start: int, end: int, actions: pd.DataFrame | None, securities: pd.DataFrame | None
    ) -> tuple[pd.DataFrame, np.ndarray, Extent]:
        """Return a span's bars with each security's last earlier ones, the times for their panel, and the extent."""
        if self._extent is None or self._securities is not securities:
            self._securities, self._relistings = securities, find_relistings(self._bars, securities)
            interval = parse_interval(self._fetched["interval"]) if self._fetched else None
            self._extent = extent_of(self._bars, self._times, interval, self._relistings)
        bars = with_auctions_merged(self._bars.read_span(start, end, self._relistings))
        earlier = bars.loc[seconds_of(bars["time"]) < start, ["symbol", "time"]]
        inside = self._times[self._times.searchsorted(start) : self._times.searchsorted(end, "right")]
        before = np.union1d(seconds_of(earlier["time"]), self._times_of_actions(earlier, start, actions))
        return bars, np.concatenate([before, inside]).view("M8[s]"), self._extent

    def _list_files(self, paths: Sequence[Path]) -> None:
        fetched = read_index(self._place)
        if fetched != self._fetched:
            self._fetched, self._facts = fetched, None
        if fetched:
            symbols = filter(self._is_wanted, stored_symbols(self._place, fetched, self._market))
            self._names = dict.fromkeys(part_paths(self._place, symbols), "")
        elif list(self._names) != list(paths):
            self._names = names_of(paths, self._market)

    def _is_wanted(self, symbol: str) -> bool:
        return self.wanted is None or symbol in self.wanted

    def _note_change(self, path: Path) -> None:
        self._facts = None
        self._unchecked.add(path)

    def _drop(self, path: Path) -> None:
        self._note_change(path)
        self._entries.pop(path, None)
        self._bars.drop(path)

    def _append(self, entry: _Entry, state: FileState) -> bool:
        """Add the rows that a file has gained, and return True, or return False if it must be read again whole."""
        growth = entry.growth
        # What was inferred is renewed whenever a file has doubled, which costs twice one reading in all.
        if growth is None or state.size > 2 * growth.inferred_size:
            return False
        self._note_change(entry.facts.path)
        entry.growth = None  # until the rows are in, so that no failure leaves a reader that is ahead of them
        try:
            if not growth.checksums.has_only_grown(state, len(self._names)):
                return False
            growth.checksums.extend(state)
            for piece in growth.reader.appended(state.size):
                self._add(entry, piece)
        except (NeedsWholeFile, OSError):
            return False
        entry.state, entry.growth = state, growth
        entry.ends_a_line = ends_a_line(entry.facts.path, state.size)
        return True

    def _load(self, path: Path, named: str, state: FileState, is_in_days: bool = False) -> None:
        """Replace the working copy of a file. If it is unreadable, keep the fault until the file changes."""
        self._drop(path)
        blank = PriceFile(path, _NO_BARS, [], _NO_TIMES, daily=True)
        nothing = Coverage(path, LATEST, EARLIEST, np.empty(0, np.int32))
        entry = _Entry(state, named, blank, nothing, is_in_days=is_in_days, ends_a_line=ends_a_line(path, state.size))
        try:
            with faults_of(path):
                for piece in self._pieces(entry):
                    self._add(entry, piece)
        except DiskFull:  # which is no fault of the file, so it is tried again
            raise
        except InputError as error:
            self._bars.drop(path)
            may_pass = isinstance(error.__context__, OSError) and error.__context__.errno  # as with too many open files
            entry = _Entry(state._replace(inode=-1) if may_pass else state, named, blank, nothing, error=str(error))
        self._entries[path] = entry

    def _pieces(self, entry: _Entry) -> Iterator[PriceFile]:
        """Yield a file in pieces, and leave in its entry what it takes to follow its growth."""
        path, size = entry.facts.path, entry.state.size
        if self._fetched:
            bars = as_price_bars(read_parts([path]))
            daily = parse_interval(self._fetched["interval"]) == DAY
            yield PriceFile(path, bars, list(bars["symbol"].cat.categories), bars["time"].to_numpy(), daily)
        elif is_qlib(path):
            yield from qlib_pieces(path, self._market, self.wanted, self._hints, self._fields)
        elif entry.is_in_days:
            yield read_prices(path, self._market, self.wanted, self._hints, entry.named, self._fields)
        else:
            reader = PriceReader(path, self._market, self.wanted, self._hints, entry.named, self._fields)
            may_grow = path.suffix.lower() in TEXT_SUFFIXES and size >= MIN_FOLLOWED_BYTES
            checksums = Checksums(path, entry.state) if may_grow else None
            yield from reader.pieces(on_disk=True, size=size)
            if checksums and size > _MIN_BYTES_A_SYMBOL * len(entry.coverage.codes):
                entry.growth = _Growth(reader, checksums, size)

    def _add(self, entry: _Entry, piece: PriceFile) -> None:
        if len(piece.bars):
            entry.spacing = entry.spacing or BarSpacing.of(piece)
        entry.facts = replace(piece, bars=_NO_BARS, symbols=[], times=_NO_TIMES)
        piece = in_days(piece, self._market) if entry.is_in_days else piece
        self._bars.add(piece.path, piece.bars, piece.times)
        times = seconds_of(piece.bars["time"]) if len(piece.bars) else np.empty(0, np.int64)
        _, first, last, codes = entry.coverage
        codes = np.union1d(codes, self._bars.codes_of(piece.symbols))
        entry.coverage = Coverage(piece.path, times.min(initial=first), times.max(initial=last), codes)

    def _settle(self) -> PriceFacts:
        """Check the files against each other, and return their facts."""
        self._leave_out_unreadable()
        if not self._fetched:
            self._bring_to_one_interval()
        self._bars.settle()
        release_memory()
        entries = [self._entries[path] for path in self._names if len(self._entries[path].coverage.codes)]
        chosen = {entry.facts.path: entry.coverage for entry in entries if entry.spacing}
        self._times, self._extent = self._bars.times, None
        if self._fetched:
            available = stored_symbols(self._place, self._fetched, self._market)
            if len(times := self._times):
                self._times = np.union1d(calendar_times(self._fetched, times.item(0), times.item(-1)), times)
        elif entries:
            available = self._bars.symbols_of(pd.unique(np.concatenate([entry.coverage.codes for entry in entries])))
            require_one_history(list(chosen.values()), self._unchecked, self._bars.read_closes)
        else:
            raise InputError(NO_BARS.format(self._place))
        self._unchecked = set()
        return PriceFacts.of([entry.facts for entry in entries], chosen)._replace(available=frozenset(available))

    def _leave_out_unreadable(self) -> None:
        """Note the symbols whose own files are unreadable. Raise InputError if such a file could hold any symbol."""
        entries = [self._entries[path] for path in self._names]
        faults = {entry.named: entry.error for entry in entries if entry.error}
        if faults:
            sound = [entry for entry in entries if len(entry.coverage.codes)]
            is_by_symbol = sound and all(self._sole_symbol(entry) == entry.named for entry in sound)
            if not (self._is_lenient and is_by_symbol):
                raise InputError(next(iter(faults.values())))
            for entry in sound:
                if entry.named in faults and self._is_wanted(entry.named):  # a part must not pass for a whole history
                    raise InputError(faults[entry.named])
        self.unreadable = {symbol: fault for symbol, fault in faults.items() if self._is_wanted(symbol)}

    def _sole_symbol(self, entry: _Entry) -> str | None:
        return self._bars.symbols_of(entry.coverage.codes)[0] if len(entry.coverage.codes) == 1 else None

    def _bring_to_one_interval(self) -> None:
        entries = {path: entry for path, entry in self._entries.items() if len(entry.coverage.codes)}
        spacings = [entry.spacing for entry in entries.values() if entry.spacing]
        daily = len(entries) > 1 and common_interval(self._place, spacings) == DAY
        for path, entry in entries.items():
            is_in_days = len(entries) > 1 and entry.facts.daily != daily
            if is_in_days != entry.is_in_days:
                self._load(path, entry.named, entry.state, is_in_days)

    def _times_of_actions(self, earlier: pd.DataFrame, start: int, actions: pd.DataFrame | None) -> np.ndarray:
        """Return the times before `start` of the actions since each symbol's last bar, which must apply in turn."""
        if actions is None or earlier.empty:
            return np.empty(0, np.int64)
        last = pd.Series(earlier.astype({"symbol": "str"}).groupby("symbol")["time"].max())
        dates = seconds_of(actions.loc[actions["date"].to_numpy() > last.reindex(actions["symbol"]).to_numpy(), "date"])
        places = self._times.searchsorted(dates)
        return self._times[places[places < self._times.searchsorted(start)]]
