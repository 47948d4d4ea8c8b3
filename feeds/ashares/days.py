"""Days and sessions in Beijing time, and answers that last for one day."""

import time
from collections.abc import Callable, Hashable
from typing import TypeVar

import pandas as pd

from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE

from ..frames import series_table

Answer = TypeVar("Answer")

BEIJING = 8 * HOUR  # ahead of UTC all year
# What precedes a span tells an index's value at its start, and how often a new one is due.
INDEX_LEAD = 20 * DAY
_AUCTION = 9 * HOUR + 15 * MINUTE
_FINAL_AFTER = 15 * MINUTE


def beijing_day() -> int:
    """Return today's label."""
    return (int(time.time()) + BEIJING) // DAY * DAY


def auction_day() -> int:
    """Return the label of the last day on which the time of the opening auction has passed."""
    return (int(time.time()) + BEIJING - _AUCTION) // DAY * DAY


def final_session(back: int = 0) -> int:
    """Return the label of the newest session whose prices are final, or of the one that many sessions before it."""
    calendar = calendar_of("cn")
    return calendar.label_before(calendar.last_close(time.time() - _FINAL_AFTER, DAY), back + 1, DAY)


def known_at_close(name: str, values: pd.Series, end: int) -> pd.DataFrame:
    """Return a series in which each value, indexed by its date, is known at that day's close."""
    dates = seconds_of(pd.to_datetime(values.index))
    return series_table(name, dates, values, calendar_of("cn").closes(dates, DAY), end)


class DailyAnswers:
    """Caches replies until the next 09:15 in Beijing, by when sources have that day's lists and adjustments."""

    def __init__(self) -> None:
        self._day, self._answers = 0, {}

    def get(self, key: Hashable, ask: Callable[[], Answer]) -> Answer:
        if (day := auction_day()) != self._day:
            self._day, self._answers = day, {}
        if key not in self._answers:
            self._answers[key] = ask()
        return self._answers[key]
