"""Detects from the data itself whether its symbols were chosen with knowledge of later years (survivorship bias)."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..times import day_date, day_number
from .listings import membership_days

_MIN_SYMBOLS, _MIN_DAYS = 100, 3 * 365  # among so many over so long, some always end
_END_MARGIN_DAYS = 30  # a symbol whose bars stop this near the data's end may only be suspended, or downloaded earlier
_MAX_DAYS_UNCHANGED = 365  # real indices replace members at least this often
_MAX_DAYS_SUSPENDED = 365  # a member may lack bars for this long without being a later listing
_MAX_BACKDATED_SHARE = 0.02  # a few are mistakes in the table, or very long suspensions
_FOREVER = 2**30
_PAST_MEMBERS = "the index's past members, with their dates"


class Hindsight(NamedTuple):
    """Evidence that a dataset's symbols could not have been chosen at the time, as with survivorship bias."""

    cause: str
    missing: str  # what the data would need to be free of it
    until: int = _FOREVER  # the first day that it no longer affects

    @property
    def warning(self) -> str:
        return f"Hindsight: {self.cause}, which flatters any result."


def find_survivorship(last_days: np.ndarray, days: np.ndarray, has_delistings: bool) -> Hindsight | None:
    """Return a Hindsight if 100 or more symbols over 3 or more years all trade to the end, undelisted, or else None."""
    count = len(last_days)
    span = days.item(-1) - days.item(0)
    if has_delistings or count < _MIN_SYMBOLS or span < _MIN_DAYS:
        return None
    if not (last_days >= days[-1] - _END_MARGIN_DAYS).all():
        return None
    cause = f"none of the {count:,} symbols ends in {span / 365:.0f} years, so only survivors are in the data"
    return Hindsight(cause, "the symbols that were delisted")


def find_undated_members(members: pd.DataFrame, days: np.ndarray) -> Hindsight | None:
    """Return a Hindsight if an index's members have no dates, or a year passes before any leaves, or else None."""
    joined, left = members["joined"].dropna(), members["left"].dropna()
    is_undated = 2 * len(joined) < len(members)
    start = days.item(0) if is_undated else max(days.item(0), day_number(joined.min().date()))
    first_change = day_number(left.min().date()) if len(left) else _FOREVER
    has_no_dates = not len(joined) and not len(left)
    if not has_no_dates and min(first_change, days.item(-1)) - start < _MAX_DAYS_UNCHANGED:
        return None
    before = f" before {day_date(first_change)}" if len(left) else ""
    cause = f"no member ever leaves {members['index'].iloc[0]}{before}, so a later list stands for its past"
    return Hindsight(cause, _PAST_MEMBERS, first_change)


def find_backdated_members(members: pd.DataFrame, first_days: Mapping[str, int], start: int) -> Hindsight | None:
    """Return a Hindsight if many members joined the index over a year before their first bar, or else None.

    `first_days` has the day of each symbol's first bar, and `start` is the data's first day.
    """
    dated = members.dropna(subset="joined")
    joined, left = membership_days(dated)
    first_traded = np.array([first_days.get(symbol, start) for symbol in dated["symbol"]], int)
    is_backdated = (first_traded - np.maximum(joined, start) > _MAX_DAYS_SUSPENDED) & (first_traded < left)
    count = int(is_backdated.sum())
    if count <= max(_MAX_BACKDATED_SHARE * len(set(dated["symbol"])), 2):
        return None
    joined_early = f"{count:,} members of {members['index'].iloc[0]} joined it over a year before their first bar"
    cause = f"{joined_early}, so a later list stands for its past"
    return Hindsight(cause, _PAST_MEMBERS, int(first_traded[is_backdated].max()))
