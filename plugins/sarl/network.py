"""EIIE (Jiang, Xu and Liang, 2017): one small network scores every symbol, and a softmax turns scores into weights.

Every parameter has the seed as its first dimension, so that one batched product serves all seeds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn.functional import pad

from paperdesk.learning.networks import generators_for

from .inputs import PolicyInputs
from .params import SarlParams

_FILTERS, _SPANNING = 3, 10
_WIDEST_MOVE = 12.0  # in usual moves; a listing's first prints can be off by thousands
_FIRST_CASH_SCORE = -2.0  # so that a policy that learns nothing stays near equal weights
_CELLS_AT_ONCE = 1_024


class Eiie(nn.Module):
    def __init__(self, params: SarlParams, signal_width: int, facts: Mapping[str, Any], seeds: Sequence[int]) -> None:
        super().__init__()
        generators, scaled = generators_for(seeds), params.inputs == "scaled"
        self.window, self.unit = params.window, facts["usual_move"] if scaled else 1.0
        self._centre, self._decay = float(scaled), [rate + params.doubt / facts["bars"] for rate in params.decay]

        def drawn(outputs: int, inputs: int) -> nn.Parameter:
            draws = torch.stack([torch.randn(outputs, inputs, generator=generator) for generator in generators])
            return nn.Parameter(draws / inputs**0.5)

        def filled(*shape: int, value: float = 0.0) -> nn.Parameter:
            return nn.Parameter(torch.full((len(seeds), *shape), value))

        self.filters, self.filter_bias = drawn(_FILTERS, 2 * 3), filled(_FILTERS, 1)
        self.spanning, self.spanning_bias = drawn(_SPANNING, _FILTERS * (self.window - 1)), filled(_SPANNING, 1)
        self.for_prices = filled(1, _SPANNING) if scaled else drawn(1, _SPANNING)
        self.for_signal, self.for_previous = filled(signal_width, 1), filled(1, 1)
        self.cash = filled(1, 1, value=_FIRST_CASH_SCORE * scaled)

    def scores(self, tape: PolicyInputs, rows: np.ndarray) -> Tensor:
        """Seeds × bars × symbols, but for the previous weights. Each seed's `rows` are consecutive."""
        (seeds, bars), symbols = rows.shape, tape.ready.shape[1]
        pairs = self.cash.new_empty(seeds, 2, 3, self.window - 1, bars * symbols)
        centre, gain, limit = np.array([self._centre, 1 / self.unit, _WIDEST_MOVE], pairs.numpy().dtype)
        _lay_out(tape.shapes.reshape(-1, 3), rows[:, 0] * symbols, symbols, centre, gain, limit, pairs.numpy())
        # With neighbouring bars side by side, both convolutions are plain products.
        filtered = torch.baddbmm(self.filter_bias, self.filters, pairs.view(seeds, 6, -1)).relu_()
        spanned = torch.baddbmm(self.spanning_bias, self.spanning, filtered.view(seeds, -1, bars * symbols)).relu_()
        signal = torch.from_numpy(tape.signal[rows]).flatten(1, 2).to(pairs.dtype)
        return ((self.for_prices @ spanned).mT + signal @ self.for_signal).view(seeds, bars, symbols)

    def weights(self, scores: Tensor, previous: Tensor, ready: np.ndarray) -> Tensor:
        """With cash first. `previous` leaves cash out."""
        return shares(torch.addcmul(scores - self.cash, self.for_previous, previous), ready)

    @torch.no_grad()
    def score_span(self, tape: PolicyInputs, rows: range) -> Tensor:
        """In parts that fit the processor's cache. A whole window must lie before the first row."""
        size = max(_CELLS_AT_ONCE // tape.ready.shape[1], 1)
        parts = (np.tile(rows[start : start + size], (len(self.cash), 1)) for start in range(0, len(rows), size))
        return torch.cat([self.scores(tape, part) for part in parts], dim=1)

    def penalty(self) -> Tensor:
        layers = zip((self.filters, self.spanning, self.for_prices), self._decay, strict=True)
        return torch.stack([rate / 2 * layer.square().sum() for layer, rate in layers]).sum()


def shares(leads: Tensor, ready: np.ndarray) -> Tensor:
    """Weights, with cash first, from how far each symbol's score lies above that of cash."""
    return pad(leads.masked_fill(torch.from_numpy(~ready), -torch.inf), (1, 0)).softmax(-1)


@njit(cache=True)
def _lay_out(
    shapes: np.ndarray, firsts: np.ndarray, symbols: int, centre: float, gain: float, limit: float, pairs: np.ndarray
) -> None:
    """Each window's closes, highs and lows over its newest close, as the earlier and the later bar of each pair."""
    seeds, _, _, width, cells = pairs.shape
    for seed in range(seeds):
        recent = np.ascontiguousarray(shapes[firsts[seed] - width * symbols : firsts[seed] + cells].T)
        closes, prices = np.ones(cells, pairs.dtype), np.empty(cells, pairs.dtype)
        for bar in range(width, -1, -1):
            for kind in range(3):
                ratios = recent[kind, bar * symbols :]
                for cell in range(cells):
                    price = closes[cell] * ratios[cell] if kind else closes[cell]
                    prices[cell] = min(max((price - centre) * gain, -limit), limit)
                for side in range(2):
                    if 0 <= bar - side < width:
                        into = pairs[seed, side, kind, bar - side]
                        for cell in range(cells):
                            into[cell] = prices[cell]
            ratios = recent[0, bar * symbols :]
            for cell in range(cells):
                closes[cell] *= ratios[cell]
