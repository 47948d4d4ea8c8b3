"""Reads macro and index series as they were known at each time, so that no value is seen before its release."""

import numpy as np
import pandas as pd

from ..errors import InputError, suggest
from .bars import seconds_of
from .times import DAY

# A series that has missed about four releases has ended, and its last value is no longer current.
_MISSED_RELEASES = 4
_LIFETIME_RANGE = 15 * DAY, 400 * DAY  # the least and the most time for which a value stays current
_STANDS_UNTIL_CHANGED = ("CN_LOAN_RATE_1Y", "CN_LPR_1Y")  # official rates, announced at uneven times


def freshness(table: pd.DataFrame | None, time: int) -> dict[str, dict[str, object]]:
    """Return for each series the date of its newest value released by `time`, and whether that value is stale."""
    released = [] if table is None else table.loc[seconds_of(table["known_at"]) <= time].dropna().groupby("series")
    return {
        str(name): {
            "newest": f"{releases['date'].max():%Y-%m-%d}",
            "stale": bool(np.isnan(as_known(releases, str(name), np.array([time]))[0])),
        }
        for name, releases in released
    }


def as_known(table: pd.DataFrame | None, name: str, times: np.ndarray) -> np.ndarray:
    """Return a series' newest value released by each of `times`, or NaN if there is none or it has gone stale."""
    names = [] if table is None else list(table["series"].unique())
    if table is None or name not in names:
        fix = suggest(name, names) if names else "Add a series file with series, date, value and known_at."
        raise InputError(f"The agent reads the series {name!r}, which the data lacks. {fix}")
    releases = table.loc[table["series"] == name].dropna().sort_values(["known_at", "date"], kind="stable")
    # A late revision of an old month does not replace a newer month.
    releases = releases.loc[releases["date"] == releases["date"].cummax()]
    if releases.empty:
        return np.full(len(times), np.nan)
    known_at = seconds_of(releases["known_at"])
    dates = seconds_of(releases["date"])
    periods = np.unique(dates)
    gaps = np.diff(periods, prepend=periods[0] - _LIFETIME_RANGE[1])[periods.searchsorted(dates)]
    lifetimes = np.inf if name in _STANDS_UNTIL_CHANGED else np.clip(_MISSED_RELEASES * gaps, *_LIFETIME_RANGE)
    expires = known_at + lifetimes
    newest = known_at.searchsorted(times, "right") - 1
    return np.where((newest >= 0) & (times <= expires[newest]), releases["value"].to_numpy()[newest], np.nan)
