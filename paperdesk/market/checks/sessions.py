"""Checks the times of bars against the market's trading sessions."""

from functools import cached_property

import numpy as np
import pandas as pd

from ...errors import InputError, SymbolError
from ...files.extent import Extent
from ..bars import clock_of
from ..calendar import calendar_of, in_extended_hours
from ..grid import Grid
from ..times import DAY, HOUR, label_text
from ..venues import VENUES, Market

_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6
_NEARLY_ALL = 0.95
_MOSTLY = 0.8
_MIN_SUNDAYS = 4


class SessionCheck:
    """Finds the bars that lie outside the market's sessions, and blanks their open, high and low.

    They then fill no orders. Symbols with extended hours are exempt, and data that ignores the sessions is not changed.
    """

    def __init__(self, grid: Grid, market: Market, securities: pd.DataFrame | None, extent: Extent | None) -> None:
        self._clock, self._interval, self._extent = grid.clock, grid.interval, extent
        self._market: Market = market
        self._rows, self._span_follows_sessions, self._exempt = np.empty(0, int), True, []
        if not VENUES[market].always_open:
            outside, self._span_follows_sessions = _outside_sessions(grid.clock, market, grid.interval)
            self._rows, self._exempt = np.flatnonzero(outside), _with_extended_hours(securities)

    def apply(self, bars: np.ndarray, symbols: pd.Index) -> np.ndarray:
        """Blank these symbols' bars outside the sessions, and return their number in each row that lies outside."""
        cells = np.ix_(self._rows, np.flatnonzero(~symbols.isin(self._exempt)))
        counts = (bars["close"][cells] > 0).sum(axis=1)
        if counts.any() and self._follows_sessions:
            for name in ("open", "high", "low"):
                bars[name][cells] = np.nan
        return counts

    def describe(self, counts: np.ndarray) -> list[str]:
        """Return a warning, in a list, if any bars lie outside. `counts` is the sum of what `apply` has returned."""
        if not counts.any():
            return []
        first = label_text(self._clock["time"].item(self._rows[counts.nonzero()[0][0]]), self._interval)
        found = f"Bars outside the market's sessions: {counts.sum():,}, the first at {first}."
        if not self._follows_sessions:
            return [f"{found} The data does not follow the sessions at all, so they fill orders as any bar does."]
        return [f"{found} They fill no orders."]

    @cached_property
    def _follows_sessions(self) -> bool:
        """Whether the whole source does, so that every span of it gets the same answer."""
        extent, interval = self._extent, self._interval
        if extent is None or extent.interval != interval:
            return self._span_follows_sessions
        return _outside_sessions(clock_of(extent.times, self._market, interval), self._market, interval)[1]


def _outside_sessions(clock: np.ndarray, market: Market, interval: int) -> tuple[np.ndarray, bool]:
    """Return a mask of the rows that overlap no session, and whether the data follows the market's hours at all."""
    weekdays = (clock["day"] + 3) % 7
    is_weekday = weekdays < _SATURDAY
    if interval == DAY:
        _refuse_early_dates(clock, weekdays)
        return ~is_weekday, bool((~is_weekday).mean() <= 1 - _NEARLY_ALL)
    venue = VENUES[market]
    times = clock["time"]
    periods = calendar_of(market).periods(clock["day"])
    opens, closes = periods.T  # each is periods × rows
    overlaps = [(times + interval > start) & (times < end) for start, end in zip(opens, closes, strict=True)]
    inside = is_weekday & np.logical_or.reduce(overlaps)
    if inside.mean() >= _MOSTLY:
        return ~inside, True
    is_extended = is_weekday & in_extended_hours(times - opens[0] + venue.hours[0][0].total_seconds(), venue)
    # The exchange's clock, taken for UTC, also lies within the extended hours, but it never reaches the close.
    reaches_close = (inside & (times + max(interval, HOUR) >= closes[-1])).any()
    return ~inside, bool(is_extended.mean() >= _NEARLY_ALL and (reaches_close or inside.mean() >= 0.5))


def _with_extended_hours(securities: pd.DataFrame | None) -> list[str]:
    if securities is None or "hours" not in securities:
        return []
    hours = securities["hours"].fillna("").str.lower()
    for _, security in securities.loc[~hours.isin(["", "regular", "extended"])].iterrows():
        symbol, written = security["symbol"], security["hours"]
        raise SymbolError(f"securities, {symbol}: hours is {written!r}. Give regular or extended.", [symbol])
    return list(securities.loc[hours == "extended", "symbol"])


def _refuse_early_dates(clock: np.ndarray, weekdays: np.ndarray) -> None:
    """Raise InputError if weeks run from Sunday to Thursday, since each close would then be known a day early."""
    sundays = clock["time"][weekdays == _SUNDAY]
    if len(sundays) >= _MIN_SUNDAYS and not np.isin(weekdays, (_FRIDAY, _SATURDAY)).any():
        raise InputError(
            f"The data has bars on Sundays, such as {label_text(sundays.item(0), DAY)}, and none on Fridays, as when "
            "midnight at the exchange is written in UTC. Give each bar its session's date, or its time with the zone."
        )
