"""Reading several price files as one market, with one interval and one history for each symbol."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..errors import InputError
from ..market.bars import interval_of, seconds_of, sorted_distinct
from ..market.symbols import symbols_in_names
from ..market.times import DAY, interval_name
from ..market.venues import Market
from .action_columns import combined_actions
from .combining import as_days, describe_disagreement
from .infer.hints import Assumed, Hints
from .limits import MAX_SYMBOLS, require_within
from .price_file import PriceFile, joined
from .prices import read_prices
from .qlib import is_qlib, qlib_pieces

MERGED = Assumed("merged into days", "most of the files are daily")
NO_BARS = "{} has a header but no bars. Save or download it again, with its rows."
_ENOUGH_TIMES = 20  # with fewer, a long interval cannot be told from a few bars that lie far apart


class PriceFacts(NamedTuple):
    """What some price files say apart from their bars."""

    available: frozenset[str]  # their symbols, chosen or not
    skipped: tuple[str, ...]
    assumed: Mapping[str, Mapping[str, Assumed]]
    extra_headings: tuple[str, ...]
    adjusted: frozenset[str]
    actions: pd.DataFrame | None

    @classmethod
    def of(cls, files: Sequence[PriceFile], chosen: Collection[Path]) -> Self:
        """Return the facts of the files. `chosen` are those that have bars of the chosen symbols."""
        return cls(
            frozenset(symbol for file in files for symbol in file.symbols),
            tuple(row for file in files for row in file.skipped),
            {file.path.name: file.assumed for file in files if file.assumed and file.path in chosen},
            tuple(dict.fromkeys(heading for file in files for heading in file.extra_headings)),
            frozenset(symbol for file in files for symbol in file.adjusted),
            combined_actions([file.actions for file in files], ()),
        )


class Coverage(NamedTuple):
    """The first and the last time of the bars in a price file, and the numbers that stand for its symbols."""

    path: Path
    first: int
    last: int
    codes: np.ndarray


class BarSpacing(NamedTuple):
    """The usual and the shortest gap between a price file's bars, in seconds."""

    name: str  # of the file
    usual: int
    shortest: int  # zero if there are too few bars to tell

    @classmethod
    def of(cls, file: PriceFile) -> Self:
        if file.daily:
            return cls(file.path.name, DAY, DAY)
        labels = sorted_distinct(seconds_of(file.times))
        shortest = int(np.diff(labels).min()) if len(labels) >= _ENOUGH_TIMES else 0
        return cls(file.path.name, min(interval_of(labels), DAY // 2), shortest)


def names_of(paths: Sequence[Path], market: Market) -> dict[Path, str]:
    """Return the symbol that each price file's name stands for."""
    require_within(paths[0].parent, len(paths), MAX_SYMBOLS, "price files")
    return dict(zip(paths, symbols_in_names(paths, market), strict=True))


def iter_price_files(
    paths: Sequence[Path], market: Market, wanted: set[str] | None, hints: Hints | None, fields: Sequence[str]
) -> Iterator[PriceFile]:
    for path, named in names_of(paths, market).items():
        if is_qlib(path):
            yield joined(qlib_pieces(path, market, wanted, hints, fields))
        else:
            yield read_prices(path, market, wanted, hints, named, fields)


def read_price_files(
    place: Path,
    paths: Sequence[Path],
    market: Market,
    wanted: set[str] | None,
    hints: Hints | None,
    fields: Sequence[str],
) -> list[PriceFile]:
    """Read price files at one common interval. Raise InputError if two files disagree about a symbol's prices."""
    files = [file for file in iter_price_files(paths, market, wanted, hints, fields) if file.symbols]
    if not files:
        raise InputError(NO_BARS.format(place))
    if len(files) == 1:
        return files
    daily = common_interval(place, [BarSpacing.of(file) for file in files if len(file.bars)]) == DAY
    files = [file if file.daily == daily else in_days(file, market) for file in files]
    bars = {file.path: file.bars for file in files if len(file.bars)}
    numbers: dict[str, int] = {}
    coverages = []
    for file in (file for file in files if len(file.bars)):
        times = seconds_of(file.bars["time"])
        codes = np.array([numbers.setdefault(symbol, len(numbers)) for symbol in file.symbols], np.int32)
        coverages.append(Coverage(file.path, times.min(), times.max(), codes))
    require_one_history(coverages, bars, lambda path, *_: bars[path])
    return files


def common_interval(place: object, spacings: Sequence[BarSpacing]) -> int:
    """Return the files' shared bar interval, or a day if most are daily. Raise InputError for any other mix."""
    if not spacings or 2 * sum(spacing.usual == DAY for spacing in spacings) > len(spacings):
        return DAY
    finest = min(spacings, key=lambda spacing: spacing.usual)
    coarsest = max(spacings, key=lambda spacing: spacing.shortest)
    if coarsest.shortest > finest.usual:
        longer = "daily" if coarsest.usual == DAY else interval_name(coarsest.usual)
        fix = "Keep each interval in a folder of its own."
        raise InputError(f"{place} mixes {longer} bars ({coarsest.name}) with shorter ones ({finest.name}). {fix}")
    return finest.usual


def in_days(file: PriceFile, market: Market) -> PriceFile:
    """Return an intraday price file with its bars merged into days, or with no times if it has no bars."""
    if not len(file.bars):
        return replace(file, times=file.times[:0])
    bars = as_days(file.bars, market)
    return replace(file, bars=bars, times=bars["time"].to_numpy(), assumed=file.assumed | {"bars": MERGED})


def require_one_history(
    coverages: Sequence[Coverage], changed: Collection[Path], read: Callable[[Path, int, int], pd.DataFrame]
) -> None:
    """Raise InputError if overlapping files disagree on a symbol's closes, as raw and adjusted prices would.

    Two files are compared if either is among the `changed`. `read` returns a file's bars between two times.
    """
    coverages = sorted(coverages, key=lambda coverage: coverage.first)
    size = max((coverage.codes.max(initial=0) for coverage in coverages), default=0) + 1
    lasts = np.array([coverage.last for coverage in coverages])
    latest = np.full(size, -1)  # for each symbol: of the files that begin earlier, the one that ends last
    for number, later in enumerate(coverages):
        rivals = latest[later.codes]
        for rival in np.unique(rivals[(rivals >= 0) & (lasts[rivals] >= later.first)]):
            earlier = coverages[rival]
            if earlier.path in changed or later.path in changed:
                shared = later.first, min(earlier.last, later.last)
                _require_agreement({path: read(path, *shared) for path in (earlier.path, later.path)})
        latest[later.codes[(rivals < 0) | (lasts[rivals] < later.last)]] = number


def _require_agreement(pair: Mapping[Path, pd.DataFrame]) -> None:
    earlier, later = pair
    one, other = (dict(iter(bars.set_index("time").groupby("symbol"))) for bars in pair.values())
    for symbol in (symbol for symbol in one if symbol in other):
        if example := describe_disagreement(one[symbol].loc[:, "close"], other[symbol].loc[:, "close"]):
            raise InputError(
                f"{earlier} and {later.name} both have {symbol}, but {example}. "
                "One may be adjusted. Remove one of them."
            )
