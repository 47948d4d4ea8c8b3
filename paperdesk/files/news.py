"""Reading a news table. A bad item is skipped and counted, and the rest are still read."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..market.bars import seconds_of
from ..market.symbols import canonical_symbol
from ..market.times import DAY
from ..market.venues import Market
from .extent import LATEST_CLOSE
from .infer.datetimes import read_datetimes
from .infer.values import arrow_of, as_text, is_blank
from .raw_table import RawTable
from .tables import Schema, open_table, shifted_rows

NEWS = Schema({"symbol": "text", "time": "time", "headline": "text"}, {"body": "text", "received_at": "time"})
_LOOKBACK = 35 * DAY  # an older item can no longer be delivered, nor be repeated by one that can
_SYMBOL = re.compile(r"[\w.^=/-]+")


class _Timestamps(NamedTuple):
    utc: np.ndarray
    is_unreadable: np.ndarray
    lacks_time: np.ndarray
    lacks_zone: np.ndarray


def read_news(
    path: Path, market: Market, known: Collection[str], since: int | None = None
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the news with a row for each item and known symbol, and how many items were skipped for each cause.

    `path` is a file, or a folder with a part for each month. Parts from long before `since` are not read.
    """
    month = str(np.datetime64(since - _LOOKBACK, "s").astype("M8[M]")) if since else ""
    parts = sorted(part for part in path.glob("*.parquet") if part.stem >= month) if path.is_dir() else [path]
    skipped = Counter[str]()
    tables = [_items(open_table(part, NEWS), skipped) for part in parts]
    items = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(NEWS.kinds))
    named = {}
    for cell in items["symbol"].unique():
        # A cell that is itself a known symbol is not split.
        listed = [cell] if canonical_symbol(cell, market) in known else _SYMBOL.findall(cell)
        named[cell] = sorted({canonical_symbol(symbol, market) for symbol in listed})
    items = items.assign(symbol=[named[cell] for cell in items["symbol"]]).explode("symbol", ignore_index=True)
    is_known = items["symbol"].isin(list(known)).to_numpy()
    skipped["for a symbol without bars"] += int((~is_known).sum())
    return items.loc[is_known], dict(+skipped)


def news_within(items: pd.DataFrame, since: int | None, until: int | None) -> pd.DataFrame:
    """Return the news that may be known at the close of a bar from `since` to `until`, or be repeated by such news."""
    if since is not None:
        items = items.loc[seconds_of(items["time"]) >= since - _LOOKBACK]
    return items if until is None else items.loc[seconds_of(items["time"]) <= until + LATEST_CLOSE]


def _items(table: RawTable, skipped: Counter[str]) -> pd.DataFrame:
    columns = {name: as_text(table.column(name)) for name in ("symbol", "headline", "body") if name in table.frame}
    published = _read_timestamps(table, "time")
    items = pd.DataFrame(columns).assign(time=published.utc)
    faults = {
        "with more cells than the header": shifted_rows(table),
        "with an unreadable time or zone (write it like 2024-01-31 22:30+08:00)": published.is_unreadable,
        "without a time of day": published.lacks_time,
        "without a time zone (write one, as in 14:30Z or 22:30+08:00)": published.lacks_zone,
    }
    if "received_at" in table.frame:
        received = _read_timestamps(table, "received_at")
        items["received_at"] = received.utc
        is_vague = ~is_blank(table.column("received_at")) & (received.lacks_time | received.lacks_zone)
        faults["with a received_at that lacks a time of day or a zone"] = is_vague
    is_valid = np.ones(len(table.frame), bool)
    for cause, faulty in faults.items():
        skipped[cause] += int((is_valid & faulty).sum())
        is_valid &= ~faulty
    return items.loc[is_valid]


def _read_timestamps(table: RawTable, name: str) -> _Timestamps:
    """Return a column's times in UTC, and masks of those that are unreadable, lack a time of day, or lack a zone.

    Taking New York's clock for UTC, or a date for its midnight, would show a headline before it was known.
    """
    datetimes = read_datetimes(table, name)
    zoneless = np.isnat(datetimes.offsets)
    timeless = np.isnat(datetimes.written) | (zoneless & (datetimes.written == datetimes.dates))
    is_utc = pa.types.is_timestamp(arrow_of(table.column(name)).type)
    codes = datetimes.codes
    unreadable = np.isnat(datetimes.written)[codes] & ~is_blank(table.column(name))
    return _Timestamps(datetimes.utc[codes], unreadable, timeless[codes], zoneless[codes] & (not is_utc))
