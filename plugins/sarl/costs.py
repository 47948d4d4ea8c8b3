"""The broker's costs in a form that has a gradient. Only learning uses it: every result comes from the broker."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numba import njit
from torch import Tensor

from paperdesk.broker.broker import Broker


class Costs(NamedTuple):
    """The costs that all symbols and bars share."""

    buying: float  # as a share of the value traded
    selling: float
    least_fee: float = 0.0  # for one fill

    @classmethod
    def fees_of(cls, broker: Broker) -> Self:
        """Return the symbols' mean fees on the panel's last day, since the model will trade after it."""
        buying, selling, least_fee = broker.fee_rates()
        return cls(float(buying.mean()), float(selling.mean()), least_fee)

    def plus(self, slippage: float) -> Self:
        return self._replace(buying=self.buying + slippage, selling=self.selling + slippage)

    def kept(self, held: Tensor, wanted: Tensor, slippage: np.ndarray | float = 0.0) -> Tensor:
        """Return the share of equity left after going from one set of weights to another, with cash first in each.

        `slippage` is each symbol's further cost. Jiang et al.'s fixed point is linear once it is known what is sold,
        so this is exact, and so is its slope.
        """
        before, after = (weights.detach().flatten(0, -2).numpy() for weights in (held, wanted))
        further = np.empty(held[..., 1:].shape)
        further[:] = slippage
        rates = _rates(before, after, further.reshape(len(before), -1), self.buying, self.selling)
        rates = torch.from_numpy(rates).view_as(held)
        return (1 - (rates * held).sum(-1)) / (1 - (rates * wanted).sum(-1))


@njit(cache=True)
def _rates(held: np.ndarray, wanted: np.ndarray, slippage: np.ndarray, buying: float, selling: float) -> np.ndarray:
    """Return how much less than its value a unit of each asset is in cash: less if it is sold, and more if bought."""
    rates = np.zeros_like(held)
    for row in range(len(held)):
        kept, before = 1.0, 0.0
        while abs(kept - before) > 1e-10:
            lost_on_held = lost_on_wanted = 0.0
            for asset in range(1, held.shape[1]):
                further = slippage[row, asset - 1]
                is_sold = held[row, asset] > kept * wanted[row, asset]
                rate = selling + further if is_sold else 1 - 1 / (1 - buying - further)
                rates[row, asset] = rate
                lost_on_held += rate * held[row, asset]
                lost_on_wanted += rate * wanted[row, asset]
            # The share only falls toward its fixed point, and the minimum keeps rounding from cycling.
            before, kept = kept, min(kept, (1 - lost_on_held) / (1 - lost_on_wanted))
    return rates
