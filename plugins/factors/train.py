"""Training of the factors agent: each seed mines a pool of formulas, combines them, and is validated."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from paperdesk import InputError
from paperdesk.formulas.features import describe_lacking, features_of
from paperdesk.formulas.language import Formula
from paperdesk.formulas.requirements import require_daily
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training, one_torch_thread
from paperdesk.metrics.returns import information_ratio
from paperdesk.threads import in_threads, thread_count

from .examples import Examples
from .features import Samples
from .mining import Miner, Pool
from .params import FactorsParams
from .ranker import Combiner, Learner, WeightedSum, learner_class
from .vocabulary import fixed_formulas, grammar_for

_CHECKPOINT_SECONDS = 5.0
_TURN_SECONDS = 2.0  # for which seeds mine side by side between two reports
_MINING_CELLS, _MINING_CELLS_PER_THREAD = 120_000_000, 20_000_000  # the most, of the seeds that mine side by side
_FORMULAS_SHOWN = 10
_MINING_SHARE = 0.9  # of the progress shown
_MIN_T = 2.5
_MIN_EIGENVALUE = 1e-5  # beside the largest; smaller ones are the rounding errors of formulas that are alike

Item = TypeVar("Item")
Ics = dict[str, np.ndarray]  # daily rank ICs in each span, from before any refit


class _Mined(NamedTuple):
    weights: dict[Formula, float]
    steps: int
    tried: int


class _Combined(NamedTuple):
    formulas: list[Formula]
    weights: np.ndarray  # seeds × formulas
    ics: list[Ics]
    tensors: dict[str, np.ndarray]


def train_factors(params: FactorsParams, training: Training) -> Model:
    """Mine and combine formulas for each seed, and return the seeds' joint model."""
    require_daily(training.panel.interval)
    # The idle threads of BLAS would spin on the cores that the engine needs.
    with threadpool_limits(1, "blas"):
        trainer = _Trainer(params, training)
        pools = trainer.mine()
        combined = trainer.weigh(pools) if params.combination == "linear" else trainer.learn(pools)

    facts: dict[str, Any] = {"tried": sum(pool.tried for pool in pools)}
    facts["summary"] = " ".join(trainer.remarks(pools, combined))
    if heaviest := _heaviest(pools):
        facts["candidates"] = [{"weight": f"{weight:+.3f}", "formula": str(each)} for each, weight in heaviest]
    metrics = {}
    for span in combined.ics[0]:
        metrics[f"{span} rank IC, %"] = [100 * float(ics[span].mean()) for ics in combined.ics]
        metrics[f"{span} ICIR"] = [_icir(ics[span]) for ics in combined.ics]
    tensors, texts = {"weights": combined.weights, **combined.tensors}, list(map(str, combined.formulas))
    steps = sum(pool.steps for pool in pools) or len(pools)
    held_out = trainer.samples.held_out
    return training.model(params, held_out, tensors, features=texts, steps=steps, metrics=metrics, facts=facts)


class _Trainer:
    """Takes all the seeds through each stage, several at once, on samples and with a checkpoint that they share."""

    def __init__(self, params: FactorsParams, training: Training) -> None:
        self._params, self._training = params, training
        self.samples = Samples(training, params)
        self._features = features_of(training.panel)
        self._fixed = fixed_formulas(params, self._features)
        self._checkpointer = training.checkpointer(params)
        self._is_cut_short = False

    def mine(self) -> list[_Mined]:
        """Return each seed's pool. Enough of the budget is left for combining them."""
        if self._params.search == "trees":
            self._checkpointer.save({})
            return [_Mined({}, 0, 0) for _ in self._training.seeds]
        end = self._training.deadline
        if self._params.combination != "linear":
            began, fits_baseline = time.monotonic(), self._fixed and "baseline" not in self._checkpointer.arrays
            if self._fixed:
                self._subtract_baseline()
            now = time.monotonic()
            # Each seed is fitted twice, and a fit takes about half as long as the baseline did with its examples.
            # Where no baseline was timed, half of the time that is left is kept for the fits.
            fits_in_a_row = math.ceil(2 * len(self._training.seeds) / self._fits_at_once)
            end = end - (now - began) * (fits_in_a_row / 2 + 1) if fits_baseline else (now + end) / 2
        turns = _turns(self._training.seeds, self._miners_at_once, end)
        return [pool for seeds, deadline in turns for pool in self._mine(seeds, deadline)]

    @property
    def _miners_at_once(self) -> int:
        if self._training.has_memory_limit:
            return 1
        max_cells = _MINING_CELLS + _MINING_CELLS_PER_THREAD * thread_count()
        return min(thread_count(), max_cells // Miner.cells(self.samples.train, self._params))

    def _subtract_baseline(self) -> None:
        """Take out of the miner's labels what the fixed formulas predict, so that it searches for what they miss."""
        sample = self.samples.train
        # The predictions are in the checkpoint, since a fit that the budget cut would not repeat.
        if (predicted := self._checkpointer.arrays.get("baseline")) is None:
            self._training.progress(0, 1_000, f"combining {len(self._fixed)} built-in formulas")
            examples = Examples.of([sample], self._fixed, self._params)
            predicted = _predictions(self._fit(examples, 0, math.inf), examples)
            # A regularised fit leaves some of the fixed formulas' own worth, which the search would only find again.
            predicted += _predictions(WeightedSum(_least_squares(examples, examples.labels - predicted)), examples)
            self._checkpointer.save({"baseline": predicted})
        sample.subtract(predicted)

    def _mine(self, seeds: Sequence[int], deadline: float) -> list[_Mined]:
        """Mine these seeds side by side, so that one's formulas are computed while another's search learns."""
        params, miners = self._params, {seed: self._miner(seed) for seed in seeds}
        round_seconds = dict.fromkeys(seeds, 0.0)

        def snapshot() -> dict[str, np.ndarray]:
            return {f"{seed}/{name}": array for seed in seeds for name, array in miners[seed].snapshot().items()}

        def goes_on(seed: int) -> bool:
            is_late = time.monotonic() + round_seconds[seed] > deadline
            return miners[seed].steps < params.steps and not (miners[seed].pool and is_late)

        def play(until: float, seed: int) -> None:
            while (began := time.monotonic()) < until and goes_on(seed):
                with one_torch_thread():
                    miners[seed].play_round()
                round_seconds[seed] = time.monotonic() - began

        with miners[seeds[0]].search.running():
            while playing := list(filter(goes_on, seeds)):
                in_threads(partial(play, time.monotonic() + _TURN_SECONDS), playing)
                self._report_mining(miners, playing[0])
                self._checkpointer.save_if_due(snapshot, _CHECKPOINT_SECONDS)
        self._checkpointer.save(snapshot())
        self.samples.train.exposures.release()
        self._is_cut_short |= any(miner.steps < params.steps for miner in miners.values())
        return [
            _Mined(
                dict(zip(miner.pool.formulas, miner.pool.weights.tolist(), strict=True)), miner.steps, len(miner.tried)
            )
            for miner in miners.values()
        ]

    def _miner(self, seed: int) -> Miner:
        """Return the seed's miner, as the checkpoint left it."""
        grammar, stored, prefix = grammar_for(self._params, self._features), self._checkpointer.arrays, f"{seed}/"
        miner = Miner(self.samples.train, grammar, self._params, seed, self._training.device)
        if arrays := {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}:
            miner.restore(arrays)
        return miner

    def weigh(self, pools: list[_Mined]) -> _Combined:
        """Return the weighted sum of each seed's formulas."""
        all_weights, all_ics = [], []
        for pool in pools:
            formulas = list(dict.fromkeys([*self._fixed, *pool.weights]))
            weights = np.array(list(pool.weights.values()))
            if self._fixed:
                weights = Pool(self._params, formulas, self.samples.train.stats(formulas)).weights
            all_ics.append(self.samples.rank_ics(formulas, WeightedSum(self._nonzero(weights)).predict))
            if whole := self.samples.whole:
                weights = self._nonzero(Pool(self._params, formulas, whole.stats(formulas)).weights)
                whole.exposures.release()
            all_weights.append({each: weight for each, weight in zip(formulas, weights, strict=True) if weight})
        return _Combined(*_side_by_side(all_weights), all_ics, {})

    def learn(self, pools: list[_Mined]) -> _Combined:
        """Return a network or trees for each seed, on the fixed formulas and those that it mined."""
        inputs = [dict.fromkeys([*self._fixed, *pool.weights], 1.0) for pool in pools]
        formulas, weights = _side_by_side(inputs)
        samples = self.samples.by_span
        examples = Examples.of(list(samples.values()), formulas, self._params)
        train_count = int(self.samples.train.is_labelled.sum())
        parts = {"train": slice(train_count), "validation": slice(train_count, None)}
        seeds, refits = self._training.seeds, self._params.refit and "validation" in samples
        own = {
            seed: examples.only(columns=np.flatnonzero(self._nonzero(row)))
            for seed, row in zip(seeds, weights, strict=True)
        }
        ics: dict[int, Ics] = {}
        learners: dict[tuple[int, bool], Learner] = {}  # by seed, and by whether it was fitted on every span

        def fit(deadline: float, task: tuple[int, bool]) -> None:
            seed, is_refit = task
            learners[task] = self._fit(own[seed] if is_refit else own[seed].only(parts["train"]), seed, deadline)
            if not is_refit:
                predictions = _predictions(learners[task], own[seed])
                ics[seed] = {span: sample.rank_ics(predictions[parts[span]]) for span, sample in samples.items()}

        tasks = list(product(seeds, (False, True) if refits else (False,)))
        for some, deadline in _turns(tasks, self._fits_at_once, self._training.deadline):
            share = _MINING_SHARE + (1 - _MINING_SHARE) * len(learners) / len(tasks)
            self._report(share, f"seed {some[0][0]}: combining")
            in_threads(partial(fit, deadline), some)
        tensors = {name: tensor for seed in seeds for name, tensor in learners[seed, refits].tensors(seed).items()}
        self._report(1, "done")
        return _Combined(formulas, weights, [ics[seed] for seed in seeds], tensors)

    def remarks(self, pools: list[_Mined], combined: _Combined) -> Iterator[str]:
        """Yield the sentences of the model's summary."""
        params, mined = self._params, len(set(combined.formulas) - set(self._fixed))
        if params.search == "trees":
            yield f"Boosted trees on {len(self._fixed)} fixed formulas."
        else:
            yield f"The {params.search} search tried {sum(pool.tried for pool in pools):,} formulas and kept {mined}."
            if self._fixed or params.combination != "linear":
                way = {"network": "A network combines", "trees": "Boosted trees combine", "linear": "A sum combines"}
                others = f" with {len(self._fixed)} built-in ones" if self._fixed else ""
                yield f"{way[params.combination]} them{others}."
        if self._is_cut_short:
            yield "The budget ran out; train again to go on."
        yield from describe_lacking(self._features)
        if "validation" not in combined.ics[0]:
            yield "There were too few days to validate on."
            return
        ics = np.mean([each["validation"] for each in combined.ics], axis=0)
        # Days within a horizon of each other share their returns, so they count as one.
        t = _icir(ics) * (len(ics) * min(self.samples.stride / params.horizon, 1)) ** 0.5
        verdict = "holds up" if t > _MIN_T else "shows no evidence of skill"
        yield f"It {verdict} in validation: rank IC {ics.mean():.1%}, t = {t:.1f}."

    def _fit(self, examples: Examples, seed: int, deadline: float) -> Learner:
        learner = learner_class(self._params).fit(examples, self._params, seed, deadline)
        if time.monotonic() > deadline:  # `|=` could undo what another thread has just set
            self._is_cut_short = True
        return learner

    @property
    def _fits_at_once(self) -> int:
        return 1 if self._params.combination == "trees" else thread_count()  # XGBoost has threads of its own

    def _nonzero(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights, or raise InputError if all are zero."""
        if not weights.any():
            sparsity = self._params.sparsity
            fix = f"Lower sparsity = {sparsity}" if len(weights) and sparsity else "Check that their prices move"
            raise InputError(f"No formula tells these stocks apart. {fix}, or raise `steps`.")
        return weights

    def _report_mining(self, miners: dict[int, Miner], shown: int) -> None:
        seeds, miner = self._training.seeds, miners[shown]
        done = min(map(seeds.index, miners)) + sum(min(each.steps / self._params.steps, 1) for each in miners.values())
        remark = f"seed {shown}: {len(miner.tried):,} formulas, IC {miner.pool.ic:.1%}"
        self._report(done / len(seeds) * _MINING_SHARE, remark)

    def _report(self, share: float, remark: str) -> None:
        total = len(self._training.seeds) * self._params.steps
        self._training.progress(int(share * total), total, remark)


def _turns(items: Sequence[Item], at_once: int, deadline: float) -> Iterator[tuple[Sequence[Item], float]]:
    """Yield the items a few at a time, each time with a deadline that gives them their share of the time left."""
    turns = math.ceil(len(items) / max(at_once, 1))
    size = math.ceil(len(items) / turns)
    for first in range(0, len(items), size):
        now = time.monotonic()
        yield items[first : first + size], now + (deadline - now) * min(size / (len(items) - first), 1)


def _predictions(combiner: Combiner, examples: Examples) -> np.ndarray:
    return np.concatenate(in_threads(lambda batch: combiner.predict(examples.take(batch)[0].T), examples.batches()))


def _least_squares(examples: Examples, targets: np.ndarray) -> np.ndarray:
    """Return the weights of the examples' inputs whose sum is nearest to the targets."""

    def products(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs, _ = examples.take(batch)
        return inputs.T @ inputs, targets[batch] @ inputs

    gram, moments = (
        np.sum(parts, axis=0, dtype=float) for parts in zip(*in_threads(products, examples.batches()), strict=True)
    )
    return np.linalg.lstsq(gram, moments, rcond=_MIN_EIGENVALUE)[0]


def _side_by_side(weights: Sequence[dict[Formula, float]]) -> tuple[list[Formula], np.ndarray]:
    """Return all the seeds' formulas, the heaviest first, and their weights as seeds × formulas."""
    formulas = list(dict.fromkeys(formula for own in weights for formula in own))
    table = np.array([[own.get(formula, 0.0) for formula in formulas] for own in weights])
    order = np.argsort(-abs(table.mean(axis=0)), kind="stable")
    return [formulas[index] for index in order], table[:, order]


def _heaviest(pools: list[_Mined]) -> list[tuple[Formula, float]]:
    formulas, weights = _side_by_side([pool.weights for pool in pools])
    return list(zip(formulas, weights.mean(axis=0), strict=True))[:_FORMULAS_SHOWN]


def _icir(ics: np.ndarray) -> float:
    return float(np.nan_to_num(information_ratio(ics)))
