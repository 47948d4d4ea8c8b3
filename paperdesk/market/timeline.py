"""Which times a panel has rows for."""

import numpy as np
import pandas as pd

from ..errors import InputError
from ..files.dataset import Dataset
from .bars import clock_of, interval_of, seconds_of
from .calendar import FIRST_DAY, LAST_DAY, calendar_of
from .times import DAY
from .venues import Market


def timeline(dataset: Dataset, market: Market, interval: int | None) -> tuple[pd.DataFrame, np.ndarray, int, list[str]]:
    """The bars that have a place, the labels, the interval, and a line for each bar that has none.

    A time without a price counts only if the market was open: then it is a suspension, and else a stray row.
    """
    table = dataset.bars
    times = seconds_of(table["time"])
    in_range = (times > FIRST_DAY * DAY) & (times < (LAST_DAY - 366) * DAY)
    if not in_range.any():
        raise InputError("The data has no bars. Give rows with a date from 1900 to 2099, open, high, low and close.")
    priced = pd.unique(times[in_range & (table["close"].to_numpy(float) > 0)])
    labels = np.sort(pd.unique(times)) if dataset.times is None else seconds_of(dataset.times)
    labels = labels[(labels >= times[in_range].min()) & (labels < (LAST_DAY - 366) * DAY)]
    interval = interval or interval_of(labels)

    if 0 < len(priced) < len(labels):
        sessions = labels if interval < DAY else labels // DAY * DAY
        open_ = calendar_of(market).labels(labels[0] // DAY, labels[-1] // DAY, interval)
        labels = labels[np.isin(labels, priced) | np.isin(sessions, open_)]
    placed = labels[labels.searchsorted(times).clip(max=len(labels) - 1)] == times
    if placed.all():
        return table, labels, interval, []
    strays = [
        f"{symbol} {str(time).removesuffix(' 00:00:00')}: the market was not open then"
        for symbol, time in zip(table.loc[~placed, "symbol"], table.loc[~placed, "time"], strict=True)
    ]
    return table.loc[placed], labels, interval, strays


def clock_and_rows(
    labels: np.ndarray, times: np.ndarray, market: Market, interval: int
) -> tuple[np.ndarray, np.ndarray]:
    """The panel's clock, and the row of each of `times`."""
    rows = labels.searchsorted(times)
    if interval < DAY or not (labels % DAY).any():
        return clock_of(labels, market, interval), rows
    # Daily bars that are stamped with a time of day.
    days, day_rows = np.unique(clock_of(labels, market, 1)["day"], return_inverse=True)
    return clock_of(days.astype("i8") * DAY, market, DAY), day_rows[rows]
