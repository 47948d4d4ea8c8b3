"""The sarl agent's policy network. Every parameter has the seed as its first dimension, to run all seeds at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn.functional import pad

from paperdesk.learning.networks import generators_for

from .features import PolicyInputs
from .params import SarlParams

_FILTERS, _SPANNING = 3, 10  # channels of the convolution over 2 bars, and of the one that spans the window
_MAX_MOVE = 12.0  # in volatilities; a listing's first prints can be off by thousands
_INITIAL_CASH_SCORE = -2.0  # so that a policy that learns nothing stays near equal weights
_CELLS_AT_ONCE = 1_024  # bars × symbols, so that a chunk fits the processor's cache


class Eiie(nn.Module):
    """The EIIE of Jiang, Xu and Liang (2017): one small CNN scores every symbol, and a softmax gives the weights."""

    def __init__(self, params: SarlParams, signal_width: int, facts: Mapping[str, Any], seeds: Sequence[int]) -> None:
        super().__init__()
        generators = generators_for(seeds)
        scaled = params.inputs == "scaled"
        self.window = params.window
        self._centre, self.scale = (1.0, facts["usual_move"]) if scaled else (0.0, 1.0)
        self._decay = [rate + params.doubt / facts["bars"] for rate in params.decay]

        def normal(outputs: int, inputs: int) -> nn.Parameter:
            draws = torch.stack([torch.randn(outputs, inputs, generator=generator) for generator in generators])
            return nn.Parameter(draws / inputs**0.5)

        def constant(*shape: int, value: float = 0.0) -> nn.Parameter:
            return nn.Parameter(torch.full((len(seeds), *shape), value))

        self.filters, self.filter_bias = normal(_FILTERS, 2 * 3), constant(_FILTERS, 1)
        self.spanning, self.spanning_bias = normal(_SPANNING, _FILTERS * (self.window - 1)), constant(_SPANNING, 1)
        self.for_prices = constant(1, _SPANNING) if scaled else normal(1, _SPANNING)
        self.for_signal, self.for_previous = constant(signal_width, 1), constant(1, 1)
        self.cash = constant(1, 1, value=_INITIAL_CASH_SCORE if scaled else 0.0)

    def scores(self, inputs: PolicyInputs, rows: np.ndarray) -> Tensor:
        """Return the symbols' scores from prices and signal, as seeds × bars × symbols, for each seed's run of rows."""
        (seeds, bars), symbols = rows.shape, inputs.ready.shape[1]
        pairs = self.cash.new_empty(seeds, 2, 3, self.window - 1, bars * symbols)
        centre, gain, limit = np.array([self._centre, 1 / self.scale, _MAX_MOVE], pairs.numpy().dtype)
        _unfold_windows(inputs.ratios.reshape(-1, 3), rows[:, 0] * symbols, symbols, centre, gain, limit, pairs.numpy())
        # With neighbouring bars side by side, both convolutions are plain products.
        filtered = torch.baddbmm(self.filter_bias, self.filters, pairs.view(seeds, 6, -1)).relu_()
        spanned = torch.baddbmm(self.spanning_bias, self.spanning, filtered.view(seeds, -1, bars * symbols)).relu_()
        signal = torch.from_numpy(inputs.signal[rows]).flatten(1, 2).to(pairs.dtype)
        return ((self.for_prices @ spanned).mT + signal @ self.for_signal).view(seeds, bars, symbols)

    def weights(self, scores: Tensor, previous: Tensor, ready: np.ndarray) -> Tensor:
        """Return portfolio weights, cash first, from the symbols' scores and their previous weights (without cash)."""
        return softmax_with_cash(torch.addcmul(scores - self.cash, self.for_previous, previous), ready)

    @torch.no_grad()
    def score_span(self, inputs: PolicyInputs, rows: range) -> Tensor:
        """Return every seed's scores for the same rows, in chunks. A whole window must lie before the first row."""
        size = max(_CELLS_AT_ONCE // inputs.ready.shape[1], 1)
        parts = (np.tile(rows[start : start + size], (len(self.cash), 1)) for start in range(0, len(rows), size))
        return torch.cat([self.scores(inputs, part) for part in parts], dim=1)

    def l2_penalty(self) -> Tensor:
        layers = zip((self.filters, self.spanning, self.for_prices), self._decay, strict=True)
        return torch.stack([rate / 2 * layer.square().sum() for layer, rate in layers]).sum()


def softmax_with_cash(logits: Tensor, ready: np.ndarray) -> Tensor:
    """Return portfolio weights, cash first, from logits relative to cash. A symbol that is not `ready` gets zero."""
    return pad(logits.masked_fill(torch.from_numpy(~ready), -torch.inf), (1, 0)).softmax(-1)


@njit(cache=True)
def _unfold_windows(
    inputs: np.ndarray, firsts: np.ndarray, symbols: int, centre: float, gain: float, limit: float, pairs: np.ndarray
) -> None:
    """Fill `pairs` with each window's closes, highs and lows over its newest close, as pairs of neighbouring bars.

    This is im2col for a kernel of 2 bars. `pairs` is seeds × earlier or later bar × price × position × cells.
    """
    seeds, _, _, width, cells = pairs.shape
    for seed in range(seeds):
        recent = np.ascontiguousarray(inputs[firsts[seed] - width * symbols : firsts[seed] + cells].T)
        closes, prices = np.ones(cells, pairs.dtype), np.empty(cells, pairs.dtype)
        for bar in range(width, -1, -1):
            for field in range(3):
                ratios = recent[field, bar * symbols :]
                for cell in range(cells):
                    price = closes[cell] * ratios[cell] if field else closes[cell]
                    prices[cell] = min(max((price - centre) * gain, -limit), limit)
                for side in range(2):
                    if 0 <= bar - side < width:
                        into = pairs[seed, side, field, bar - side]
                        for cell in range(cells):
                            into[cell] = prices[cell]
            ratios = recent[0, bar * symbols :]
            for cell in range(cells):
                closes[cell] *= ratios[cell]
