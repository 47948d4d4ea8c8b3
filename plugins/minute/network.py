"""The minute agent's actions, and the Q-network that values them."""

from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor, nn

from paperdesk.learning.networks import LSTM, MLP, Dropout, HoldingHead, QNetwork, generators_for

from .params import MinuteParams

_SIDES = (-1, 0, 1)


class Action(IntEnum):
    """Go fully long, go fully short, or hold, which goes flat or keeps the position as the parameter `hold` says."""

    BUY = 0
    SELL = 1
    HOLD = 2


class MinuteNetwork(nn.Module):
    """A Q-network in which an LSTM encodes a window of bars, and dense layers combine that with the position held."""

    sides: Tensor

    def __init__(self, params: MinuteParams, inputs: int, cost: float, seeds: Sequence[int]) -> None:
        super().__init__()
        generators = generators_for(seeds)
        self.seeds = len(seeds)
        self.lstm = LSTM(inputs, params.cells, params.window, generators)
        encoded = params.cells + inputs if params.head == "holding" else params.cells
        self.encoding_dropout = Dropout(params.dropout, encoded)
        self.dense_dropout = Dropout(params.dropout, params.hidden, layer=1)
        self.register_buffer("sides", torch.tensor(_SIDES), persistent=False)
        if params.head == "holding":
            self.dense = MLP([encoded, params.hidden], generators)
            self.head = HoldingHead(params.hidden, cost, generators, shorts=True)
        else:
            self.dense = MLP([encoded + len(_SIDES) + 1, params.hidden], generators)
            self.head = QNetwork(nn.Identity(), params.hidden, len(Action), params.dueling, generators)

    def forward(self, windows: Tensor, side: Tensor, cash: Tensor, targets: Tensor, extra_cost: Tensor) -> Tensor:
        return self.q_values(self.encode(windows), side, cash, targets, extra_cost)

    def encode(self, windows: Tensor) -> Tensor:
        """Return the LSTM's output, joined for a HoldingHead by the newest bar's inputs, which show a drift sooner."""
        encoding = self.lstm.forward(windows)
        return torch.cat([encoding, windows[:, :, -1]], dim=-1) if isinstance(self.head, HoldingHead) else encoding

    def q_values(self, encoding: Tensor, side: Tensor, cash: Tensor, targets: Tensor, extra_cost: Tensor) -> Tensor:
        """Return Q-values, given a window's encoding, the side held, cash over equity, and each action's new side.

        `extra_cost` is what a trade costs on this bar beyond the usual, in units of reward. A plain head ignores it.
        """
        encoding = self.encoding_dropout.forward(encoding)
        if isinstance(self.head, HoldingHead):
            values = self.head.forward(self.dense_dropout.forward(self.dense.forward(encoding)), side, targets)
            return values.addcmul((targets - side).abs(), extra_cost, value=-1)
        joined = torch.cat([encoding, side == self.sides, cash], dim=-1)
        return self.head.forward(self.dense_dropout.forward(self.dense.forward(joined)))
