"""Training of the factors agent: each seed mines and validates a pool of formulas, and the pools form one model."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from paperdesk import InputError
from paperdesk.formulas.engine import describe_lacking, features_of
from paperdesk.formulas.language import PAPER_FEATURES, Formula
from paperdesk.formulas.requirements import require_daily, require_tradable
from paperdesk.learning.model import Model
from paperdesk.learning.training import TooLittleData, Training
from paperdesk.market.tradability import tradable
from paperdesk.metrics.returns import information_ratio

from .features import EvalSample, sample_rows
from .mining import Miner, Pool
from .params import FactorsParams

_MIN_DAYS = 5
_CHECKPOINT_SECONDS = 5.0
_FORMULAS_SHOWN = 10


class _SeedResult(NamedTuple):
    weights: dict[Formula, float]
    ics: dict[str, np.ndarray]  # daily rank ICs in each span, from before any refit
    steps: int
    tried: int
    tensors: dict[str, np.ndarray]


def train_factors(params: FactorsParams, training: Training) -> Model:
    """Train the seeds in turn, each with an equal share of the time that is left, and return their joint model."""
    trainer = _Trainer(params, training)
    train_seed = trainer.grow_trees if params.search == "trees" else trainer.mine_pool
    results = []
    for seed in training.seeds:
        now = time.monotonic()
        deadline = now + (training.deadline - now) / (len(training.seeds) - len(results))
        with threadpool_limits(1, "blas"):  # its idle threads would spin on the cores that the engine needs
            results.append(train_seed(seed, deadline))

    formulas = list(dict.fromkeys(formula for result in results for formula in result.weights))
    weights = np.array([[result.weights.get(formula, 0.0) for formula in formulas] for result in results])
    order = np.argsort(-abs(weights.mean(axis=0)), kind="stable")
    texts, weights = [str(formulas[index]) for index in order], weights[:, order]
    facts: dict[str, Any] = {"tried": sum(result.tried for result in results)}
    facts["summary"] = _summary(params, results, trainer.features, len(texts), facts["tried"])
    if params.search != "trees":
        heaviest = list(zip(texts, weights.mean(axis=0), strict=True))[:_FORMULAS_SHOWN]
        facts["candidates"] = [{"weight": f"{weight:+.3f}", "formula": text} for text, weight in heaviest]
    metrics = {}
    for span in trainer.samples:
        metrics[f"{span} rank IC, %"] = [100 * float(result.ics[span].mean()) for result in results]
        metrics[f"{span} ICIR"] = [_icir(result.ics[span]) for result in results]
    tensors = {"weights": weights} | {name: array for result in results for name, array in result.tensors.items()}
    steps = sum(result.steps for result in results)
    return training.model(params, trainer.held_out, tensors, features=texts, steps=steps, metrics=metrics, facts=facts)


class _Trainer:
    """Trains one seed at a time, on evaluation samples and with a checkpoint that all seeds share."""

    def __init__(self, params: FactorsParams, training: Training) -> None:
        self._params, self._training = params, training
        panel = training.panel
        require_daily(panel.interval)
        span, self.held_out = training.split(params.validation_share)
        whole = range(span.start, len(panel))
        require_tradable(tradable(panel, np.array(whole)))
        if len(sample_rows(panel, self.held_out, params)) < _MIN_DAYS:
            span = span if training.validate_from else whole
            self.held_out = range(0)
        if len(sample_rows(panel, span, params)) < _MIN_DAYS:
            raise TooLittleData(
                f"factors has {len(span)} bars to learn from, and needs {params.horizon + _MIN_DAYS * params.stride} "
                "with enough stocks to rank. Give a longer span."
            )
        spans = {"train": span, "validation": self.held_out}
        self.samples = {name: EvalSample(panel, rows, params) for name, rows in spans.items() if rows}
        self._refit = EvalSample(panel, whole, params) if params.refit and span != whole else None
        # A search over settings may have loaded fields that only other trials read.
        self.features = tuple(name for name in features_of(panel) if name in (*PAPER_FEATURES, *params.fields))
        self._checkpointer = training.checkpointer(params)

    def mine_pool(self, seed: int, deadline: float) -> _SeedResult:
        formulas, weights, steps, tried = self._mine(seed, deadline)
        ics = self._rank_ics(formulas, partial(_weighted_sum, weights))
        if self._refit:
            stats = self._refit.stats(formulas)
            self._refit.exposures.release()
            weights = self._weights(Pool(self._params, formulas, stats))
        kept = {formula: weight for formula, weight in zip(formulas, weights.tolist(), strict=True) if weight}
        return _SeedResult(kept, ics, steps=steps, tried=tried, tensors={})

    def _mine(self, seed: int, deadline: float) -> tuple[list[Formula], np.ndarray, int, int]:
        """Mine one seed's pool, and return its formulas, their weights, the steps taken and the formulas tried."""
        params, stored = self._params, self._checkpointer.arrays
        miner = Miner(self.samples["train"], self.features, params, seed)
        prefix = f"{seed}/"
        if arrays := {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}:
            miner.restore(arrays)

        def snapshot() -> dict[str, np.ndarray]:
            return {prefix + name: array for name, array in miner.snapshot().items()}

        round_seconds = 0.0
        while miner.steps < params.steps and not (miner.pool and time.monotonic() + round_seconds > deadline):
            began = time.monotonic()
            miner.play_round()
            self._report(seed, miner.steps / params.steps, f"{len(miner.tried):,} formulas, IC {miner.pool.ic:.1%}")
            self._checkpointer.save_if_due(snapshot, _CHECKPOINT_SECONDS)
            round_seconds = time.monotonic() - began
        self._checkpointer.save(snapshot())
        return miner.pool.formulas, self._weights(miner.pool), miner.steps, len(miner.tried)

    def grow_trees(self, seed: int, deadline: float) -> _SeedResult:
        from .trees import Forest, grow, tree_inputs

        formulas = tree_inputs(self._params, self.features)
        halfway = (time.monotonic() + deadline) / 2
        trees, count = grow(self.samples["train"], formulas, seed, halfway if self._refit else deadline)
        forest = Forest([trees], len(formulas))
        ics = self._rank_ics(formulas, lambda inputs: forest.predict(inputs)[0])
        if self._refit:
            trees, count = grow(self._refit, formulas, seed, deadline)
            self._refit.exposures.release()
        self._report(seed, 1, f"{count} trees")
        self._checkpointer.save({})
        return _SeedResult(dict.fromkeys(formulas, 1.0), ics, steps=count, tried=0, tensors={f"trees.{seed}": trees})

    def _weights(self, pool: Pool) -> np.ndarray:
        weights, sparsity = pool.weights, self._params.sparsity
        if not weights.any():
            fix = f"Lower sparsity = {sparsity}" if pool and sparsity else "Check that their prices move"
            raise InputError(f"No formula tells these stocks apart. {fix}, or raise `steps`.")
        return weights

    def _rank_ics(self, formulas: list[Formula], score: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
        return {name: _rank_ics(sample, formulas, score) for name, sample in self.samples.items()}

    def _report(self, seed: int, share: float, remark: str) -> None:
        seeds, steps = self._training.seeds, self._params.steps
        done = int((seeds.index(seed) + min(share, 1)) * steps)
        self._training.progress(done, len(seeds) * steps, f"seed {seed}: {remark}")


def _rank_ics(sample: EvalSample, formulas: list[Formula], score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    inputs = sample.exposures.of(formulas)
    sample.exposures.release()
    return sample.rank_ics(score(inputs))


def _weighted_sum(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the sum of formulas × days × symbols over the formulas, in which a missing value counts as zero."""
    return np.array([weights @ np.nan_to_num(day) for day in inputs.swapaxes(0, 1)])


def _icir(ics: np.ndarray) -> float:
    return float(np.nan_to_num(information_ratio(ics)))


def _summary(params: FactorsParams, results: list[_SeedResult], features: Sequence[str], kept: int, tried: int) -> str:
    remarks = [f"The {params.search} search tried {tried:,} formulas and kept {kept}."]
    if params.search == "trees":
        remarks = [f"Boosted trees on {kept} fixed formulas."]
    elif min(result.steps for result in results) < params.steps:
        remarks.append("The budget ran out; train again to go on.")
    remarks += describe_lacking(features)
    if "validation" not in results[0].ics:
        return " ".join([*remarks, "There were too few days to validate on."])
    ics = np.mean([result.ics["validation"] for result in results], axis=0)
    # Days within a horizon of each other share their returns, so they count as one.
    t = _icir(ics) * (len(ics) * min(params.stride / params.horizon, 1)) ** 0.5
    verdict = "holds up" if t > 2.5 else "shows no evidence of skill"
    return " ".join([*remarks, f"It {verdict} in validation: rank IC {ics.mean():.1%}, t = {t:.1f}."])
