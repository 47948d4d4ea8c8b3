"""Early stopping on a validation score, for several seeds at once."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

STOPPED_EARLY = "no seed improved on validation any more"


class EarlyStopping:
    """Keeps each seed's best weights. After `patience` rounds without a better score, that seed's are final.

    `weights` are the tensors that training changes in place. Each has the seed as its first dimension.
    """

    def __init__(self, weights: Mapping[str, "Tensor"], patience: int) -> None:
        self._weights = weights
        self._patience = patience
        self.best_weights = {name: tensor.numpy(force=True).copy() for name, tensor in weights.items()}
        seeds = len(next(iter(weights.values())))
        self.best_scores = np.full(seeds, -np.inf)
        self.rounds_since_best = np.zeros(seeds, np.int64)

    @property
    def active(self) -> np.ndarray:
        """Whether each seed still has patience left."""
        return self.rounds_since_best < self._patience

    def record(self, scores: np.ndarray | None) -> None:
        """Keep the current weights of each active seed whose score is its highest yet, or of all without `scores`."""
        improved = np.ones(len(self.best_scores), bool)
        if scores is not None:
            improved = (scores > self.best_scores) & self.active
            self.best_scores[improved] = scores[improved]
        for name, tensor in self._weights.items():
            self.best_weights[name][improved] = tensor.numpy(force=True)[improved]
        self.rounds_since_best = np.where(improved, 0, self.rounds_since_best + 1)

    def load_best_weights(self) -> None:
        """Copy each seed's best weights back into the network."""
        for name, tensor in self._weights.items():
            tensor.copy_(tensor.new_tensor(self.best_weights[name]))
