"""The grouping of a panel's rows into the bars of a longer interval, on the market's sessions."""

import re
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from ..errors import InputError
from ..market.calendar import Calendar, calendar_of
from ..market.panel import Panel
from ..market.times import DAY, interval_name, parse_interval
from ..market.venues import VENUES

_WEEK, _MONTH = re.compile(r"1? ?(w|wk|week|weekly)", re.I), re.compile(r"1? ?((?i:mo|month|monthly)|M)")
_MONDAY = 4  # the first one, in days since 1970
_MARGIN = 62  # days, within which the period of a panel's first or last row begins and ends


class Periods(NamedTuple):
    """For each row of a panel, the longer bar that it belongs to."""

    labels: np.ndarray  # of the longer bar
    is_last: np.ndarray  # the longer bar closes with this row, or has closed before it
    is_part: np.ndarray  # False for a row after its period's close, and in a first period that lacks its beginning
    most_rows: int  # that a longer bar can have

    @classmethod
    def of(cls, panel: Panel, interval: str) -> Self:
        """Group the rows by an interval such as 1h, 1d, 1w or 1mo. Raise InputError if its bars cannot be built."""
        calendar, times = calendar_of(panel.market), panel.clock["time"]
        opens, closes, most_rows = _bounds(calendar, panel, str(interval).strip())
        numbers = opens.searchsorted(times, "right") - 1
        is_part = times < closes[numbers]
        first_day = opens.item(numbers[0]) // DAY
        own_labels = calendar.labels(first_day, first_day + 1, panel.interval)
        if ((own_labels >= opens[numbers[0]]) & (own_labels < times[0])).any():
            is_part &= numbers != numbers[0]
        return cls(opens[numbers], calendar.closes(times, panel.interval) >= closes[numbers], is_part, most_rows)

    def within(self, rows: slice) -> "Periods":
        return Periods(self.labels[rows], self.is_last[rows], self.is_part[rows], self.most_rows)

    @property
    def starts(self) -> np.ndarray:
        """The first row of each longer bar."""
        return np.flatnonzero(np.append(True, self.labels[1:] != self.labels[:-1]))

    @property
    def closed(self) -> np.ndarray:
        """For each row, the number of longer bars that have closed with it or before."""
        return np.cumsum(np.append(False, self.labels[1:] != self.labels[:-1])) + self.is_last

    def merged(self, name: str, values: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """Return one field of the longer bars, given that field and the last good close as rows × symbols.

        A longer bar without a trade has the last good close, and no volume.
        """
        starts, is_part = self.starts, self.is_part[:, None]
        values, rows = np.where(is_part, values, np.nan), np.arange(len(values))
        last_rows = np.maximum.reduceat(np.where(self.is_part, rows, -1), starts)
        closes = np.where((last_rows >= 0)[:, None], marks[last_rows], np.nan)
        if name == "close":
            return closes
        if name == "volume":
            return np.add.reduceat(np.where(is_part & (marks > 0), values, 0), starts) + 0 * closes
        if name == "open":
            first_rows = np.minimum.reduceat(np.where(np.isnan(values), len(values), rows[:, None]), starts)
            merged = np.take_along_axis(np.vstack([values, np.full(values.shape[1], np.nan)]), first_rows, axis=0)
        else:
            merged = (np.fmax if name == "high" else np.fmin).reduceat(values, starts)
        return np.where(np.isnan(merged), closes, merged)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the value of the newest longer bar that has closed by then, or NaN before the first."""
        return np.concatenate([np.full((1, *values.shape[1:]), np.nan), values])[self.closed]


def _bounds(calendar: Calendar, panel: Panel, interval: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the labels and closing times of the longer bars around the panel's span, and the most rows in one."""
    venue, own = VENUES[panel.market], panel.interval
    first_day, last_day = panel.clock["day"][[0, -1]].tolist()
    rows_a_day = sum(ceil((end - start).total_seconds() / own) for start, end in venue.hours)
    rows_a_day = 1 if own == DAY else rows_a_day
    is_weekly = _WEEK.fullmatch(interval)
    if is_weekly or _MONTH.fullmatch(interval):
        sessions = calendar.labels(first_day - _MARGIN, last_day + _MARGIN, DAY)
        numbers = (sessions // DAY - _MONDAY) // 7 if is_weekly else sessions.astype("M8[s]").astype("M8[M]")
        firsts = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
        days = (7 if is_weekly else 31) if venue.always_open else (5 if is_weekly else 23)
        return sessions[firsts[:-1]], calendar.closes(sessions[firsts[1:] - 1], DAY), days * rows_a_day
    try:
        seconds = parse_interval(interval)
    except InputError:
        raise InputError(f"interval = {interval!r} is unknown. Use one such as 30m, 1h, 1d, 1w or 1mo.") from None
    if seconds % own:
        name = interval_name(own)
        raise InputError(f"{interval} bars cannot be built from {name} bars. Use a multiple of {name}, 1w or 1mo.")
    first_day = calendar.sessions_later(first_day, -1)
    labels = calendar.labels(first_day, last_day + 1, seconds)
    return labels, calendar.closes(labels, seconds), min(seconds // own, rows_a_day)
