"""The best formulas so far, and the weights that combine them.

The weights maximise 2 w·IC − w·(C + ridge + steadiness × Σ)·w − sparsity × |w|, where C is the formulas' mutual IC
and Σ the covariance of their ICs. A newcomer adds one row to each, so no member is ever computed again.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from paperdesk.formulas.language import Formula

from .params import FactorsParams
from .sample import FactorStats

_MAX_ALIKE = 0.99
_MIN_VARIANCE = 0.25  # a formula with less is missing, or the same, for most stocks


class Pool:
    """Arrays have a place for each member, and one more for the newcomer that is being weighed."""

    def __init__(self, params: FactorsParams, members: Sequence[Formula], evidence: FactorStats) -> None:
        self.formulas, self._params, size = list(members), params, params.pool + 1
        self._values, self._ics, self._swings = (_padded(array, size) for array in vars(evidence).values())
        self.mutual = np.zeros((size, size))
        self.mutual[: len(self), : len(self)] = evidence.values @ evidence.values.T
        self._comoving = self._swings @ self._swings.T

    def __len__(self) -> int:
        return len(self.formulas)

    @property
    def ics(self) -> np.ndarray:
        return self._ics[: len(self)]

    @property
    def weights(self) -> np.ndarray:
        """Scaled so that the scores have a variance of 1."""
        weights = self._solve(len(self))[0]
        return weights / (np.sqrt(weights @ self.mutual[: len(self), : len(self)] @ weights) or 1)

    @property
    def ic(self) -> float:
        return float(self.weights @ self.ics)

    def offer(self, formulas: Sequence[Formula], evidence: FactorStats) -> np.ndarray:
        """Weigh each in turn, and return its reward: NaN if it is flat, or a member's double."""
        values, rewards = evidence.values, np.full(len(formulas), np.nan)
        overlaps = np.zeros((len(formulas), self._params.pool))
        overlaps[:, : len(self)] = values @ self._values[: len(self)].T
        for index, formula in enumerate(formulas):
            new, variance = len(self), float(values[index] @ values[index])
            overlap, variances = overlaps[index, :new], self.mutual.diagonal()[:new]
            if variance < _MIN_VARIANCE or (overlap**2 > _MAX_ALIKE**2 * variance * variances).any():
                continue
            self._ics[new], self._swings[new] = evidence.ics[index], evidence.swings[index]
            _set_cross(self.mutual, new, np.append(overlap, variance))
            _set_cross(self._comoving, new, self._swings[: new + 1] @ self._swings[new])
            weights, uses = self._solve(new + 1)
            place = new if new < self._params.pool else self._weakest(weights, uses)
            if place < self._params.pool:
                self._seat(place, formula, values[index])
                overlaps[index + 1 :, place] = values[index + 1 :] @ values[index]
            # With more formulas than the sample can tell apart, rounding may leave either of these below zero.
            gain = np.sqrt(max(uses[new] / (weights @ self._ics[: new + 1] or 1), 0.0))
            rewards[index] = gain if self._params.reward == "gain" else self.ic
        return rewards

    def _solve(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The first `count` formulas' weights, and how much of the objective would be lost without each."""
        params, ics = self._params, self._ics[:count]
        system = (self.mutual + params.steadiness * self._comoving)[:count, :count] + params.ridge * np.eye(count)
        inverse = np.linalg.inv(system)
        weights = _lasso(system, ics, params.sparsity / 2) if params.sparsity else inverse @ ics
        return weights, weights**2 / inverse.diagonal()

    def _weakest(self, weights: np.ndarray, uses: np.ndarray) -> int:
        """Of equals, the newcomer."""
        merits = uses if self._params.evict == "least useful" else abs(weights)
        return len(merits) - 1 - int(merits[::-1].argmin())

    def _seat(self, place: int, formula: Formula, values: np.ndarray) -> None:
        new = len(self)
        self.formulas[place : place + 1], self._values[place] = [formula], values
        for array in (self._ics, self._swings, self.mutual, self.mutual.T, self._comoving, self._comoving.T):
            array[place] = array[new]

    def snapshot(self) -> dict[str, np.ndarray]:
        """Products round differently in one batch than in many, so a resumed pool takes these as they were."""
        return {"ics": self._ics, "swings": self._swings, "mutual": self.mutual, "comoving": self._comoving}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in self.snapshot().items():
            array[:] = arrays[name]


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _set_cross(matrix: np.ndarray, last: int, values: np.ndarray) -> None:
    matrix[last, : last + 1] = matrix[: last + 1, last] = values


@njit(cache=True)
def _lasso(system: np.ndarray, ics: np.ndarray, threshold: float) -> np.ndarray:
    """Coordinate descent to the minimum that AlphaGen approaches with Adam."""
    weights, unexplained = np.zeros(len(ics)), ics.copy()
    for _ in range(10_000):
        moved = 0.0
        for i in range(len(ics)):
            pull = unexplained[i] + system[i, i] * weights[i]
            step = np.sign(pull) * max(abs(pull) - threshold, 0.0) / system[i, i] - weights[i]
            weights[i], moved = weights[i] + step, max(moved, abs(step))
            for j in range(len(ics)):
                unexplained[j] -= step * system[i, j]
        if moved < 1e-9:
            break
    return weights
