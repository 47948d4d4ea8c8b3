"""A trained model at work: from bars to each stock's score."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from paperdesk import InputError, Panel
from paperdesk.formulas.engine import features_of, require_features
from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse
from paperdesk.learning.model import Model
from paperdesk.learning.model_validation import WEIGHTS_MISMATCH

from .inputs import Inputs
from .params import FactorsParams

if TYPE_CHECKING:
    from .trees import Forest

_MAX_CELLS = 64_000_000  # formulas × days × stocks at a time


class Ranker:
    """A score is the mean of the seeds' scores, so that no seed has to be picked.

    A missing formula counts as average. A stock has no score unless formulas with over half of the weight have values.
    """

    def __init__(self, model: Model, params: FactorsParams) -> None:
        self._model, self._params, seeds = model, params, model.manifest.seeds
        members = model.select_seeds(params.seed)
        self.seeds = seeds[members]
        texts, weights = model.manifest.features, model.tensors.get("weights", np.empty(0))
        if weights.shape != (len(seeds), len(texts)) or not np.isfinite(weights).all():
            raise InputError(WEIGHTS_MISMATCH)
        weights = weights[members]
        used = np.flatnonzero(weights.any(axis=0))
        self.formulas: Sequence[Formula] = [parse(texts[index], params.fields) for index in used]
        self.weights = weights[:, used]  # seeds × formulas; trees have a 1 for each of their inputs
        if not self.formulas or any(formula.lookback > params.reach for formula in self.formulas):
            raise InputError(WEIGHTS_MISMATCH)

    def require_features(self, panel: Panel) -> None:
        require_features(self.formulas, features_of(panel), "Train a model on this data, which will do without it.")

    def scores(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """Rows × symbols: first the seeds' joint scores, and then each seed's own."""
        stretches = -(-len(self.formulas) * len(rows) * len(panel.symbols) // _MAX_CELLS)
        parts = np.array_split(rows, min(stretches, len(rows)))
        return np.concatenate([self._combine(self._inputs(panel, part)) for part in parts], axis=1)

    def explained(self, panel: Panel, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joint scores, and each formula's share in those of the last row: formulas × symbols."""
        inputs = self._inputs(panel, rows)
        today, weights = inputs[:, -1], self.weights.mean(axis=0)
        shares = self._forest.shares(today) if self._forest else weights[:, None] * np.nan_to_num(today)
        return self._combine(inputs)[0], shares

    def _inputs(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        return Inputs(panel, rows, self._params).of(self.formulas)

    def _combine(self, inputs: np.ndarray) -> np.ndarray:
        """In float64 and in one order, so that a score does not depend on what is scored with it."""
        scores, known = np.zeros((2, len(self.seeds), *inputs.shape[1:]))
        for seed, formula in np.argwhere(self.weights):
            values, weight = inputs[formula], self.weights[seed, formula]
            present = ~np.isnan(values)
            scores[seed] += weight * np.where(present, values, 0)
            known[seed] += abs(weight) / abs(self.weights[seed]).sum() * present
        if self._forest:
            scores = self._forest.predict(inputs)
        scores, known = (np.concatenate([each.mean(axis=0, keepdims=True), each]) for each in (scores, known))
        return np.where(known > 0.5, scores.round(9), np.nan)

    @cached_property
    def _forest(self) -> "Forest | None":
        if self._params.search != "trees":
            return None
        from .trees import Forest

        try:
            return Forest([self._model.tensors[f"trees.{seed}"] for seed in self.seeds], len(self.formulas))
        except (KeyError, ValueError):
            raise InputError(WEIGHTS_MISMATCH) from None
