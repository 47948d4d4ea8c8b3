"""Formula mining: in each round a search proposes formulas, a pool keeps the most useful, and the search learns."""

from collections.abc import Sequence
from math import ceil, isnan

import numpy as np
from numba import njit

from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse
from paperdesk.threads import in_threads

from .features import EvalSample, FactorStats
from .params import FactorsParams
from .search import GeneticSearch, RandomSearch, from_json_array, to_json_array

_MAX_CORRELATION = 0.99
_MIN_VARIANCE = 0.25  # a formula with less is missing, or constant, for most stocks
_UNFINISHED_REWARD = -1.0
_MAX_BATCH_CELLS = 32_000_000  # formulas × days × stocks computed at once, which bounds the memory of a round
_PRODUCT_CELLS = 80_000  # days × stocks in one thread's part of a dot product


class Pool:
    """The best formulas so far, and the weights that combine them into one factor.

    The weights maximise 2 w·IC − w·(C + ridge + steadiness × Σ)·w − sparsity × |w|, where C is the formulas' mutual IC
    and Σ the covariance of their ICs. A candidate fills a spare row of each, so no member is ever computed again.
    """

    def __init__(self, params: FactorsParams, members: Sequence[Formula], stats: FactorStats) -> None:
        self.formulas, self._params = list(members), params
        spare = (0, max(params.pool + 1 - len(members), 0))
        self._ics = np.pad(stats.ics, spare)
        self._values = np.pad(stats.values, (spare, (0, 0), (0, 0)))
        self._short_ics = np.pad(np.ascontiguousarray(stats.short_horizon_ics), (spare, (0, 0)))
        self._mutual_ics = np.pad(_dot_products(stats.values, stats.values), spare)
        self._ic_cov = self._short_ics @ self._short_ics.T

    def __len__(self) -> int:
        return len(self.formulas)

    @property
    def weights(self) -> np.ndarray:
        """The members' weights, scaled so that the combined factor has a variance of 1."""
        weights = self._solve(len(self))[0]
        return weights / (np.sqrt(weights @ self._mutual_ics[: len(self), : len(self)] @ weights) or 1)

    @property
    def ic(self) -> float:
        return float(self.weights @ self._ics[: len(self)])

    def offer(self, formulas: Sequence[Formula], stats: FactorStats) -> np.ndarray:
        """Try each formula for a place in the pool. Return an array of rewards, NaN for a near constant or copy."""
        values = stats.values
        rewards = np.full(len(formulas), np.nan)
        overlaps = np.zeros((len(formulas), self._params.pool))
        overlaps[:, : len(self)] = _dot_products(values, self._values[: len(self)])
        for index, formula in enumerate(formulas):
            new = len(self)
            variance, variances = stats.variances[index], self._mutual_ics.diagonal()[:new]
            overlap = overlaps[index, :new]
            if variance < _MIN_VARIANCE or (overlap**2 > _MAX_CORRELATION**2 * variance * variances).any():
                continue
            self._ics[new], self._short_ics[new] = stats.ics[index], stats.short_horizon_ics[index]
            self._mutual_ics[new, : new + 1] = self._mutual_ics[: new + 1, new] = np.append(overlap, variance)
            covariances = self._short_ics[: new + 1] @ self._short_ics[new]
            self._ic_cov[new, : new + 1] = self._ic_cov[: new + 1, new] = covariances
            weights, contributions = self._solve(new + 1)
            merits = contributions if self._params.evict == "least useful" else abs(weights)
            slot = new if new < self._params.pool else new - int(merits[::-1].argmin())  # a tie evicts the candidate
            if slot < self._params.pool:
                self._insert(slot, formula, values[index])
                overlaps[index + 1 :, slot] = _dot_products(values[index + 1 :], values[index : index + 1])[:, 0]
            # With more formulas than the sample can tell apart, rounding may leave either of these below zero.
            gain = np.sqrt(max(contributions[new] / (weights @ self._ics[: new + 1] or 1), 0.0))
            rewards[index] = gain if self._params.reward == "gain" else self.ic
        return rewards

    def _solve(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first `count` formulas' best weights, and how much of the objective is lost without each one."""
        params, ics = self._params, self._ics[:count]
        penalised = self._mutual_ics + params.steadiness * self._ic_cov
        gram = penalised[:count, :count] + params.ridge * np.eye(count)
        inverse = np.linalg.inv(gram)
        weights = _lasso(gram, ics, params.sparsity / 2) if params.sparsity else inverse @ ics
        return weights, weights**2 / inverse.diagonal()

    def _insert(self, slot: int, formula: Formula, values: np.ndarray) -> None:
        for array in (self._ics, self._short_ics, self._mutual_ics, self._mutual_ics.T, self._ic_cov, self._ic_cov.T):
            array[slot] = array[len(self)]
        self.formulas[slot : slot + 1], self._values[slot] = [formula], values

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the pool's own arrays, to save or to restore into. Computed again, they would round differently."""
        return {"ics": self._ics, "swings": self._short_ics, "mutual": self._mutual_ics, "comoving": self._ic_cov}


def _dot_products(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the dot product of each of `some` formulas' values with each of the `others`'.

    The days are summed in the same parts on any number of threads, so that the last bits are the same too.
    """
    _, days, stocks = some.shape
    size = _PRODUCT_CELLS // stocks + 1

    def of_part(first: int) -> np.ndarray:
        left, right = (each[:, first : first + size].swapaxes(0, 1) for each in (some, others))
        return (left @ right.swapaxes(1, 2)).sum(axis=0, dtype=float)

    return np.sum(in_threads(of_part, range(0, days, size)), axis=0)


@njit(cache=True, nogil=True)
def _lasso(gram: np.ndarray, ics: np.ndarray, threshold: float) -> np.ndarray:
    """Return the w that minimises w·gram·w / 2 - w·ics + threshold × |w|, which AlphaGen approaches with Adam."""
    weights, residuals = np.zeros(len(ics)), ics.copy()
    for _ in range(10_000):
        max_step = 0.0
        for i in range(len(ics)):
            partial = residuals[i] + gram[i, i] * weights[i]
            step = np.sign(partial) * max(abs(partial) - threshold, 0.0) / gram[i, i] - weights[i]
            weights[i] += step
            max_step = max(max_step, abs(step))
            for j in range(len(ics)):
                residuals[j] -= step * gram[i, j]
        if max_step < 1e-9:
            break
    return weights


class Miner:
    """Mines one seed's pool. A round's randomness depends only on the seed and the step, so a run resumes exactly."""

    def __init__(
        self, sample: EvalSample, grammar: Grammar, params: FactorsParams, seed: int, device: str = "cpu"
    ) -> None:
        self._sample, self._grammar, self._params, self._seed = sample, grammar, params, seed
        search_cls = {"random": RandomSearch, "genetic": GeneticSearch}.get(params.search)
        if search_cls is None:
            from .policy import PolicySearch as search_cls  # torch is slow to import

        self.search = search_cls(grammar, params, seed, device)
        self.pool = Pool(params, [], sample.stats([]))
        self.steps = 0
        self.tried: dict[str, float] = {}  # each formula's own IC, or zero if the pool refused it
        self._values = np.empty((_batch_size(sample, params), *sample.is_labelled.shape), np.float32)

    @staticmethod
    def cells(sample: EvalSample, params: FactorsParams) -> int:
        """Return the number of values that a miner holds, which is most of its memory."""
        return (params.pool + 1 + _batch_size(sample, params)) * sample.is_labelled.size

    def play_round(self) -> None:
        params = self._params
        generator = np.random.default_rng([self._seed, self.steps])
        proposals = self.search.propose(generator)
        texts = {formula: str(formula) for formula in proposals if formula and formula.lookback <= params.reach}
        new = [formula for formula, text in texts.items() if text not in self.tried]
        earned: dict[Formula, float] = {}
        for first in range(0, len(new), len(self._values)):
            batch = new[first : first + len(self._values)]
            stats = self._sample.stats(batch, self._values)
            offered = self.pool.offer(batch, stats)
            for formula, ic, reward in zip(batch, stats.ics.tolist(), offered.tolist(), strict=True):
                self.tried[texts[formula]], earned[formula] = (0.0, params.invalid) if isnan(reward) else (ic, reward)

        ics = np.array([self.tried[texts[formula]] if formula in texts else 0.0 for formula in proposals])
        # A formula that comes again is not computed again. It adds nothing, and leaves the pool's IC as it is.
        unchanged = self.pool.ic if params.reward == "pool" else 0.0
        rewards = np.full(len(proposals), _UNFINISHED_REWARD)
        for index, formula in enumerate(proposals):
            if formula:
                is_valid_nonmember = ics[index] and formula not in self.pool.formulas
                rewards[index] = earned.pop(formula, unchanged if is_valid_nonmember else params.invalid)
        self.search.learn(proposals, rewards, ics, generator)
        self.steps += sum(self._grammar.length(formula) + 1 if formula else MAX_TOKENS for formula in proposals)

    def snapshot(self) -> dict[str, np.ndarray]:
        progress = {"members": list(map(str, self.pool.formulas)), "steps": self.steps, "tried": self.tried}
        return {"progress": to_json_array(progress), **self.pool.snapshot(), **self.search.snapshot()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        progress = from_json_array(arrays["progress"])
        self.steps, self.tried = progress["steps"], progress["tried"]
        members = [parse(text, None) for text in progress["members"]]
        self.pool = Pool(self._params, members, self._sample.stats(members))
        for name, array in self.pool.snapshot().items():
            array[:] = arrays[name]
        self.search.restore(arrays)


def _batch_size(sample: EvalSample, params: FactorsParams) -> int:
    """Return how many formulas are computed at once: a round's, or an equal part of them that fits in memory."""
    return ceil(params.rollout / ceil(params.rollout * sample.is_labelled.size / _MAX_BATCH_CELLS))
