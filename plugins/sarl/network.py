"""The sarl agent's policy network. Every parameter has the seed as its first dimension, to run all seeds at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from paperdesk.learning.networks import generators_for

from .features import PolicyInputs, rows_of
from .params import SarlParams

_FILTERS, _SPANNING = 3, 10  # channels of the convolution over 2 bars, and of the one that spans the window
_MAX_MOVE = 12.0  # in volatilities; a listing's first prints can be off by thousands
INITIAL_CASH_SCORE = -2.0  # near equal weights, with enough cash for its gradient to tell
_CELLS_AT_ONCE = 2_048  # bars × symbols, so that a chunk fits the processor's cache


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
        self.cash = constant(1, 1, value=INITIAL_CASH_SCORE if scaled else 0.0)

    def scores(self, inputs: PolicyInputs[Tensor], rows: Tensor) -> Tensor:
        """Return the symbols' scores from prices and signal, as seeds × bars × symbols.

        `rows` holds a run of consecutive rows for each seed, or one run for all. A whole window must lie before each.
        """
        seeds, bars = len(self.cash), rows.shape[1]
        pairs = self._price_pairs(inputs.ratios, rows).expand(seeds, -1, -1)
        # With neighbouring bars side by side, both convolutions are plain products.
        filtered = torch.baddbmm(self.filter_bias, self.filters, pairs).relu_()
        spanned = torch.baddbmm(self.spanning_bias, self.spanning, filtered.view(seeds, self.spanning.shape[2], -1))
        signal = rows_of(inputs.signal, rows).flatten(1, 2).to(pairs.dtype)
        return ((self.for_prices @ spanned.relu_()).mT + signal @ self.for_signal).view(seeds, bars, -1)

    def _price_pairs(self, ratios: Tensor, rows: Tensor) -> Tensor:
        """Return each window's closes, highs and lows over its newest close, as pairs of neighbouring bars.

        This is im2col for a kernel of 2 bars. The result is runs × (earlier or later bar, price) × (position, cell).
        """
        (runs, bars), symbols, width = rows.shape, ratios.shape[1], self.window - 1
        recent = rows_of(ratios, rows[:, :1] + torch.arange(-width, bars, device=rows.device))
        recent = recent.flatten(1, 2).mT.contiguous().to(self.cash.dtype)
        windows = recent.unfold(2, bars * symbols, symbols)  # runs × price × position × cells
        prices = recent.new_empty(windows.shape)
        closes, previous_ratios = prices[:, 0].unbind(1), windows[:, 0].unbind(1)
        closes[width].fill_(1)
        for position in range(width, 0, -1):  # `cumprod` is slower, and rounds differently on each kind of device
            torch.mul(closes[position], previous_ratios[position], out=closes[position - 1])
        torch.mul(prices[:, :1], windows[:, 1:], out=prices[:, 1:])
        if self._centre:
            prices.sub_(self._centre).mul_(1 / self.scale)
        pairs = prices.unfold(2, width, 1).permute(0, 2, 1, 4, 3)
        return torch.clamp(pairs, -_MAX_MOVE, _MAX_MOVE, out=prices.new_empty(pairs.shape)).view(runs, 6, -1)

    def weights(self, scores: Tensor, previous: Tensor, ready: Tensor) -> Tensor:
        """Return portfolio weights, cash first, from the symbols' scores and their previous weights (without cash)."""
        return softmax_with_cash(torch.addcmul(scores - self.cash, self.for_previous, previous), ready)

    @torch.no_grad()
    def score_span(self, inputs: PolicyInputs[Tensor], rows: range) -> Tensor:
        """Return every seed's scores for the same rows, in chunks. A whole window must lie before the first row."""
        size = max(_CELLS_AT_ONCE // inputs.ready.shape[1], 1)
        parts = torch.arange(rows.start, rows.stop, device=self.cash.device).split(size)
        return torch.cat([self.scores(inputs, part[None]) for part in parts], dim=1)

    def l2_penalty(self) -> Tensor:
        layers = zip((self.filters, self.spanning, self.for_prices), self._decay, strict=True)
        return torch.stack([rate / 2 * layer.square().sum() for layer, rate in layers]).sum()


def work_per_cell(window: int) -> int:
    """Return the multiply-adds that the network takes to score one symbol on one bar."""
    return (window - 1) * _FILTERS * (2 * 3 + _SPANNING)


def softmax_with_cash(logits: Tensor, ready: Tensor) -> Tensor:
    """Return portfolio weights, cash first, from logits relative to cash. A symbol that is not `ready` gets zero."""
    return pad(logits.masked_fill(~ready, -torch.inf), (1, 0)).softmax(-1)
