"""Which times a panel has rows for."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from ..files.dataset import Dataset
from .bars import clock_of, interval_of, seconds_of
from .calendar import FIRST_DAY, LAST_DAY, calendar_of
from .times import DAY
from .venues import Market


class Timeline(NamedTuple):
    """A panel's rows, and where each of a dataset's bars goes."""

    table: pd.DataFrame  # the bars that have a place
    rows: np.ndarray  # the row of each
    clock: np.ndarray
    interval: int
    strays: list[str]  # a line for each bar that has none


def timeline(dataset: Dataset, market: Market, interval: int | None) -> Timeline:
    """Lay the dataset's times out as rows.

    A time without a price counts only if the market was open: then it is a suspension, and else a stray row.
    """
    table = dataset.bars
    codes, times = _distinct(seconds_of(table["time"]))
    in_range = (times > FIRST_DAY * DAY) & (times < (LAST_DAY - 366) * DAY)
    if not in_range.any():
        raise InputError("The data has no bars. Give rows with a date from 1900 to 2099, open, high, low and close.")
    is_priced = table["close"].to_numpy(float) > 0
    has_price = is_priced.all() or np.bincount(codes[is_priced], minlength=len(times)) > 0
    priced = times[in_range & has_price]
    labels = np.sort(times) if dataset.times is None else seconds_of(dataset.times)
    labels = labels[(labels >= times[in_range].min()) & (labels < (LAST_DAY - 366) * DAY)]
    interval = interval or interval_of(labels)

    if 0 < len(priced) < len(labels):
        sessions = labels if interval < DAY else labels // DAY * DAY
        open_ = calendar_of(market).labels(labels[0] // DAY, labels[-1] // DAY, interval)
        labels = labels[np.isin(labels, priced) | np.isin(sessions, open_)]
    places = labels.searchsorted(times).clip(max=len(labels) - 1)
    has_place = labels[places] == times
    clock, label_rows = _clock_and_rows(labels, market, interval)
    rows = label_rows[places].astype(np.int32).take(codes)
    if has_place.all():
        return Timeline(table, rows, clock, interval, [])
    placed = has_place[codes]
    strays = [
        f"{symbol} {str(time).removesuffix(' 00:00:00')}: the market was not open then"
        for symbol, time in zip(table.loc[~placed, "symbol"], table.loc[~placed, "time"], strict=True)
    ]
    return Timeline(table.loc[placed], rows[placed], clock, interval, strays)


def _distinct(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each time's place among the distinct times, and those, so that each is looked up only once."""
    if (times[1:] > times[:-1]).all():  # one symbol's bars, which need no hashing
        return np.arange(len(times)), times
    encoded = pa.array(times).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy()


def _clock_and_rows(labels: np.ndarray, market: Market, interval: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the panel's clock, and the row of each label."""
    if interval < DAY or not (labels % DAY).any():
        return clock_of(labels, market, interval), np.arange(len(labels))
    # Daily bars that are stamped with a time of day.
    days, rows = np.unique(clock_of(labels, market, 1)["day"], return_inverse=True)
    return clock_of(days.astype("i8") * DAY, market, DAY), rows
