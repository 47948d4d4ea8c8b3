"""The Ranker, which scores stocks with a trained model of the factors agent."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol, Self

import numpy as np
from threadpoolctl import threadpool_limits

from paperdesk import InputError, Panel
from paperdesk.formulas.features import features_of, require_features
from paperdesk.formulas.parser import parse
from paperdesk.learning.model import WEIGHTS_MISMATCH, Model
from paperdesk.market.sizes import SIZE_FIELDS
from paperdesk.threads import in_threads

from .examples import Examples
from .features import Exposures, as_computed
from .network import Network
from .params import FactorsParams

_MAX_CELLS = 100_000_000  # formulas × days × stocks at a time
_STOCKS_AT_ONCE = 512  # few enough for a day's inputs to stay in the processor's cache


class Combiner(Protocol):
    """One seed's way from formulas × stocks of standardised values, in which NaN is missing, to a score for each."""

    def predict(self, inputs: np.ndarray) -> np.ndarray: ...

    def contributions(self, inputs: np.ndarray) -> np.ndarray: ...


class Learner(Combiner, Protocol):
    """A Combiner that is fitted on examples, and stored in a model's tensors."""

    @classmethod
    def fit(cls, examples: Examples, params: FactorsParams, seed: int, deadline: float) -> Self: ...

    @classmethod
    def load(cls, model: Model, seed: int, inputs: int, params: FactorsParams) -> Self: ...

    def tensors(self, seed: int) -> dict[str, np.ndarray]: ...


class WeightedSum:
    """The Combiner of a linear pool. A missing formula counts as average."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return sum(self.contributions(inputs), np.zeros(inputs.shape[1]))  # in a fixed order, whatever the batch

    def contributions(self, inputs: np.ndarray) -> np.ndarray:
        return self._weights[:, None] * np.where(np.isnan(inputs), 0, inputs)


def learner_class(params: FactorsParams) -> type[Learner]:
    if params.combination == "network":
        return Network
    from .trees import Trees  # needs the optional xgboost

    return Trees


class Ranker:
    """Scores stocks with a trained model, as the mean of its seeds' scores, so that no seed has to be picked.

    A stock has no score unless formulas with over half of the weight have values.
    """

    def __init__(self, model: Model, params: FactorsParams) -> None:
        self._params = params
        members = model.select_seeds(params.seed)
        self.seeds = model.manifest.seeds[members]
        texts, weights = model.manifest.features, model.tensors.get("weights", np.empty(0))
        if weights.shape != (len(model.manifest.seeds), len(texts)) or not np.isfinite(weights).all():
            raise InputError(WEIGHTS_MISMATCH)
        weights = weights[members]
        used = np.flatnonzero(weights.any(axis=0))
        self.names = [texts[index] for index in used]
        self.formulas = [as_computed(parse(text, (*params.fields, *SIZE_FIELDS)), params) for text in self.names]
        self.weights = weights[:, used]  # seeds × formulas; a network or trees have a 1 for each of their inputs
        if not weights.any(axis=1).all() or max(each.lookback for each in self.formulas) > params.lookback:
            raise InputError(WEIGHTS_MISMATCH)
        self._shares = abs(self.weights) / abs(self.weights).sum(axis=1, keepdims=True)
        self._inputs = [np.flatnonzero(row) for row in self.weights]  # of each seed
        self._combiners: list[Combiner] = [
            WeightedSum(row[inputs])
            if params.combination == "linear"
            else learner_class(params).load(model, seed, len(inputs), params)
            for seed, row, inputs in zip(self.seeds, self.weights, self._inputs, strict=True)
        ]

    def require_features(self, panel: Panel) -> None:
        require_features(self.formulas, features_of(panel), "Train a model on this data, which will do without it.")

    def scores(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """Return a stack of days × symbols arrays of scores: first the seeds' mean, and then each seed's own."""
        return np.concatenate([scores for _, scores in self.scores_in_parts(panel, rows)], axis=1)

    def scores_in_parts(self, panel: Panel, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some of the rows at a time with their `scores`, so that the formulas' values take little memory."""
        count = math.ceil(len(self.formulas) * len(rows) * len(panel.symbols) / _MAX_CELLS)
        for part in np.array_split(rows, min(count, len(rows))):
            yield part, self._scores_at_once(panel, part)

    def contributions(self, panel: Panel, columns: Sequence[int]) -> np.ndarray:
        """Return formulas × `columns` of what each formula adds to those stocks' mean score on the panel's last day."""
        today = Exposures(panel, np.array([len(panel) - 1]), self._params)
        inputs = today.of(self.formulas)[:, 0, columns]
        parts = np.zeros(inputs.shape)
        for combiner, own in zip(self._combiners, self._inputs, strict=True):
            parts[own] += combiner.contributions(inputs[own]) / len(self.seeds)
        return parts

    def _scores_at_once(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        inputs = Exposures(panel, rows, self._params).of(self.formulas)
        with threadpool_limits(1, "blas"):
            return np.stack(in_threads(self._combine, inputs.swapaxes(0, 1)), axis=1)

    def _combine(self, inputs: np.ndarray) -> np.ndarray:
        """Return the mean and each seed's scores for one day's formulas × symbols."""
        columns = np.flatnonzero(~np.isnan(inputs).all(axis=0))
        scores = np.full((1 + len(self.seeds), inputs.shape[1]), np.nan)
        for start in range(0, len(columns), _STOCKS_AT_ONCE):
            some = columns[start : start + _STOCKS_AT_ONCE]
            scores[:, some] = self._combine_stocks(inputs.take(some, axis=1))
        return scores

    def _combine_stocks(self, inputs: np.ndarray) -> np.ndarray:
        own = [each.predict(inputs[used]) for each, used in zip(self._combiners, self._inputs, strict=True)]
        coverage = (self._shares @ ~np.isnan(inputs)).round(9)
        is_covered = np.vstack([coverage.mean(axis=0), coverage]) > 0.5
        return np.where(is_covered, np.vstack([np.mean(own, axis=0), own]).round(9), np.nan)
