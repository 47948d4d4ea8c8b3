"""What the minute agent expects a trade to cost, which follows the spread that is estimated for each bar."""

from typing import Self

import numpy as np

from paperdesk import Panel, Terms
from paperdesk.learning.model import ManifestFacts, Rate, Scale
from paperdesk.learning.networks import COST_SAMPLE_BARS, measure_trading_cost


class TradingCost(ManifestFacts):
    """The usual cost of a trade at the end of the training span, and the part that the spread had in it."""

    cost: Rate  # as a share of the value traded
    reward_unit: Scale  # the return that earns a reward of 1
    half_spread: Rate = 0.0
    spread_multiplier: Rate = 0.0  # zero if the model learned under a fixed slippage

    @classmethod
    def measured(cls, panel: Panel, terms: Terms, reward_unit: float) -> Self:
        bars = panel.bars[-COST_SAMPLE_BARS:]
        spreads = bars["half_spread"][(bars["open"] > 0) & (bars["half_spread"] >= 0)]
        is_estimated = terms.estimates_slippage and len(spreads) > 0
        return cls(
            cost=measure_trading_cost(panel, terms),
            reward_unit=reward_unit,
            half_spread=float(spreads.mean()) if is_estimated else 0.0,
            spread_multiplier=float(terms.cost_multiplier) if is_estimated else 0.0,
        )

    @property
    def usual(self) -> float:
        """The usual cost in units of reward."""
        return self.cost / self.reward_unit

    def extra(self, panel: Panel) -> np.ndarray:
        """Return what a trade costs beyond the usual, in units of reward, as bars × symbols."""
        wider = np.nan_to_num(panel.bars["half_spread"] - self.half_spread)
        return np.maximum(self.spread_multiplier * wider, -self.cost) / self.reward_unit
