"""The minute agent's network: an LSTM reads the window, and the position joins after it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from paperdesk.learning.holding import HoldingHead
from paperdesk.learning.networks import LSTM, MLP, Dropout, QNetwork, generators_for

from .params import MinuteParams
from .rules import Action

_SIDES = (-1, 0, 1)


class MinuteNetwork(nn.Module):
    def __init__(self, params: MinuteParams, inputs: int, cost: float, seeds: Sequence[int]) -> None:
        super().__init__()
        generators, self.seeds = generators_for(seeds), len(seeds)
        self.lstm, self.dropout = LSTM(inputs, params.cells, generators), Dropout(params.dropout)
        if params.head == "holding":
            self.dense = MLP([params.cells + inputs, params.hidden], generators)
            self.head = HoldingHead(params.hidden, cost, generators, shorts=True)
        else:
            self.dense = MLP([params.cells + len(_SIDES) + 1, params.hidden], generators)
            self.head = QNetwork(nn.Identity(), params.hidden, len(Action), params.dueling, generators)

    def forward(self, windows: Tensor, side: Tensor, cash: Tensor, targets: Tensor) -> Tensor:
        return self.values(self.read(windows), side, cash, targets)

    def read(self, windows: Tensor) -> Tensor:
        """The holding head also gets the newest bar itself, from which a faint drift is learned far sooner."""
        memory = self.lstm.forward(windows)
        return torch.cat([memory, windows[:, :, -1]], dim=-1) if isinstance(self.head, HoldingHead) else memory

    def values(self, memory: Tensor, side: Tensor, cash: Tensor, targets: Tensor) -> Tensor:
        """From the LSTM's output, the side held, cash over equity, and the side after each action."""
        memory = self.dropout.forward(memory)
        if isinstance(self.head, HoldingHead):
            return self.head.forward(self.dropout.forward(self.dense.forward(memory)), side, targets)
        joined = torch.cat([memory, side == side.new_tensor(_SIDES), cash], dim=-1)
        return self.head.forward(self.dropout.forward(self.dense.forward(joined)))
