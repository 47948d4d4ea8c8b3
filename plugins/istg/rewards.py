"""What an action earns in training. Penalties change the reward, and never the cash."""

from typing import NamedTuple

import numpy as np

from paperdesk import Panel

from .params import IstgParams


class Trade(NamedTuple):
    filled: np.ndarray  # signed shares
    unfilled: np.ndarray
    price: np.ndarray  # the open at which it was due
    move: np.ndarray  # from there to the next decision

    def gain(self) -> np.ndarray:
        return self.filled * self.move

    def deductions(self, params: IstgParams) -> np.ndarray:
        rate = (params.fee or 0) + params.timing_penalty * (self.gain() < 0)
        return (rate * np.abs(self.filled) + params.unfilled_penalty * self.unfilled) * self.price


class RewardScale(NamedTuple):
    """What rewards are measured against."""

    unit: float  # the usual size of a reward, as a return
    hedged: float  # the share of the market's moves that is taken out
    market: np.ndarray  # days × symbols: the running sum of what is taken out


def reward_scale_of(panel: Panel, rows: range, params: IstgParams) -> RewardScale:
    """From the training `rows`.

    The market's moves are most of a reward's noise, and say nothing about which stock to hold. A stock's market
    is the other stocks, so where they move on their own, nothing is taken out.
    """
    prices, traded = panel.adjusted(), (panel.bars["close"] > 0) & panel.bars["member"]
    returns = np.nan_to_num(prices / np.roll(prices, 1, axis=0) - 1) * traded
    returns[0] = 0
    others = (returns.sum(axis=1, keepdims=True) - returns) / np.maximum(traded.sum(axis=1, keepdims=True) - 1, 1)
    others *= traded
    own, market = (values[rows.start : rows.stop][traded[rows.start : rows.stop]] for values in (returns, others))
    share = params.hedge * np.clip(own @ market / max(market @ market, 1e-18), 0, 1)
    unit = params.reward_unit or max(float(np.std(own - share * market)), 1e-6) * params.horizon**0.5
    return RewardScale(unit, float(share), (share * others).cumsum(axis=0))
