"""The signals that are made from prices alone."""

import numpy as np
import torch
from torch import Tensor, nn

from paperdesk import Panel

from ..inputs import next_moves, ready_in, returns_of
from ..params import SarlParams
from .contract import Classifier, Examples, Signal

_WIDEST_MOVE = 6.0  # in usual moves


class PriceClassifier(Classifier):
    """An LSTM that predicts a symbol's next move from its last returns."""

    batch = 256

    def __init__(self, params: SarlParams, usual_move: float) -> None:
        super().__init__(params, params.hidden)
        self._usual_move = usual_move
        self.lstm = nn.LSTM(1, params.hidden)

    def examples(self, panel: Panel) -> Examples:
        returns = (returns_of(panel) / self._usual_move).clip(-_WIDEST_MOVE, _WIDEST_MOVE)
        rows, columns = np.nonzero(ready_in(panel, self.params.window))
        lags = np.arange(2 - self.params.window, 1)[:, None]
        return Examples(rows, columns, lambda numbers: returns[rows[numbers] + lags, columns[numbers]])

    def forward(self, returns: np.ndarray) -> Tensor:
        return self.lstm(torch.from_numpy(returns[..., None]).to(self.head.weight.dtype))[0][-1]


class SimulatedLabels(Signal):
    """The source's experiment: true labels, thinned and spoiled. They read the future, so the daemon refuses them."""

    def read(self, panel: Panel) -> np.ndarray:
        truth = np.sign(next_moves(panel, self.params.labels))
        kept, right = np.random.default_rng(abs(panel.clock["time"][0])).random((2, *truth.shape))
        labels = np.where(right < self.params.accuracy, truth, -truth)
        return np.where((kept < self.params.density) & (truth != 0), labels, np.nan)[..., None]
