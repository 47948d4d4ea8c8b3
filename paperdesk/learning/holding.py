"""Q-values for an account that cannot move the market: what a position is worth, less the cost of getting there.

Each action of a plain head has to learn its cost and its worth from noisy rewards of its own, and their errors
make it trade. Here all share one estimate of the worth, and the cost is known.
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

_TRIAL_BARS, _TRIAL_SYMBOLS = 200, 64


class HoldingHead(nn.Module):
    def __init__(self, width: int, cost: float, generators: Sequence[torch.Generator], shorts: bool = False) -> None:
        """`cost` is that of trading the whole position, in units of reward."""
        super().__init__()
        self.worth, self.cost, self.shorts = StackedLinear(width, 2 + shorts, generators), cost, shorts
        for parameter in self.worth.parameters():
            parameter.data.zero_()  # it starts with no opinion, and so does not trade

    def forward(self, features: Tensor, held: Tensor, targets: Tensor) -> Tensor:
        """`held` is the position now, and `targets` what each action makes it, as shares of the largest."""
        flat, long, *exposed = self.worth.forward(features).split(1, dim=-1)
        values = torch.addcmul(flat, long, targets).sub((targets - held).abs(), alpha=self.cost)
        return values.addcmul(exposed[0], targets.abs()) if self.shorts else values


def measure_trading_cost(panel: Panel, terms: Terms) -> float:
    """What the broker takes of a trade's value, found by trading in and out over the panel's last bars."""
    panel = panel[-_TRIAL_BARS:]
    columns = np.flatnonzero(np.isfinite(panel.bars["open"]).any(axis=0))[:_TRIAL_SYMBOLS, None]
    broker, traded = Broker(panel, terms, columns, recorded=False), 0.0
    accounts, positions = broker.accounts, broker.positions
    for _ in range(len(panel)):
        broker.place_many(RequestKind.WEIGHT, positions["quantity"] == 0)
        turnover, equity = accounts["turnover"].copy(), accounts["equity"].copy()
        broker.advance()
        traded += (accounts["turnover"] - turnover) @ equity
    if len(columns) and not traded:
        raise InputError(f"cash = {broker.initial_cash:,g} is too little to buy any of these symbols. Give more.")
    return float((accounts["fees"] + accounts["slippage"]).sum() / traded) if traded else 0.0
