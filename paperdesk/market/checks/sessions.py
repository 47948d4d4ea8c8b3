"""Checking the times of bars against the market's sessions."""

from datetime import timedelta

import numpy as np
import pandas as pd

from ...errors import InputError, SymbolError
from ..calendar import calendar_of
from ..rules import Venue
from ..times import DAY, HOUR, label_text
from ..venues import VENUES, Market

_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6
_NEARLY_ALL = 0.95
_MOST = 0.8
_MIN_SUNDAYS = 4
_AUCTIONS = timedelta(minutes=30)  # before the open and after the close, at most


def check_sessions(
    bars: np.ndarray,
    clock: np.ndarray,
    market: Market,
    interval: int,
    securities: pd.DataFrame | None,
    symbols: pd.Index,
) -> list[str]:
    """Keep bars outside the session from filling orders, and return a line that says so. Their closes still mark."""
    if VENUES[market].always_open:
        return []
    weekdays = (clock["day"] + 3) % 7
    if interval == DAY:
        _refuse_early_dates(clock, weekdays)
        outside = weekdays >= _SATURDAY
        is_real = outside.mean() <= 1 - _NEARLY_ALL
    else:
        outside, is_real = _outside_hours(clock, weekdays < _SATURDAY, market, interval)
    rows, columns = np.flatnonzero(outside), np.flatnonzero(~symbols.isin(_with_extended_hours(securities)))
    cells = np.ix_(rows, columns)
    if not (priced := bars["close"][cells] > 0).any():
        return []
    first = label_text(clock["time"].item(rows[priced.any(axis=1).argmax()]), interval)
    found = f"Bars outside the market's sessions: {priced.sum():,}, the first at {first}."
    if not is_real:
        return [f"{found} The data does not follow the sessions at all, so they fill orders as any bar does."]
    for name in ("open", "high", "low"):
        bars[name][cells] = np.nan
    return [f"{found} They fill no orders."]


def _outside_hours(clock: np.ndarray, is_weekday: np.ndarray, market: Market, interval: int) -> tuple[np.ndarray, bool]:
    """Return which rows overlap no session, and whether the times are the market's at all, and not made up."""
    venue, times = VENUES[market], clock["time"]
    periods = calendar_of(market).periods(clock["day"])
    opens, closes = periods[:, :, 0], periods[:, :, 1]
    inside = is_weekday & ((times[:, None] + interval > opens) & (times[:, None] < closes)).any(axis=1)
    if inside.mean() >= _MOST:
        return ~inside, True
    is_extended = is_weekday & in_extended_hours(times - opens[:, 0] + venue.hours[0][0].total_seconds(), venue)
    # The exchange's clock, taken for UTC, also lies within the extended hours, but it never reaches the close.
    reaches_close = (inside & (times + max(interval, HOUR) >= closes[:, -1])).any()
    return ~inside, bool(is_extended.mean() >= _NEARLY_ALL and (reaches_close or inside.mean() >= 0.5))


def in_extended_hours(since_midnight: np.ndarray, venue: Venue) -> np.ndarray:
    """Return which times of the exchange's day lie within its extended hours, or near its session if it has none."""
    first, last = venue.extended_hours or (venue.hours[0][0] - _AUCTIONS, venue.hours[-1][1] + _AUCTIONS)
    return (since_midnight >= first.total_seconds()) & (since_midnight <= last.total_seconds())


def _with_extended_hours(securities: pd.DataFrame | None) -> list[str]:
    """Return the symbols whose bars may fill orders at any time."""
    if securities is None or "hours" not in securities:
        return []
    hours = securities["hours"].fillna("").str.lower()
    for _, security in securities.loc[~hours.isin(["", "regular", "extended"])].iterrows():
        raise SymbolError(
            f"securities, {security['symbol']}: hours is {security['hours']!r}. Give regular or extended.",
            [security["symbol"]],
        )
    return list(securities.loc[hours == "extended", "symbol"])


def _refuse_early_dates(clock: np.ndarray, weekdays: np.ndarray) -> None:
    """Refuse weeks that run from Sunday to Thursday, in which each close would be known a day early."""
    sundays = clock["time"][weekdays == _SUNDAY]
    if len(sundays) >= _MIN_SUNDAYS and not np.isin(weekdays, (_FRIDAY, _SATURDAY)).any():
        raise InputError(
            f"The data has bars on Sundays, such as {label_text(sundays.item(0), DAY)}, and none on Fridays, as when "
            "midnight at the exchange is written in UTC. Give each bar its session's date, or its time with the zone."
        )
