"""Merging bars into longer ones, and joining two histories of one symbol."""

import numpy as np
import pandas as pd

from ..market.bars import local_times
from ..market.times import DAY
from ..market.venues import VENUES, Market
from ..memory import release_memory

_MERGED_BY = {"open": "first", "high": "max", "low": "min", "pre_close": "first"}  # any other column keeps its last
_SUMMED = ("volume", "amount", "tick_volume")
_SAME_PRICE = 0.002  # relative difference
_MANY_ROWS = 500_000  # with fewer, giving memory back takes more time than it is worth


def merge_bars(bars: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return one OHLC bar for each set of rows with equal values in the `keys` columns. Rows must be in time order."""
    groups = bars.groupby(keys, observed=True, sort=False)
    merged = groups.agg({name: _MERGED_BY.get(name, "last") for name in bars.columns.drop(keys)})
    sums = {name: groups[name].sum(min_count=1) for name in _SUMMED if name in bars}  # unknown is not zero
    return merged.assign(**sums).reset_index().filter(bars.columns)


def as_days(bars: pd.DataFrame, market: Market) -> pd.DataFrame:
    """Merge intraday bars into daily bars by the exchange's date, leaving out those with impossible prices or times."""
    bars = bars.drop_duplicates(["symbol", "time"], keep="last").sort_values("time")
    bars = bars.loc[(bars[["open", "high", "low", "close"]] > 0).all(axis=1) & bars["time"].between("1900", "2100")]
    local = local_times(bars["time"], VENUES[market].zone)
    return merge_bars(bars.assign(time=local.normalize()), ["symbol", "time"])


def describe_disagreement(one: pd.Series, other: pd.Series) -> str:
    """Return a phrase on how two series of closes differ, or "" if at most two, or a quarter, of shared times do."""
    both = pd.concat([closes.loc[~closes.index.duplicated("last")] for closes in (one, other)], axis=1, join="inner")
    both = both.dropna()
    differing = both.loc[~np.isclose(both.iloc[:, 0], both.iloc[:, 1], rtol=_SAME_PRICE, atol=0)]
    if len(differing) <= max(2, len(both) / 4):
        return ""
    time = str(differing.index[0]).removesuffix(" 00:00:00")
    first, second = differing.iloc[0]
    return f"{len(differing):,} of {len(both):,} shared closes differ, such as {first:g} and {second:g} on {time}"


def on_the_same_scale(new: pd.DataFrame, old: pd.DataFrame, action_dates: np.ndarray | None = None) -> pd.DataFrame:
    """Return the new bars with `adj_factor` and `adj_close` rescaled to match the old bars where the two overlap.

    A vendor may rescale its whole adjustment column, which must not look like a corporate action at the join.
    """
    for name in ("adj_factor", "adj_close"):
        both = pd.concat([old[name], new[name]], axis=1, join="inner").dropna().sort_index()
        if name == "adj_close":  # a revised close moves it too, which says nothing of the scale
            both = both.loc[np.isclose(old["close"].loc[both.index], new["close"].loc[both.index], rtol=1e-6, atol=0)]
        if action_dates is not None and len(both) > 1 and name == "adj_factor":
            (old_before, new_before), (old_last, new_last) = both.to_numpy()[-2:]
            unexplained = both.index[-1] // DAY not in action_dates // DAY
            if old_before == old_last and new_before != new_last and unexplained:
                both = both.iloc[:-1]  # the step came a bar late, so let it show on the next
        if len(both):
            stored, fetched = both.to_numpy()[-1]
            new = new.assign(**{name: new[name] / fetched * stored})
    return new


def concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all the frames as one, numbered anew. A numeric column that a frame lacks is NaN in its rows.

    The list is emptied and the columns are joined in turn, so that only one of them is ever held twice.
    """
    is_large = sum(map(len, frames)) > _MANY_ROWS
    if len(frames) == 1:
        if is_large:
            release_memory()  # what reading it took
        return frames.pop().reset_index(drop=True)
    names = dict.fromkeys(name for frame in frames for name in frame.columns)
    parts = {name: [_column_of(frame, name) for frame in frames] for name in names}
    frames.clear()
    columns = {}
    for name in names:
        columns[name] = pd.concat(parts.pop(name), ignore_index=True)
        if is_large:
            release_memory()
    return pd.DataFrame(columns, copy=False)


def _column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame.loc[:, name] if name in frame else pd.Series(np.nan, pd.RangeIndex(len(frame)))
