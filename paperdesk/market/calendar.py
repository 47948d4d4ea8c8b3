"""Trading calendars, which say when each market is open and when each bar closes. `times` explains the units."""

from datetime import date, timedelta
from functools import cache
from math import ceil

import numpy as np
import pandas as pd

from .holidays import exchange_holidays
from .rules import Venue
from .times import DAY, HOUR, day_number
from .venues import VENUES, Market

FIRST_DAY, LAST_DAY = day_number(date(1899, 12, 31)), day_number(date(2100, 12, 31))
_AUCTIONS = timedelta(minutes=30)  # they lie at most this long before the open and after the close


class Calendar:
    """A market's trading days and hours. Past the last year with known holidays, every weekday is a session."""

    def __init__(self, market: Market, extra_holidays: tuple[date, ...] = ()) -> None:
        venue = VENUES[market]
        self._hours = [(int(start.total_seconds()), int(end.total_seconds())) for start, end in venue.hours]
        holidays, early_closes = exchange_holidays(venue.calendar, venue.zone) if venue.calendar else ([], {})
        holidays = [*holidays, *venue.extra_holidays, *extra_holidays]
        last_known_year = max(day.year for day in holidays) if holidays and not venue.always_open else 2100
        self.known_until = day_number(date(last_known_year + 1, 1, 1)) * DAY

        days = np.arange(FIRST_DAY, LAST_DAY + 1)
        week = "1111111" if venue.always_open else "1111100"
        trades = np.is_busday(days.astype("datetime64[D]"), week, np.array(holidays, "datetime64[D]"))
        self.sessions = days[trades]

        # Clocks change at night, so the offset at noon holds for the whole session.
        noons = pd.to_datetime(days * DAY + 12 * HOUR, unit="s").tz_localize(venue.zone)
        midnights = noons.as_unit("s").asi8 - 12 * HOUR
        periods = midnights[:, None, None] + np.array(self._hours)
        for day, close in early_closes.items():
            periods[day - FIRST_DAY] = periods[day - FIRST_DAY].clip(max=midnights[day - FIRST_DAY] + close)
        self._periods = periods
        self._day_closes = periods[:, -1, 1].copy()
        self._day_opens = periods[:, 0, 0].copy()
        self._session_closes = self._day_closes[trades]
        opens, ends = periods[trades].reshape(-1, 2).T
        self._opens, self._ends = opens[opens < ends], ends[opens < ends]  # a half day's afternoon may be empty

    def sessions_later(self, day: int, count: int) -> int:
        """Return the day of the session that comes `count` sessions after the first one on or after `day`."""
        return int(self.sessions[self.sessions.searchsorted(day) + count])

    def closes(self, labels: np.ndarray, interval: int) -> np.ndarray:
        """Return the closing times of the bars with these labels. Bars outside known sessions get the usual hours."""
        if interval == DAY:
            return self._day_closes[labels // DAY - FIRST_DAY]
        ends = self._ends[self._ends.searchsorted(labels, "right")]
        return np.minimum(labels + interval, ends)

    def periods(self, days: np.ndarray) -> np.ndarray:
        """Return the trading periods' (start, end) times as days × periods × 2. A closed day gets the usual hours."""
        return self._periods.take(days - FIRST_DAY, axis=0)

    def opens(self, label: int, interval: int) -> int:
        return int(self._day_opens[label // DAY - FIRST_DAY]) if interval == DAY else label

    def back(self, time: float, bars: int, interval: int) -> int:
        """Return a time that lies at least `bars` bars before `time`."""
        sessions = self._sessions_for(bars, interval)
        return int(self._session_closes[max(self._session_closes.searchsorted(int(time)) - sessions, 0)])

    def ahead(self, time: int, bars: int, interval: int, limit: int) -> int:
        """Return the label that lies `bars` bars after `time`, or the time `limit` if that comes sooner."""
        session = self.sessions.searchsorted(time // DAY) + self._sessions_for(bars, interval)
        last_day = min(self.sessions.item(min(session, len(self.sessions) - 1)), limit // DAY)
        labels = self.labels(time // DAY, last_day, interval)
        labels = labels[labels > time]
        return min(labels.item(bars - 1), limit) if len(labels) >= bars else limit

    def _sessions_for(self, bars: int, interval: int) -> int:
        bars_per_day = sum(ceil((end - start) / interval) for start, end in self._hours) if interval < DAY else 1
        return ceil(bars * 11 / (bars_per_day * 10)) + 2  # a tenth more, since some are half days

    def next_open(self, time: float) -> float:
        """Return `time` if the market is open then, and else the time at which it next opens."""
        return max(time, int(self._opens[self._ends.searchsorted(int(time), "right")]))

    def next_close(self, time: float, interval: int) -> int:
        """Return the first time after `time` at which a bar closes."""
        time = int(time)
        if interval == DAY:
            return int(self._session_closes[self._session_closes.searchsorted(time, "right")])
        period = self._ends.searchsorted(time, "right")
        opened = int(self._opens[period])
        finished = max(time - opened, 0) // interval
        return min(opened + (finished + 1) * interval, int(self._ends[period]))

    def last_close(self, time: float, interval: int) -> int:
        """Return the closing time of the newest bar that is finished at `time`."""
        time = int(time)
        if interval == DAY:
            return int(self._session_closes[self._session_closes.searchsorted(time, "right") - 1])
        period = self._opens.searchsorted(time, "right") - 1
        opened, ended = int(self._opens[period]), int(self._ends[period])
        if time < min(opened + interval, ended):
            return int(self._ends[period - 1])
        return ended if time >= ended else time - (time - opened) % interval

    def label_before(self, time: int, bars: int, interval: int) -> int:
        """Return the label that lies `bars` bars before `time`, where 1 gives the last label before it."""
        labels = self.labels(self.back(time, bars, interval) // DAY - 1, time // DAY, interval)
        return int(labels[labels < time][-bars])

    def labels(self, first_day: int, last_day: int, interval: int) -> np.ndarray:
        """Return the labels of all bars in the sessions from `first_day` to `last_day` inclusive."""
        days = self.sessions[self.sessions.searchsorted(first_day) : self.sessions.searchsorted(last_day, "right")]
        if interval == DAY or not len(days):
            return days * DAY
        bounds = self._day_closes[[days[0] - 1 - FIRST_DAY, days[-1] - FIRST_DAY]]
        periods = range(*self._ends.searchsorted(bounds, "right"))
        return np.concatenate([np.arange(self._opens[i], self._ends[i], interval) for i in periods])


@cache
def calendar_of(market: Market, extra_holidays: tuple[date, ...] = ()) -> Calendar:
    return Calendar(market, extra_holidays)


def in_calendar(times: np.ndarray) -> np.ndarray:
    """Return a mask of the times from 1900 to 2099, whose bars are sure to close within the calendars' years."""
    return (times > FIRST_DAY * DAY) & (times < (LAST_DAY - 366) * DAY)


def in_extended_hours(since_midnight: np.ndarray, venue: Venue) -> np.ndarray:
    """Return a mask of local times of day within the extended hours, or if there are none, near the session."""
    first, last = venue.extended_hours or (venue.hours[0][0] - _AUCTIONS, venue.hours[-1][1] + _AUCTIONS)
    return (since_midnight >= first.total_seconds()) & (since_midnight <= last.total_seconds())
