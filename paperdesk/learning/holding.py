"""A Q-network head that knows the cost of trading, for an account that is too small to move the market.

A plain head learns each action's cost and worth from noisy rewards of its own, and their errors make it trade.
Here all actions share one estimate of a position's worth, and the cost is known.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..broker.broker import Broker
from ..broker.enums import RequestKind
from ..broker.terms import Terms
from ..errors import InputError
from ..market.panel import Panel
from .networks import StackedLinear

_SAMPLE_BARS, _SAMPLE_SYMBOLS = 200, 64


class HoldingHead(nn.Module):
    """A Q-network head that values each action as the learned worth of its position, less the known trading cost."""

    def __init__(self, width: int, cost: float, generators: Sequence[torch.Generator], shorts: bool = False) -> None:
        """Build the head on `width` features. `cost` is the cost of trading a full position, in units of reward."""
        super().__init__()
        self.worth = StackedLinear(width, 3 if shorts else 2, generators)
        self.cost, self.shorts = cost, shorts
        for parameter in self.worth.parameters():
            parameter.data.zero_()  # all positions start equally good, so an untrained head does not trade

    def forward(self, features: Tensor, held: Tensor, targets: Tensor) -> Tensor:
        """Return Q-values. `held` is the position now and `targets` that after each action, as shares of a full one."""
        flat_value, long_value, *exposure_value = self.worth.forward(features).split(1, dim=-1)
        values = torch.addcmul(flat_value, long_value, targets).sub((targets - held).abs(), alpha=self.cost)
        return values.addcmul(exposure_value[0], targets.abs()) if self.shorts else values


def measure_trading_cost(panel: Panel, terms: Terms) -> float:
    """Return fees and slippage as a share of the value traded, measured by buying and selling over the last bars."""
    panel = panel[-_SAMPLE_BARS:]
    columns = np.flatnonzero(np.isfinite(panel.bars["open"]).any(axis=0))[:_SAMPLE_SYMBOLS, None]
    broker = Broker(panel, terms, columns, recorded=False)
    traded = 0.0
    accounts, positions = broker.accounts, broker.positions
    for _ in range(len(panel)):
        broker.place_many(RequestKind.WEIGHT, positions["quantity"] == 0)
        turnover, equity = accounts["turnover"].copy(), accounts["equity"].copy()
        broker.advance()
        traded += (accounts["turnover"] - turnover) @ equity
    if len(columns) and not traded:
        raise InputError(f"cash = {broker.initial_cash:,g} is too little to buy any of these symbols. Give more.")
    return float((accounts["fees"] + accounts["slippage"]).sum() / traded) if traded else 0.0
