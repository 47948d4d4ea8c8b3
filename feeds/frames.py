"""Builders of the tables that remote feeds return, in the types and order that the store expects."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, join_names
from paperdesk.fetching.resample import on_grid
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, interval_name, label_text
from paperdesk.market.venues import Market

PRICES = ["open", "high", "low", "close"]
OHLCV = [*PRICES, "volume"]


def clip_to_available(
    source: str, intervals: Mapping[int, int | None], interval: int, start: int, end: int
) -> tuple[int, int, tuple[str, ...]]:
    """Return the start and end of what a source keeps of a span, and notes on any cut. If it keeps none, raise."""
    name = interval_name(interval)
    now = int(time.time())
    if interval not in intervals:
        choices = join_names(map(interval_name, sorted(intervals)), 20)
        raise InputError(f"{source} has no {name} bars. Choose from {choices}.")
    reach = intervals[interval]
    if reach is None or start >= now - reach:
        return start, min(end, now), ()
    shortfall = f"{source} keeps {name} bars only from {label_text(now - reach, interval)} on."
    if end < now - reach:
        raise InputError(f"{shortfall} Ask for a later span or a longer interval, or use another feed.")
    return now - reach, min(end, now), (shortfall,)


def labels_between(market: Market, interval: int, start: int, end: int) -> np.ndarray:
    labels = calendar_of(market).labels(start // DAY, end // DAY, interval)
    return labels[(labels >= start) & (labels <= end)]


def no_bars(*extra: str) -> pd.DataFrame:
    return pd.DataFrame({"time": np.array([], "datetime64[s]")} | dict.fromkeys([*OHLCV, *extra], np.array([])))


def bar_table(rows: pd.DataFrame, market: Market, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame:
    """Return a symbol's bar table from those `rows` that have all four prices and a valid label in the span."""
    times = seconds_of(rows["time"])
    bars = on_grid(rows.loc[(times >= start) & (times <= end)].dropna(subset=PRICES), market, interval)
    return _with_symbol(symbol, bars.astype(dict.fromkeys(bars.columns, float) | {"time": "datetime64[s]"}))


def action_table(rows: pd.DataFrame, symbol: str, start: int, end: int) -> pd.DataFrame:
    """Return a symbol's `actions` table from those `rows` in the span that have a dividend or a split."""
    dates = seconds_of(rows["date"])
    wanted = (dates >= start // DAY * DAY) & (dates <= end) & ((rows["dividend"] != 0) | (rows["split"] != 1))
    actions = rows.loc[wanted, ["date", "dividend", "split"]].sort_values("date", ignore_index=True)
    return _with_symbol(symbol, actions.astype({"date": "datetime64[s]", "dividend": float, "split": float}))


def series_table(name: str, dates: np.ndarray, values: Any, known_at: np.ndarray, end: int) -> pd.DataFrame:
    """Return a table (series, date, value, known_at) of the values dated up to `end` and known by now."""
    table = pd.DataFrame(
        {
            "series": name,
            "date": dates.astype("datetime64[s]"),
            "value": np.asarray(values, float),
            "known_at": known_at.astype("datetime64[s]"),
        }
    )
    known = table.loc[(dates <= end) & (known_at <= time.time())].dropna()
    return known.drop_duplicates("date", keep="last").sort_values("date", ignore_index=True)


def news_table(items: Iterable[tuple[str, Any, str, str]], zone: str = "UTC") -> pd.DataFrame:
    """Return a table of the (symbol, time, headline, body) items with a headline and time, by default in `zone`."""
    dated = ((symbol, _utc(written, zone), headline, body) for symbol, written, headline, body in items if headline)
    rows = [(symbol, at, headline, body) for symbol, at, headline, body in dated if at]
    types = {"symbol": "str", "time": "datetime64[s]", "headline": "str", "body": "str"}
    table = pd.DataFrame(rows, columns=list(types)).astype(types)
    return table.drop_duplicates(["symbol", "time", "headline"]).sort_values("time", ignore_index=True)


def _utc(written: Any, zone: str) -> pd.Timestamp | None:
    at = pd.to_datetime(written, errors="coerce")
    if pd.isna(at) or not 1971 <= at.year < 2100:  # 1970 is a publisher's "no date"
        return None
    return (at if at.tzinfo else at.tz_localize(zone)).tz_convert(None)


def _with_symbol(symbol: str, table: pd.DataFrame) -> pd.DataFrame:
    table.insert(0, "symbol", pd.Series(symbol, table.index, "str"))
    return table
