"""The BAR record, which holds one symbol's data at one time, and the CLOCK record, which dates a row of them."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import ArrayLike

from ..compiling import LINKED_ONLY, cached_njit
from .times import DAY
from .venues import VENUES, Market

Record = Any  # one element of a structured array, with its fields as attributes


class Records(Protocol):
    """The type of a numpy structured array in compiled code, where its elements' fields are attributes."""

    def __getitem__(self, index: Any, /) -> Record: ...
    def __iter__(self) -> Iterator[Record]: ...
    def __len__(self) -> int: ...


_BAR_FIELDS = {
    # As traded. A missing or defective price is NaN.
    "open": np.nan,
    "high": np.nan,
    "low": np.nan,
    "close": np.nan,
    "volume": np.nan,
    "amount": np.nan,
    "limit_up": np.nan,  # the data's own price limits
    "limit_down": np.nan,
    # Corporate actions that take effect before this bar opens.
    "split": 1.0,
    "dividend": 0.0,
    # Set by `derive_fields`.
    "reference": np.nan,  # the previous session's close, adjusted for today's actions
    "mark": np.nan,  # the last good close, adjusted for the actions since
    "factor": 1.0,  # price × factor is comparable over time
    # Set by `estimate_liquidity`, from earlier bars.
    "half_spread": np.float32(np.nan),  # as a share of the price
    "volatility": np.float32(np.nan),  # daily
    "daily_value": np.float32(np.nan),  # the usual value traded in a day; NaN where the data has no volume
    # Kept last, so that the record needs no padding between its fields.
    "pay_day": np.int32(0),  # when the dividend becomes cash
    "is_st": np.int8(-1),  # 1 for an A-share under special treatment; -1 where the data does not say
    "fell": np.int8(0),  # the short-sale restriction's flags FELL_TODAY and FELL_YESTERDAY, as of this bar's open
    "implied": np.False_,  # the split was read from an adjustment factor
    "member": np.True_,  # in the account's universe that day
    "stale": np.False_,  # the bar only repeats the last trade's prices, so it is not a trade itself
    "stale_open": np.False_,  # the open copies the close from before a time without trades
    "one_price": np.False_,  # high equals low, though the symbol has shown that it moves
    "wild_open": np.int8(0),  # 1 or -1 if the open lies far above or below the closes on both sides of it
}
BAR = np.dtype([(name, np.asarray(blank).dtype) for name, blank in _BAR_FIELDS.items()], align=True)
BAR_FIELDS = tuple(_BAR_FIELDS)
_BLANK = np.array([tuple(_BAR_FIELDS.values())], BAR)

# `date` is months since 1970 × 32 + the day of the month, so "a month later" is one addition.
CLOCK = np.dtype([("time", "i8"), ("day", "i4"), ("date", "i4")], align=True)
MONTH, YEAR = 32, 12 * 32

FELL_YESTERDAY, FELL_TODAY = 1, 2
SHORT_SALE_TRIGGER = 0.9 + 1e-12  # SEC Rule 201: a fall of 10% from the previous close


def blank_bars(times: int, symbols: int) -> np.ndarray:
    return _BLANK.repeat(times * symbols).reshape(times, symbols)


def seconds_of(times: ArrayLike) -> np.ndarray:
    """Return times that have no time zone as seconds since 1970."""
    return np.asarray(times, "datetime64[s]").view("i8")


def day_numbers(dates: ArrayLike) -> np.ndarray:
    return np.asarray(dates, "datetime64[D]").view("i8")


def local_times(utc: ArrayLike, zone: str) -> pd.DatetimeIndex:
    """Convert times in UTC to the clock of a time zone. Neither the argument nor the result carries a zone."""
    return pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(zone).tz_localize(None)


def sorted_distinct(times: np.ndarray) -> np.ndarray:
    """Return the distinct times in order. One symbol's are so already, which is quicker to see than to bring about."""
    if (times[1:] > times[:-1]).all():
        return times
    in_order = np.sort(times, kind="stable")  # which merges the runs of several symbols' times
    return in_order[run_starts(in_order.view("i8"))]


def run_starts(values: np.ndarray) -> np.ndarray:
    """Return the index at which each run of equal values begins."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)


def interval_of(labels: np.ndarray) -> int:
    """Return the most common gap in seconds between sorted bar times, or a day if there is none up to 12 hours."""
    if len(labels) < 2 or not (labels % DAY).any():
        return DAY
    gaps, counts = np.unique(np.diff(labels), return_counts=True)
    usual = int(gaps[counts.argmax()])
    return usual if usual <= DAY // 2 else DAY


def clock_of(labels: np.ndarray, market: Market, interval: int) -> np.ndarray:
    """Return a CLOCK record for each bar label, which adds the date of its session in the market's time zone."""
    local = labels if interval == DAY else seconds_of(local_times(labels.astype("M8[s]"), VENUES[market].zone))
    clock = np.empty(len(labels), CLOCK)
    clock["time"], clock["day"] = labels, local // DAY
    # Finding a day's month is slow, so it is done once for each run of bars on one day.
    starts = run_starts(clock["day"])
    days = clock["day"][starts].astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    dates = months.view("i8") * MONTH + (days - months).view("i8")
    clock["date"] = dates.repeat(np.diff(starts, append=len(labels)))
    return clock


@cached_njit(nogil=True)
def derive_fields(bars: np.ndarray, clock: np.ndarray, start: int) -> None:
    """Set the fields of each bar that follow from the bar before it, in the rows from `start` on.

    They are the previous session's close (`reference`), the last good close (`mark`), the adjustment `factor`, whether
    a 10% fall restricts short sales (`fell`), and whether the bar still repeats an old trade's prices (`stale`).
    Each row depends only on the one before, so the daemon, adding a row at a time, gets the same bits as a replay.
    """
    for t in range(start, len(bars)):
        new_day = t == 0 or clock[t].day != clock[t - 1].day
        for column in range(bars.shape[1]):
            bar = bars[t, column]
            carried = np.nan  # the last close, adjusted for this bar's actions
            fell = 0
            if t:
                previous = bars[t - 1, column]
                carried = (previous.mark - bar.dividend) / bar.split
                bar.factor = previous.factor * (previous.mark / carried if carried > 0 else 1.0)
                fell = previous.fell | FELL_TODAY * (previous.low <= previous.reference * SHORT_SALE_TRIGGER)
                if new_day:
                    fell = FELL_YESTERDAY if fell & FELL_TODAY else 0
                else:
                    bar.reference = previous.reference
                # A dead symbol stays stale after its last trade has left the window of the estimates.
                if previous.stale and _repeats(bar, previous):
                    bar.stale = True
            if new_day and not bar.reference > 0:
                bar.reference = carried
            bar.mark = bar.close if bar.close > 0 else carried
            bar.fell = fell


@njit(**LINKED_ONLY)
def _repeats(bar: Record, previous: Record) -> bool:
    has_same_prices = bar.close == previous.close and bar.high == previous.high and bar.low == previous.low
    return has_same_prices and (np.isnan(bar.volume) or bar.volume == previous.volume)
