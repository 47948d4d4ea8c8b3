"""The trading costs that the policy learns with, and its reward after them. Results come from the broker."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.learning.device import upload

from .features import DELAY, PolicyInputs, rows_of

NO_SLIPPAGE = Terms(slippage=0)
_SLIPPAGE_TERMS = {"cash", "costs", "slippage", "impact", "cost_multiplier"}
_SMALL_TRADE = 1e-6  # of equity, so that its slippage is far from the broker's limit
_REFINEMENTS = 2  # of the set of assets that are sold; each leaves about a cost rate's share of the error


class Costs(NamedTuple):
    """The fees, which are common to all symbols and bars, and the terms that set each one's spread and impact."""

    buying: float  # as a share of the value traded
    selling: float
    least_fee: float = 0.0  # the minimum commission for one fill
    terms: Terms = NO_SLIPPAGE

    @classmethod
    def of(cls, panel: Panel, terms: Terms) -> Self:
        """Return an account's costs, with the mean fees of the panel's last day, as the model will trade after it."""
        buying, selling, min_fee = Broker(panel, terms, recorded=False).fee_rates()
        return cls(float(buying.mean()), float(selling.mean()), min_fee, terms)

    def as_facts(self) -> dict[str, Any]:
        return self._asdict() | {"terms": self.terms.model_dump(mode="json", include=_SLIPPAGE_TERMS)}

    def with_commission(self, commission: float | None) -> Self:
        """Return costs of this commission alone, or with None these costs."""
        return self if commission is None else self._replace(buying=commission, selling=commission, terms=NO_SLIPPAGE)

    def slippage(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """Return bars × symbols of the broker's half spread, and of its impact on a trade of all the opening cash.

        The impact on a smaller trade is less by the square root of its size.
        """
        broker = Broker(panel, self.terms, recorded=False)
        spread, with_impact = (broker.slippage(share * broker.initial_cash) for share in (1e-100, _SMALL_TRADE))
        return spread, np.maximum(with_impact - spread, 0) / _SMALL_TRADE**0.5


class Rewards:
    """Computes the log return of portfolio weights after costs, in a form that has a gradient."""

    def __init__(self, inputs: PolicyInputs[np.ndarray], costs: Costs, device: torch.device) -> None:
        def with_cash(values: np.ndarray, cash: float) -> Tensor:
            return upload(np.insert(values.astype(np.float32), 0, cash, axis=-1), device)

        # Each table is shifted, so that its row is that of the decision. An order fills in the next bar.
        spread = inputs.spread[1:].astype(float)
        self._relatives_before = with_cash(inputs.relatives[DELAY - 1 :], 1)
        self._relatives_after = self._relatives_before[1:]
        self._selling = with_cash(costs.selling + spread, 0)
        self._buying = with_cash(1 - 1 / (1 - costs.buying - spread), 0)
        self._impact = with_cash(inputs.impact[1:], 0) if inputs.impact.any() else None

    def __call__(self, rows: Tensor, previous: Tensor, weights: Tensor) -> Tensor:
        """Return the reward for choosing `weights`, cash first, at each row when `previous` was chosen before."""
        drifted = previous * rows_of(self._relatives_before, rows)
        held = drifted / drifted.sum(-1, keepdim=True)
        remainder = remainder_factor(held, weights, rows_of(self._buying, rows), rows_of(self._selling, rows))
        if self._impact is not None:
            remainder = remainder - (rows_of(self._impact, rows) * _size_and_root(weights - held)).sum(-1)
            remainder = remainder.clamp(min=1e-3)  # the square-root law has no limit of its own
        return (remainder * (weights * rows_of(self._relatives_after, rows)).sum(-1)).log()


def _size_and_root(trades: Tensor) -> Tensor:
    """Return each trade's size times its square root, which is faster than a power of 1.5."""
    sizes = trades.abs()
    return sizes * (sizes + 1e-12).sqrt()


def remainder_factor(held: Tensor, wanted: Tensor, buying: Tensor, selling: Tensor) -> Tensor:
    """Return the share of equity left after rebalancing from the `held` weights to the `wanted`, cash first.

    This is the transaction remainder factor of Jiang et al. Its equation is linear once it is known which assets are
    sold. `selling` holds each asset's cost rate c, and `buying` holds 1 − 1 / (1 − c).
    """
    both = torch.stack([held.detach(), wanted.detach()]).double()
    before, after = both.unbind()
    rates = torch.where(before > after, selling, buying)
    for _ in range(_REFINEMENTS):
        left_before, left_after = (1 - (rates * both).sum(-1, keepdim=True)).unbind()
        rates = torch.where(before > left_before / left_after * after, selling, buying)
    return (1 - (rates * held).sum(-1)) / (1 - (rates * wanted).sum(-1))
