"""The classic online portfolio selection agents, which are fully invested and rebalance on every bar."""

from itertools import repeat
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from paperdesk import AccountView, Agent, Decision, MarketView, Panel, Range, Wait, Weights
from paperdesk.compiling import cached_njit
from paperdesk.market.rolling import rolling_mean


class ConstantRebalanced(Agent):
    """The constant rebalanced portfolio (Cover, 1991), which returns to equal weights on every bar."""

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        return Weights.equal(market.universe, "back to equal weights")


class _Reverting(Agent):
    """An agent that moves its weights just far enough for their weighted `forecast` to reach a threshold."""

    direction: float  # 1 for a forecast of the next move, and -1 for a past move that will be reversed
    damping = 0.0

    class Params(Agent.Params):
        window: int = Field(5, ge=2, le=10_000)  # bars in the moving average

        ranges: ClassVar[Any] = {"window": Range(2, 60, log=True)}

    def forecast(self, closes: np.ndarray) -> np.ndarray:
        """Return bars × symbols of a close over the one before: expected next if `direction` is 1, or else past."""
        raise NotImplementedError

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        # Rounded, so that equal forecasts tie whatever the adjustment's last bits.
        return {"forecast": np.where(panel.bars["member"], self.forecast(panel.adjusted()).round(12), np.nan)}

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        symbols, last = market.symbols, self.state.get("weights", {})
        weights = np.fromiter(map(last.get, symbols, repeat(0.0)), float, len(symbols))
        _update(weights, market.feature("forecast"), self.params.threshold, self.direction, self.damping)
        chosen = {symbols[column]: weights.item(column) for column in weights.nonzero()[0].tolist()}
        if not chosen:
            return Wait(f"it needs {self.history} bars of history")
        self.state["weights"] = chosen
        return Weights(chosen, "lean toward what has fallen")


class Olmar(_Reverting):
    """The OLMAR agent (Li and Hoi, 2012), which bets that each price will return to its moving average."""

    direction = 1.0

    class Params(_Reverting.Params):
        threshold: float = Field(10, ge=1, le=1_000_000)  # the forecast growth of the portfolio, as a ratio, to reach

    @property
    def history(self) -> int:
        return self.params.window

    def forecast(self, closes: np.ndarray) -> np.ndarray:
        return rolling_mean(closes, self.params.window) / closes


class Wmamr(_Reverting):
    """The WMAMR agent (Gao and Zhang, 2013), which bets that each symbol's mean recent move will be reversed."""

    direction = -1.0
    damping = 0.001

    class Params(_Reverting.Params):
        threshold: float = Field(0.5, ge=0)  # the recent growth of the portfolio, as a ratio, to stay under

    @property
    def history(self) -> int:
        return self.params.window + 1

    def forecast(self, closes: np.ndarray) -> np.ndarray:
        return rolling_mean(closes / np.vstack([closes[:1] * np.nan, closes[:-1]]), self.params.window)


@cached_njit()
def _update(weights: np.ndarray, forecast: np.ndarray, threshold: float, direction: float, damping: float) -> None:
    """Move `weights` in place so that weights · `forecast` rises (`direction` 1) or falls (-1) toward `threshold`."""
    known = np.isfinite(forecast)
    weights[~known] = 0
    if known.any():
        last = _onto_simplex(weights[known])
        growth = forecast[known]
        excess = growth - growth.mean()
        shortfall = max(direction * (threshold - (last * growth).sum()), 0.0)
        spread = (excess * excess).sum() + damping
        step = direction * shortfall / spread if spread > 1e-24 else 0.0
        weights[known] = _onto_simplex(last + step * excess)


@cached_njit()
def _onto_simplex(point: np.ndarray) -> np.ndarray:
    """Return the weights nearest to `point` that are non-negative and sum to 1 (Duchi et al., 2008)."""
    point = point - point.max()  # a long step would otherwise drown the 1 in rounding
    levels = (np.sort(point)[::-1].cumsum() - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - levels.max(), 0.0)
