"""Merging bars into longer ones, and joining two histories of one symbol."""

import numpy as np
import pandas as pd

from ..market.venues import VENUES, Market

_MERGED_BY = {"open": "first", "high": "max", "low": "min", "pre_close": "first"}  # any other column keeps its last
_SUMMED = ("volume", "amount", "tick_volume")
_SAME_PRICE = 0.002  # relative difference


def merge_bars(bars: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return one OHLC bar for each set of rows with equal values in the `keys` columns. Rows must be in time order."""
    groups = bars.groupby(keys, observed=True, sort=False)
    merged = groups.agg({name: _MERGED_BY.get(name, "last") for name in bars.columns.drop(keys)})
    sums = {name: groups[name].sum(min_count=1) for name in _SUMMED if name in bars}  # unknown is not zero
    return merged.assign(**sums).reset_index().filter(bars.columns)


def as_days(bars: pd.DataFrame, market: Market) -> pd.DataFrame:
    bars = bars.drop_duplicates(["symbol", "time"], keep="last").sort_values("time")
    bars = bars.loc[(bars[["open", "high", "low", "close"]] > 0).all(axis=1) & bars["time"].between("1900", "2100")]
    local = bars["time"].dt.tz_localize("UTC").dt.tz_convert(VENUES[market].zone).dt.tz_localize(None)
    return merge_bars(bars.assign(time=local.dt.normalize()), ["symbol", "time"])


def disagree(one: pd.Series, other: pd.Series) -> str:
    """An example, if two series of closes differ at many of the times that they share: more than revisions would."""
    both = pd.concat([closes.loc[~closes.index.duplicated("last")] for closes in (one, other)], axis=1, join="inner")
    both = both.dropna()
    differing = both.loc[~np.isclose(both.iloc[:, 0], both.iloc[:, 1], rtol=_SAME_PRICE, atol=0)]
    if len(differing) <= max(2, len(both) / 4):
        return ""
    time, (first, second) = str(differing.index[0]).removesuffix(" 00:00:00"), differing.iloc[0]
    return f"{len(differing):,} of {len(both):,} shared closes differ, such as {first:g} and {second:g} on {time}"
