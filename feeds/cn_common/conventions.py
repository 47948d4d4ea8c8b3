"""The conventions of A-share data that both feeds rely on: codes, units, reference prices and session times.

A day or a session is given as its label, which is the seconds from 1970 to its date's midnight UTC.
"""

import re
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from paperdesk.errors import InputError
from paperdesk.files.infer.units import RANGE_TOLERANCE
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE

from ..frames import action_table, labels_between, series_table

A_SHARE = re.compile(r"6[08]\d{4}\.SH|(00|30)\d{4}\.SZ|[489]\d{5}\.BJ")
INDEX_SERIES = {"SSE_COMPOSITE": "000001.SH", "CSI300": "000300.SH", "CSI500": "000905.SH", "CSI1000": "000852.SH"}
# The universe of every A-share that a feed has.
WHOLE_MARKET = "ALL"

_TICK = 0.01
# Shares that a company holds itself get no dividend, so the reference falls by a little less than is paid.
_REFERENCE_TOLERANCE = 0.005

BEIJING = 8 * HOUR  # ahead of UTC all year
# An index is fetched from this long before a span, to learn its value at the start and how often a new one is due.
INDEX_LEAD = 20 * DAY
_AUCTION = 9 * HOUR + 15 * MINUTE
_FINAL_AFTER = 15 * MINUTE


class ExDateAction(NamedTuple):
    """A stock's cash dividend per share and its split ratio, bonus shares included, on one ex-date."""

    date: int
    dividend: float
    split: float


def actions_in(table: pd.DataFrame) -> list[ExDateAction]:
    dates = seconds_of(table["date"]).tolist()
    return list(map(ExDateAction, dates, table["dividend"].tolist(), table["split"].tolist()))


def table_of(actions: list[ExDateAction], symbol: str, start: int, end: int) -> pd.DataFrame:
    """Return a symbol's actions from `start` to `end` as the `actions` table of a dataset."""
    rows = pd.DataFrame(actions, columns=ExDateAction._fields).astype({"date": "datetime64[s]"})
    return action_table(rows, symbol, start, end)


def round_to_lots(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with volume and amount rounded to hundreds, so that different sources' bars agree."""
    return rows.assign(**{name: (rows[name] + 50) // 100 * 100 for name in ("volume", "amount")})


def vwap_in_range(rows: pd.DataFrame, unit: int = 1, rounding: float = 0) -> pd.Series:
    """Return for each bar whether its mean price, amount / (volume × `unit`), is about within its low and high.

    The volume may have been rounded by up to `rounding` units.
    """
    min_amount = (rows["volume"] - rounding) * unit * rows["low"] * (1 - RANGE_TOLERANCE)
    max_amount = (rows["volume"] + rounding) * unit * rows["high"] * (1 + RANGE_TOLERANCE)
    return rows["amount"].between(min_amount, max_amount)


def explains_reference(actions: Iterable[ExDateAction], close: float, reference: float) -> bool:
    """Return whether `close`, less these dividends and splits, is about the exchange's next `reference` price."""
    for action in actions:
        close = (close - action.dividend) / action.split
    return abs(close - reference) <= _TICK + _REFERENCE_TOLERANCE * reference


def require(condition: Any, finding: str) -> None:
    """Raise an InputError that reports `finding` unless `condition`, an assumption that `doctor` checks, is true."""
    if not condition:
        raise InputError(f"{finding} Report this, and use another feed meanwhile.")


def beijing_day() -> int:
    return (int(time.time()) + BEIJING) // DAY * DAY


def auction_day() -> int:
    """Return the label of the latest day on which 09:15 in Beijing, the time of the opening auction, has passed."""
    return (int(time.time()) + BEIJING - _AUCTION) // DAY * DAY


def final_session(back: int = 0) -> int:
    """Return the label of the newest session whose prices are final, or of the one `back` sessions before it."""
    calendar = calendar_of("cn")
    return calendar.label_before(calendar.last_close(time.time() - _FINAL_AFTER, DAY), back + 1, DAY)


def opened_session() -> int:
    """Return the label of the newest session whose opening auction has begun."""
    return labels_between("cn", DAY, final_session(), auction_day()).item(-1)


def known_at_close(name: str, values: pd.Series, end: int) -> pd.DataFrame:
    """Return a series table of the date-indexed `values` dated up to `end`, each known from its day's close."""
    dates = seconds_of(pd.to_datetime(values.index))
    return series_table(name, dates, values, calendar_of("cn").closes(dates, DAY), end)
