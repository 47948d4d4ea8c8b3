"""How an action becomes a request, and when the session forces a flat position. Training and trading share these."""

from enum import IntEnum

import numpy as np
from numba import njit

from paperdesk import InputError, Panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE, interval_name
from paperdesk.market.venues import VENUES, Market

from .params import MinuteParams


class Action(IntEnum):
    BUY = 0
    SELL = 1
    HOLD = 2


def require_intraday(market: Market, interval: int | None = None) -> None:
    if not VENUES[market].allows_same_day_sales:
        others = " or ".join(name for name, venue in VENUES.items() if venue.allows_same_day_sales)
        raise InputError(f"minute sells what it bought that day, which {market} forbids (T+1). Use {others}, or istg.")
    if interval and interval >= DAY:
        raise InputError(f"minute needs intraday bars, and these are {interval_name(interval)}. Give 1m bars, or istg.")


def targets_of(params: MinuteParams, market: Market) -> np.ndarray:
    """The side after each action, indexed by whether the bell has rung and by the side before (0, 1 or -1).

    Where there is no shorting, a sale goes flat.
    """
    sides, short = np.array([0, 1, -1]), -VENUES[market].allows_shorts
    targets = np.zeros((2, len(sides), len(Action)), np.float32)
    targets[0, :, Action.BUY], targets[0, :, Action.SELL] = 1, short
    targets[0, :, Action.HOLD] = sides * (params.hold == "keep")
    return targets


@njit(cache=True)
def asks(buys_or_sells: bool, target: float, aim: float, value: float, budget: float, least: float) -> bool:
    """Whether to ask for the side `target`, where `aim` was last asked for and `value` is held."""
    if target != aim or target != np.sign(value):
        return True
    return buys_or_sells and target != 0 and budget - abs(value) >= least


@njit(cache=True)
def request_sides(
    actions: np.ndarray,
    targets: np.ndarray,
    aims: np.ndarray,
    quantities: np.ndarray,
    prices: np.ndarray,
    budgets: np.ndarray,
    min_order: float,
) -> np.ndarray:
    """`asks` for many accounts."""
    asked = np.empty(len(actions), np.bool_)
    for n, price in enumerate(prices):
        trades = actions[n] != Action.HOLD.value
        asked[n] = asks(trades, targets[n], aims[n], quantities[n] * price, budgets[n], min_order * price)
    return asked


def minutes_since_open(panel: Panel) -> np.ndarray:
    return (panel.clock["time"] - _bells(panel)[0]) / MINUTE


def must_be_flat(panel: Panel, bell: int | None) -> np.ndarray:
    """Whether a decision at each bar's close must be flat. The last bar's open is the last chance to trade."""
    if bell is None or VENUES[panel.market].always_open:
        return np.zeros(len(panel), bool)
    opens, closes = _bells(panel)
    fills_at = panel.clock["time"] + panel.interval
    return (fills_at >= closes - max(bell * MINUTE, panel.interval)) | (fills_at < opens)


def _bells(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """By the calendar, which knows the half days."""
    calendar = calendar_of(panel.market)
    days, each = np.unique(panel.clock["day"].astype(np.int64) * DAY, return_inverse=True)
    return np.array([calendar.opens(day, DAY) for day in days])[each], calendar.closes(days, DAY)[each]
