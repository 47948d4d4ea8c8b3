"""Estimates of the account size and of the borrow fee that a replay's gain could bear."""

import math

import numpy as np

from ..broker.enums import Event
from ..broker.terms import Terms
from ..replay import Replay

_MAX_MULTIPLE = 1e9  # of the account's size
_SEARCH_STEPS = 12  # these place the multiple within half a per cent


def capacity(result: Replay, terms: Terms) -> float | None:
    """Return the opening cash at which the gain would be half of what it was, or None if that cannot be told.

    Every fill is scaled up. Its impact grows with the square root of its size, and the part of it that passes the
    volume cap is lost, with that part's share of the gain.
    """
    gain, journal = result.performance.total_return, result.journal
    fills = journal[(journal["event"] == Event.TRADE) & (journal["quantity"] != 0)]
    if gain <= 0 or not fills["impact"].any():
        return None
    equity = result.curve[fills["row"]]
    if (equity <= 0).any():
        return None
    impacts = fills["impact"] / equity
    sizes = np.abs(fills["quantity"]) * fills["price"]
    sizes /= sizes.sum()
    volumes = result.panel.bars["volume"][fills["row"], fills["column"]]
    room = np.nan_to_num(terms.volume_cap * volumes / np.abs(fills["quantity"]), nan=np.inf)
    growth_before_impact = math.log1p(gain) + impacts.sum()

    def growth_at(multiple: float) -> float:
        scales = np.minimum(room, multiple)
        return (growth_before_impact * sizes - impacts * np.sqrt(scales)) @ scales / multiple

    low, high = 1.0, _MAX_MULTIPLE
    for _ in range(_SEARCH_STEPS):
        middle = math.sqrt(low * high)
        if growth_at(middle) > math.log1p(gain / 2):
            low = middle
        else:
            high = middle
    return float(f"{low * result.initial_cash:.2g}")  # an estimate deserves no more digits


def break_even_borrow_fee(result: Replay) -> float | None:
    """Return the yearly borrow fee on all shorts that would cancel the gain, or None without shorts or a gain."""
    gain, totals = result.performance.total_return, result.totals
    if gain <= -1 or not totals["short_years"]:
        return None
    fee = float((math.log1p(gain) + totals["borrow_drag"]) / totals["short_years"])
    return fee if fee > 0 else None
