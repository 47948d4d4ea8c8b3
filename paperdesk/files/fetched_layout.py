"""The layout of a dataset that a feed fills, and reading its bars.

`bars.parquet` is a folder of parts, one for each symbol and, if intraday, each month. An update then rewrites
little, and pandas still reads the folder as one table.
"""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from pydantic import ConfigDict

from ..errors import InputError
from ..market.bars import seconds_of
from ..market.calendar import calendar_of
from ..market.times import DAY, parse_interval
from ..market.venues import Market
from ..settings import StrictModel, validated
from .price_file import BARS, PriceFile

FORMAT = 1
INDEX = "dataset.json"
PARTS = "bars.parquet"
VALUES = [name for name in BARS.kinds if name not in ("symbol", "time")]
_PARTS_AT_ONCE = 100


class _Span(StrictModel):
    model_config = ConfigDict(extra="allow")
    start: int
    until: int
    last: int | None


class _Index(StrictModel):
    model_config = ConfigDict(extra="allow")
    market: str
    interval: str
    holidays: list[date]
    bars: dict[str, _Span]
    series: dict[str, _Span]


def read_index(folder: Path) -> dict[str, Any] | None:
    """Return a fetched dataset's dataset.json (market, interval, holidays, each symbol's span), or None without one."""
    if not (folder / INDEX).is_file():
        return None
    try:
        index = json.loads((folder / INDEX).read_bytes())
        newer = index["format"] > FORMAT
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{folder / INDEX} is damaged ({error}). Restore it, or fetch into a new folder.") from None
    if newer:
        raise InputError(f"{folder} has format {index['format']}, and this release reads {FORMAT}. Upgrade paperdesk.")
    validated(_Index, index, f"{folder / INDEX} is damaged")
    return index


def part_path(folder: Path, symbol: str, month: str = "") -> Path:
    return folder / PARTS / f"of-{quote(symbol, safe='')}@{month or 'all'}.parquet"


def part_paths(folder: Path, symbols: Iterable[str], since: int | None = None, until: int | None = None) -> list[Path]:
    """Return a list of the symbols' Parquet files, oldest first. With `since`, begin one file before its month's.

    With `until`, end at the file of its month, or at the first file if that is later.
    """
    names = defaultdict(list)
    for name in sorted(path.name for path in (folder / PARTS).glob("*.parquet")):
        names[name.partition("@")[0]].append(name)
    month, last_month = (str(np.datetime64(time, "s").astype("M8[M]")) if time else "" for time in (since, until))
    paths = []
    for symbol in symbols:
        first = part_path(folder, symbol, month).name
        symbol_parts = names[first.partition("@")[0]]
        start = max(bisect_left(symbol_parts, first) - 1, 0) if since else 0
        stop = max(bisect_right(symbol_parts, part_path(folder, symbol, last_month).name), 1) if until else None
        paths += [folder / PARTS / name for name in symbol_parts[start:stop]]
    return paths


def read_parts(paths: list[Path]) -> pd.DataFrame:
    """Read Parquet parts of bars into one frame, with `time` in seconds since 1970."""
    try:
        table = pyarrow.dataset.dataset(paths).to_table(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{paths[0].parent} is damaged ({error}). Fetch into a new folder.") from None
    bars = table.to_pandas().rename(columns={"date": "time"})
    return bars.assign(time=seconds_of(bars["time"]))


def stored_symbols(folder: Path, index: dict[str, Any], market: Market) -> list[str]:
    """Return the symbols that a fetched dataset has bars for. Raise InputError if it is of another market."""
    if index["market"] != market:
        raise InputError(f"{folder} holds {index['market']} bars, not {market} ones. Use that market.")
    return [name for name, span in index["bars"].items() if span["last"]]


def calendar_times(index: dict[str, Any], first: int, last: int) -> np.ndarray:
    """Return the labels of a fetched dataset's calendar from `first` to `last`, whichever symbols have bars then."""
    calendar = calendar_of(index["market"], tuple(map(date.fromisoformat, index["holidays"])))
    labels = calendar.labels(first // DAY, last // DAY, parse_interval(index["interval"]))
    return labels[(labels >= first) & (labels <= last)]


def as_price_bars(stored: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of parts with the columns and types of a price file's bars."""
    empty = [name for name in VALUES[4:] if stored[name].isna().to_numpy().all()]
    return stored.drop(columns=["received_at", *empty]).astype({"symbol": "category", "time": "datetime64[s]"})


def read_fetched(
    folder: Path,
    index: dict[str, Any],
    market: Market,
    chosen: Collection[str] | None,
    since: int | None = None,
    until: int | None = None,
) -> PriceFile:
    """Read the bars of a dataset that a feed filled. The times are the calendar's, whichever symbols are stored."""
    present = stored_symbols(folder, index, market)
    daily = parse_interval(index["interval"]) == DAY
    paths = part_paths(folder, [name for name in present if chosen is None or name in chosen], since, until)
    if not paths:
        return PriceFile(folder, pd.DataFrame(), present, np.array([], "M8[s]"), daily)
    frames, newest = [], 0
    for first in range(0, len(paths), _PARTS_AT_ONCE):
        rows = read_parts(paths[first : first + _PARTS_AT_ONCE])
        newest = max(newest, int(rows["time"].to_numpy().max()))
        frames.append(_within(rows, since, until))
    bars = _within(pd.concat(frames, ignore_index=True), since, until)  # a symbol's parts may be in two groups
    times = np.unique(bars["time"].to_numpy())
    if until is not None:
        newest = min(until, max(index["bars"][name]["last"] for name in present if chosen is None or name in chosen))
    if len(times):
        times = np.union1d(calendar_times(index, max(times.item(0), since or 0), newest), times)
    return PriceFile(folder, as_price_bars(bars), present, times.astype("M8[s]"), daily)


def _within(bars: pd.DataFrame, since: int | None, until: int | None) -> pd.DataFrame:
    if since:  # each symbol keeps its last earlier bar, however old, so that an adjustment across the gap shows
        bars = bars.loc[(bars["time"] >= since) | (bars.groupby("symbol")["time"].shift(-1, fill_value=since) >= since)]
    return bars if until is None else bars.loc[bars["time"] <= until]
