"""Refuses data on which stocks cannot be ranked."""

import numpy as np

from ..errors import InputError
from ..market.times import DAY, interval_name
from .ranks import MIN_STOCKS


def require_daily(interval: int) -> None:
    if interval != DAY:
        name = interval_name(interval)
        raise InputError(f"Factors rank stocks on daily bars, and these are {name}. Give daily ones.")


def require_stocks(count: int, which: str = "") -> None:
    if count < MIN_STOCKS:
        raise InputError(
            f"Too few stocks to rank: there {'is' if count == 1 else 'are'} {count}{which}, and it takes at least "
            f"{MIN_STOCKS}. Give more symbols, and a hundred or more for figures that mean something."
        )


def require_tradable(ranked: np.ndarray) -> None:
    require_stocks(int(ranked.sum(axis=1).max(initial=0)), " at most that are not suspended, ST or under a year old")
