"""The current day and session of the A-share market, as labels: the seconds from 1970 to a date's midnight UTC."""

import time

import pandas as pd

from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE

from ..frames import labels_between, series_table

BEIJING = 8 * HOUR  # ahead of UTC all year
# What precedes a span tells an index's value at its start, and how often a new one is due.
INDEX_LEAD = 20 * DAY
_AUCTION = 9 * HOUR + 15 * MINUTE
_FINAL_AFTER = 15 * MINUTE


def beijing_day() -> int:
    """Return the label of today's date in Beijing."""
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
    """Return a series in which each value, indexed by its date, is known at that day's close."""
    dates = seconds_of(pd.to_datetime(values.index))
    return series_table(name, dates, values, calendar_of("cn").closes(dates, DAY), end)
