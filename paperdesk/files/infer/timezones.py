"""Inferring an intraday file's time zone, and whether it stamps a bar with its open or its close."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ...market.bars import interval_of, local_times, seconds_of, sorted_distinct
from ...market.calendar import FIRST_DAY, LAST_DAY, calendar_of, in_extended_hours
from ...market.rules import Venue
from ...market.times import DAY, HOUR, MINUTE
from ...market.venues import VENUES, Market
from ..raw_table import RawTable
from .datetimes import Datetimes
from .hints import GIVEN, Assumed, Guessed, Hints, ask_for

AS_WRITTEN = Assumed("as written", "the times have their zone")
_SAMPLE_DAYS = 30  # on each side of the file's middle
_NEARLY_ALL = 0.95


class Stamping(NamedTuple):
    """How an intraday file stamps its bars."""

    zone: Assumed
    label: Assumed  # whether a time is a bar's open or its close
    interval: int  # in seconds, if it is the close


def infer_stamping(table: RawTable, datetimes: Datetimes, in_use: np.ndarray, market: Market) -> Stamping:
    hints = table.hints or Hints()
    zoneless = np.isnat(datetimes.offsets)
    if not zoneless[in_use].any():
        zone = AS_WRITTEN
    elif hints.zone:
        zone = Assumed(hints.zone, GIVEN)
    else:
        zone = _infer_zone(table, datetimes.written[in_use & zoneless], market)
    times = _in_utc(datetimes, zone)[in_use]
    label = Assumed(hints.label, GIVEN) if hints.label else _infer_label(table, times, market)
    return Stamping(zone, label, interval_of(sorted_distinct(_whole_ends(times))) if label.value == "close" else 0)


def bar_opens(datetimes: Datetimes, in_use: np.ndarray, stamping: Stamping, market: Market) -> np.ndarray:
    """Return an intraday file's distinct times as bar opens in UTC."""
    times = _in_utc(datetimes, stamping.zone)
    if stamping.label.value == "close":
        times[in_use] = _opens_from_ends(_whole_ends(times[in_use]), stamping.interval, market).astype("M8[s]")
    return times


def _in_utc(datetimes: Datetimes, zone: Assumed) -> np.ndarray:
    if zone.value in ("UTC", AS_WRITTEN.value):
        return datetimes.utc
    return np.where(np.isnat(datetimes.offsets), _to_utc(datetimes.written, zone.value), datetimes.utc)


def _whole_ends(times: np.ndarray) -> np.ndarray:
    ends = seconds_of(times)
    return ends + (ends % MINUTE == MINUTE - 1)  # 09:59:59 stands for 10:00


def with_repeated_hour(datetimes: Datetimes, symbols: np.ndarray, zone: str) -> Datetimes:
    """Return the datetimes with a UTC offset for rows in the second run of the hour that repeats when clocks go back.

    Only the order of a symbol's rows tells the two runs apart.
    """
    summer, winter = (_to_utc(datetimes.written, zone, is_summer) for is_summer in (True, False))
    is_repeated = np.isnat(datetimes.offsets) & (summer < winter)
    rows = np.flatnonzero(is_repeated[datetimes.codes])
    if not len(rows):
        return datetimes
    written = seconds_of(datetimes.written)[datetimes.codes]
    if np.sign(np.diff(written)).sum() < 0:  # the newest row comes first
        rows = rows[::-1]
    keys = [symbols[rows], written[rows] // DAY]
    latest = pd.Series(written[rows]).groupby(keys).cummax().groupby(keys).shift()
    second = rows[written[rows] <= latest.to_numpy()]
    repeated_codes, places = np.unique(datetimes.codes[second], return_inverse=True)
    codes = datetimes.codes.astype("i8")
    codes[second] = len(datetimes.written) + places
    repeated = datetimes.written[repeated_codes]
    extended = np.append(datetimes.written, repeated)
    return Datetimes(codes, extended, np.append(datetimes.offsets, repeated - winter[repeated_codes]))


def _infer_zone(table: RawTable, written: np.ndarray, market: Market) -> Assumed:
    if VENUES[market].always_open or table.is_dataset_bars:
        return Guessed("UTC", "the default")
    clocks = _middle_sample(written)
    times_by_zone = {zone: seconds_of(_to_utc(clocks.astype("M8[s]"), zone)) for zone in ("UTC", VENUES[market].zone)}
    for zone, times in times_by_zone.items():
        if not len(times) or np.logical_or(*_in_session(times, market)).mean() >= _NEARLY_ALL:
            return Guessed(zone, "the bars fall in the sessions")
    if zone := _zone_of_extended_hours(times_by_zone, VENUES[market]):
        return Guessed(zone, "the bars fall in the extended hours")
    for zone, times in times_by_zone.items():
        # Hourly bars often begin on the hour, so that the first begins before its session.
        ends = times + interval_of(sorted_distinct(times))
        if (_in_session(times, market)[0] | _in_session(ends, market)[1]).mean() >= _NEARLY_ALL:
            return Guessed(zone, "the bars overlap the sessions")
    if np.count_nonzero(np.bincount(clocks % DAY // HOUR)) > 20:
        return Guessed("UTC", "the default")
    raise InputError(
        f"{table.quote('time', table.frame.index[0])} has no zone, and the bars fit the {market} market's hours "
        f"neither in UTC nor in {VENUES[market].zone}. {ask_for('--zone, such as --zone Europe/London')}"
    )


def _infer_label(table: RawTable, times: np.ndarray, market: Market) -> Assumed:
    may_be_closes = not VENUES[market].always_open and not table.is_dataset_bars
    if may_be_closes and len(sample := _middle_sample(times)):
        begins, ends = _in_session(sample, market)
        at_opening, at_closing = (begins & ~ends).sum(), (ends & ~begins).sum()
        # A row for the opening auction begins one of Shanghai's two periods, even where bars are stamped at their end.
        # In New York, a row for the closing auction may end a session whose bars are stamped at their start.
        lead = 1.5 if VENUES[market].has_opening_auction_row else 10
        if (begins | ends).mean() >= _NEARLY_ALL and at_closing > lead * at_opening:
            return Guessed("close", "the stamps run up to the sessions' ends")
    return Guessed("open", "the default")


def _middle_sample(times: np.ndarray) -> np.ndarray:
    seconds = seconds_of(times)
    seconds = np.sort(seconds[_in_calendar(seconds)], kind="stable")  # which is quick if they are in order
    if not len(seconds):
        return seconds
    middle, reach = seconds[len(seconds) // 2], _SAMPLE_DAYS * DAY
    return seconds[seconds.searchsorted(middle - reach, "right") : seconds.searchsorted(middle + reach)]


def _in_calendar(seconds: np.ndarray) -> np.ndarray:
    return (seconds > (FIRST_DAY + 7) * DAY) & (seconds < (LAST_DAY - 366) * DAY)


def _in_session(times: np.ndarray, market: Market) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks of the times: those just after which the market is open, and those just before which it is."""
    minutes = calendar_of(market).labels(times.min() // DAY - 1, times.max() // DAY + 1, MINUTE) // MINUTE
    return np.isin(times // MINUTE, minutes), np.isin((times - 1) // MINUTE, minutes)


def _zone_of_extended_hours(times_by_zone: dict[str, np.ndarray], venue: Venue) -> str | None:
    """Return the zone in which the times fit the extended hours as a neighbouring zone's would not, or else None.

    They either begin exactly at the open, or reach past both ends of the session.
    """
    opens, closes = venue.hours[0][0].total_seconds(), venue.hours[-1][1].total_seconds()
    fitting = {}
    for zone, times in times_by_zone.items():
        clocks = seconds_of(local_times(times.astype("M8[s]"), venue.zone)) % DAY
        spans_session = clocks.min() == opens or (clocks.min() < opens and clocks.max() >= closes)
        if spans_session and in_extended_hours(clocks, venue).mean() >= _NEARLY_ALL:
            fitting[zone] = clocks.min()
    return max(fitting, key=lambda zone: fitting[zone] == opens, default=None)


def _to_utc(written: np.ndarray, zone: str, is_summer: bool = True) -> np.ndarray:
    """Convert times in a zone to UTC. `is_summer` chooses between the meanings of a time that the clock shows twice."""
    known = _in_calendar(seconds_of(written))
    clocks = pd.DatetimeIndex(written[known])
    utc = written.copy()
    utc[known] = clocks.tz_localize(zone, np.full(len(clocks), is_summer), "shift_forward").tz_convert(None)
    return utc


def _opens_from_ends(ends: np.ndarray, interval: int, market: Market) -> np.ndarray:
    """Convert bars' closing times to their opens, by the calendar where possible, since some bars are short."""
    known = _in_calendar(ends)
    opens = ends - interval
    if VENUES[market].always_open or not MINUTE <= interval < DAY or not known.any():
        return opens
    calendar = calendar_of(market)
    grid = np.concatenate([calendar.labels(day, day, interval) for day in np.unique(ends[known] // DAY).tolist()])
    if not len(grid):
        return opens
    closes = calendar.closes(grid, interval)
    slots = closes.searchsorted(ends).clip(max=len(grid) - 1)
    is_auction = np.isin(ends, grid) & VENUES[market].has_opening_auction_row
    return np.where(closes[slots] == ends, grid[slots], np.where(is_auction, ends, opens))
