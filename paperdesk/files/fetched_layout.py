"""The layout of a dataset that a feed fills, and reading its bars.

`bars.parquet` is a folder of parts, one for each symbol and, if intraday, each month. An update then rewrites
little, and pandas still reads the folder as one table.
"""

import json
from bisect import bisect_left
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
from .prices import BARS, PriceFile

FORMAT = 1
INDEX = "dataset.json"
PARTS = "bars.parquet"
VALUES = [name for name in BARS.kinds if name not in ("symbol", "time")]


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


def part_paths(folder: Path, symbols: Iterable[str], since: int | None = None) -> list[Path]:
    """Return a list of the symbols' Parquet files, oldest first. With `since`, begin one file before its month's."""
    names = defaultdict(list)
    for name in sorted(path.name for path in (folder / PARTS).glob("*.parquet")):
        names[name.partition("@")[0]].append(name)
    month = str(np.datetime64(since, "s").astype("M8[M]")) if since else ""
    paths = []
    for symbol in symbols:
        first = part_path(folder, symbol, month).name
        symbol_parts = names[first.partition("@")[0]]
        start = max(bisect_left(symbol_parts, first) - 1, 0) if since else 0
        paths += [folder / PARTS / name for name in symbol_parts[start:]]
    return paths


def read_parts(paths: list[Path]) -> pd.DataFrame:
    """Read Parquet parts of bars into one frame, with `time` in seconds since 1970."""
    try:
        table = pyarrow.dataset.dataset(paths).to_table(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{paths[0].parent} is damaged ({error}). Fetch into a new folder.") from None
    bars = table.to_pandas().rename(columns={"date": "time"})
    return bars.assign(time=seconds_of(bars["time"]))


def read_fetched(
    folder: Path, index: dict[str, Any], market: Market, chosen: Collection[str] | None, since: int | None = None
) -> PriceFile:
    """Read the bars of a dataset that a feed filled. The times are the calendar's, whichever symbols are stored."""
    if index["market"] != market:
        raise InputError(f"{folder} holds {index['market']} bars, not {market} ones. Use that market.")
    interval = parse_interval(index["interval"])
    present = [name for name, span in index["bars"].items() if span["last"]]
    paths = part_paths(folder, [name for name in present if chosen is None or name in chosen], since)
    if not paths:
        return PriceFile(folder, pd.DataFrame(), present, np.array([], "M8[s]"), daily=interval == DAY)
    bars = read_parts(paths)
    if since:  # each symbol keeps its last earlier bar, however old, so that an adjustment across the gap shows
        bars = bars.loc[(bars["time"] >= since) | (bars.groupby("symbol")["time"].shift(-1, fill_value=since) >= since)]
    stored = np.unique(bars["time"].to_numpy())
    first, last = max(stored.item(0), since or 0), stored.item(-1)
    holidays = tuple(map(date.fromisoformat, index["holidays"]))
    labels = calendar_of(index["market"], holidays).labels(first // DAY, last // DAY, interval)
    times = np.union1d(labels[(labels >= first) & (labels <= last)], stored)
    bars = bars.drop(columns=["received_at", *(name for name in VALUES[4:] if bars[name].isna().to_numpy().all())])
    bars = bars.astype({"symbol": "category", "time": "datetime64[s]"})
    return PriceFile(folder, bars, present, times.astype("M8[s]"), daily=interval == DAY)
