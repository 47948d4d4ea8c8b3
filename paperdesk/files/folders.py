"""Reading several price files as one market, with one interval and one history for each symbol."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ..errors import InputError
from ..market.bars import interval_of, seconds_of
from ..market.symbols import symbols_in_names
from ..market.times import DAY, interval_name
from ..market.venues import Market
from .combining import as_days, describe_disagreement
from .infer.hints import Assumed, Hints
from .limits import MAX_SYMBOLS, require_within
from .prices import PriceFile, read_prices
from .qlib import is_qlib, read_qlib

MERGED = Assumed("merged into days", "most of the files are daily")
_ENOUGH_TIMES = 20  # with fewer, a long interval cannot be told from a few bars that lie far apart


class BarSpacing(NamedTuple):
    """The usual and the shortest gap between a price file's bars, in seconds."""

    name: str  # of the file
    usual: int
    shortest: int  # zero if there are too few bars to tell

    @classmethod
    def of(cls, file: PriceFile) -> Self:
        if file.daily:
            return cls(file.path.name, DAY, DAY)
        labels = np.unique(seconds_of(file.times))
        shortest = int(np.diff(labels).min()) if len(labels) >= _ENOUGH_TIMES else 0
        return cls(file.path.name, min(interval_of(labels), DAY // 2), shortest)


def iter_price_files(
    paths: Sequence[Path], market: Market, wanted: set[str] | None, hints: Hints | None, fields: Sequence[str]
) -> Iterator[PriceFile]:
    require_within(paths[0].parent, len(paths), MAX_SYMBOLS, "price files")
    for path, named in zip(paths, symbols_in_names(paths, market), strict=True):
        if is_qlib(path):
            yield read_qlib(path, market, wanted, hints, fields)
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
        raise InputError(f"{place} has a header but no bars. Save or download it again, with its rows.")
    if len(files) == 1:
        return files
    daily = common_interval(place, [BarSpacing.of(file) for file in files if len(file.bars)]) == DAY
    files = [file if file.daily == daily else _in_days(file, market) for file in files]
    files_by_symbol = defaultdict(list)
    for file in files:
        for symbol in file.symbols:
            files_by_symbol[symbol].append(file)
    for symbol, symbol_files in files_by_symbol.items():
        if len(symbol_files) > 1 and (wanted is None or symbol in wanted):
            _require_one_history(symbol, symbol_files)
    return files


def common_interval(place: object, spacings: Sequence[BarSpacing]) -> int:
    """Return the files' shared bar interval, or a day if most are daily. Raise InputError for any other mix."""
    if not spacings or 2 * sum(spacing.usual == DAY for spacing in spacings) > len(spacings):
        return DAY
    finest = min(spacings, key=lambda spacing: spacing.usual)
    coarsest = max(spacings, key=lambda spacing: spacing.shortest)
    if coarsest.shortest > finest.usual:
        longer = "daily" if coarsest.usual == DAY else interval_name(coarsest.usual)
        raise InputError(
            f"{place} mixes {longer} bars ({coarsest.name}) with shorter ones ({finest.name}). "
            "Keep each interval in a folder of its own."
        )
    return finest.usual


def _in_days(file: PriceFile, market: Market) -> PriceFile:
    """Merge an intraday file's bars into days. A file with no wanted symbol only has its times dropped."""
    if not len(file.bars):
        return replace(file, times=file.times[:0])
    bars = as_days(file.bars, market)
    return replace(file, bars=bars, times=bars["time"].to_numpy(), assumed=file.assumed | {"bars": MERGED})


def _require_one_history(symbol: str, files: list[PriceFile]) -> None:
    """Raise InputError if overlapping files disagree on a symbol's closes, as raw and adjusted prices would."""
    closes = {file.path: file.bars.loc[file.bars["symbol"] == symbol].set_index("time")["close"] for file in files}
    latest = None  # of the files that begin earlier, the one that ends last
    for path in sorted((path for path in closes if len(closes[path])), key=lambda path: closes[path].index.min()):
        if latest and (example := describe_disagreement(closes[latest], closes[path])):
            raise InputError(
                f"{latest} and {path.name} both have {symbol}, but {example}. One may be adjusted. Remove one of them."
            )
        if not latest or closes[path].index.max() > closes[latest].index.max():
            latest = path
