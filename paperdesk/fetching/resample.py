"""The resampling of bars to a longer interval, on the labels of the market's calendar."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError
from ..files.combining import merge_bars
from ..files.dataset import Dataset
from ..market.bars import interval_of, seconds_of
from ..market.calendar import calendar_of, in_calendar
from ..market.times import DAY, interval_name
from ..market.venues import Market


def coarser(bars: pd.DataFrame, market: Market, fine: int, coarse: int) -> pd.DataFrame:
    """Return one symbol's bars resampled from the interval `fine` to its multiple `coarse`.

    The first and last may be partial, so start at a coarse label, and drop an unfinished last bar.
    """
    if coarse % fine:
        fix = f"Use a multiple of {interval_name(fine)}."
        raise InputError(f"{interval_name(coarse)} bars cannot be built from {interval_name(fine)} bars. {fix}")
    bars = on_grid(bars, market, fine)
    times = seconds_of(bars["time"])
    labels = _grid(times, market, coarse)
    return merge_bars(bars.assign(time=labels[labels.searchsorted(times, "right") - 1].astype("M8[s]")), ["time"])


def interval_in(dataset: Dataset, start: float = -math.inf) -> int | None:
    """Return the interval of a dataset's bars from `start` on, or of its source. Return None if too few show it."""
    if dataset.extent:
        return dataset.extent.interval if len(dataset.extent.times) > 1 else None
    times = _times_of(dataset)
    times = times[times >= start]
    return interval_of(times) if len(times) > 1 else None


def at_interval(dataset: Dataset, market: Market, interval: int, source_interval: int | None = None) -> Dataset:
    """Return the dataset with its bars resampled to this interval. Raise InputError if they are coarser than that."""
    source_interval = source_interval or interval_in(dataset) or interval
    if source_interval == interval or (source_interval < interval and dataset.bars.empty):
        return dataset if source_interval == interval else replace(dataset, times=None)
    if source_interval > interval:
        raise InputError(
            f"Its bars are {interval_name(source_interval)}, not {interval_name(interval)}. Set the interval to match."
        )
    bars = pd.concat(coarser(rows, market, source_interval, interval) for _, rows in dataset.bars.groupby("symbol"))
    # A file that ends in the middle of a coarse bar has only a part of it.
    calendar = calendar_of(market)
    times = dataset.extent.times if dataset.extent else _times_of(dataset)
    whole = calendar.closes(seconds_of(bars["time"]), interval) <= calendar.closes(times[-1:], source_interval)
    return replace(dataset, bars=bars.loc[whole].astype({"symbol": dataset.bars["symbol"].dtype}), times=None)


def resampled_for_replay(dataset: Dataset, market: Market, interval: int) -> tuple[Dataset, list[str]]:
    """Return a whole dataset at this interval, and a warning, in a list, if some of its bars are in no new bar.

    Raise InputError unless the interval is a multiple of the dataset's own.
    """
    own = interval_in(dataset) or interval
    if own == interval:
        return dataset, []
    own_name, name = interval_name(own), interval_name(interval)
    if interval % own:
        choice = "Leave out the interval" if own == DAY else f"Use a multiple of {own_name}, such as 1d"
        raise InputError(f"{name} bars cannot be built from the data's {own_name} bars. {choice}, or give finer data.")
    times = seconds_of(dataset.bars["time"])
    is_used = in_calendar(times)
    is_used &= np.isin(times, _grid(times[is_used], market, own))
    if not is_used.any():
        raise InputError(
            f"None of the data's {own_name} bars begins where one of the {market} market's does, so no {name} bars "
            "can be built. Check the market and the time zone with `paperdesk data show`, or leave out the interval."
        )
    resampled = at_interval(replace(dataset, bars=dataset.bars.loc[is_used]), market, interval, own)
    if resampled.bars.empty:
        raise InputError(f"The data does not complete one {name} bar. Use a shorter interval, or give more data.")
    warning = f"Bars off the market's sessions, which are in no {name} bar: {np.count_nonzero(~is_used):,}."
    return resampled, [] if is_used.all() else [warning]


def on_grid(bars: pd.DataFrame, market: Market, interval: int) -> pd.DataFrame:
    """Return the bars whose time is one of the market's labels at `interval`, sorted, keeping the last duplicate."""
    times = seconds_of(bars["time"])
    labelled = bars.loc[np.isin(times, _grid(times, market, interval))]
    return labelled.drop_duplicates("time", keep="last").sort_values("time", ignore_index=True)


def _times_of(dataset: Dataset) -> np.ndarray:
    return np.sort(pd.unique(seconds_of(dataset.bars["time"]))) if dataset.times is None else dataset.times.view("i8")


def _grid(times: np.ndarray, market: Market, interval: int) -> np.ndarray:
    # Each market's session lies within one day of UTC.
    return calendar_of(market).labels(times.min() // DAY, times.max() // DAY, interval) if len(times) else times
