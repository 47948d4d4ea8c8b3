"""How a training stands: its curves, and each seed's best weights."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

CURVE_NAMES = ("reward", "max_q", "loss", "return")


class EarlyStopping:
    """A seed that has run out of patience keeps its best weights for good."""

    def __init__(self, weights: np.ndarray) -> None:
        self.best_weights = weights.copy()
        self.best_scores = np.full(len(weights), -np.inf)
        self.stale = np.zeros(len(weights), np.int64)
        self.curves: list[np.ndarray] = []  # for each round, steps × seeds × CURVE_NAMES
        self.turns = np.zeros(1, np.int64)  # the rounds with which each choice of settings began

    def record(self, curves: np.ndarray, weights: np.ndarray, scores: np.ndarray | None, patience: int) -> None:
        self.curves.append(curves)
        better = np.ones(len(self.stale), bool)
        if scores is not None:
            better = (scores > self.best_scores) & (self.stale < patience)
            self.best_scores[better] = scores[better]
        self.best_weights[better] = weights[better]
        self.stale = np.where(better, 0, self.stale + 1)

    def turn(self) -> None:
        """New settings begin. They may change what a score means, so the old scores no longer count."""
        self.turns = np.append(self.turns, len(self.curves))
        self.best_scores[:], self.stale[:] = -np.inf, 0

    def snapshot(self) -> dict[str, np.ndarray]:
        return vars(self) | {"curves": np.stack(self.curves)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """A checkpoint of release 0.1 has no turns and no curve of returns."""
        missing = len(CURVE_NAMES) - arrays["curves"].shape[-1]
        curves = np.pad(arrays["curves"], [(0, 0)] * 3 + [(0, missing)], constant_values=np.nan)
        vars(self).update({name: arrays[name].copy() for name in vars(self) if name in arrays}, curves=list(curves))

    def table(self, seeds: Sequence[int]) -> pd.DataFrame:
        curves = np.concatenate(self.curves)
        index = pd.MultiIndex.from_product([range(1, len(curves) + 1), seeds], names=["step", "seed"])
        return pd.DataFrame(curves.reshape(len(index), -1), index, list(CURVE_NAMES))
