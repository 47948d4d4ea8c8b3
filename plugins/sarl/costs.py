"""The broker's costs in a form that has a gradient. Only learning uses it: every result comes from the broker."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numba import njit
from torch import Tensor

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.market.times import day_date


class Costs(NamedTuple):
    buying: float  # as a share of the value traded
    selling: float
    least_fee: float = 0.0  # for one fill

    @classmethod
    def of(cls, panel: Panel, terms: Terms) -> Self:
        """As on the panel's last day, since the model will trade after it."""
        today = str(day_date(panel.clock["day"][-1]))
        tables = terms.dated_rates(panel.market)

        def rate(name: str) -> float:
            table = tables.get(name, {})
            return table.get(max((since for since in table if since <= today), default=""), 0.0)

        slippage = float(Broker(panel, terms, recorded=False).accounts["slip"][0])
        either = slippage + rate("commission") + rate("transfer") + rate("taker")
        selling = either + rate("stamp_sell") + rate("sec_per_million") / 1e6
        return cls(either + rate("stamp_buy"), selling, rate("min_commission"))

    def kept(self, held: Tensor, wanted: Tensor) -> Tensor:
        """The share of equity left after going from one set of weights to another, with cash first in each.

        Jiang et al.'s fixed point is linear once it is known what is sold, so this is exact, and so is its slope.
        """
        both = self.buying + self.selling - self.buying * self.selling
        before, after = (weights.detach().flatten(0, -2).numpy() for weights in (held, wanted))
        rates = torch.from_numpy(_rates(before, after, self.buying, both)).view_as(held)
        return (1 - (rates * held).sum(-1)) / (1 - (rates * wanted).sum(-1))


@njit(cache=True)
def _rates(held: np.ndarray, wanted: np.ndarray, buying: float, both: float) -> np.ndarray:
    """`buying` for cash, `both` for what is sold, and zero for the rest."""
    rates = np.zeros_like(held)
    for row in range(len(held)):
        kept, before = 1 - both, 0.0
        while abs(kept - before) > 1e-10:
            sold = 0.0
            for asset in range(1, held.shape[1]):
                excess = held[row, asset] - kept * wanted[row, asset]
                rates[row, asset], sold = both * (excess > 0), sold + max(excess, 0.0)
            before, kept = kept, (1 - buying * held[row, 0] - both * sold) / (1 - buying * wanted[row, 0])
        rates[row, 0] = buying
    return rates
