"""Formulas' values as a model takes them: standardised among each day's tradable stocks."""

from collections.abc import Sequence
from math import nan

import numpy as np

from paperdesk import Panel
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.language import Formula
from paperdesk.formulas.ranks import ranks, z_scores
from paperdesk.formulas.threads import in_threads
from paperdesk.formulas.universe import tradable

from .params import FactorsParams


class Inputs:
    def __init__(self, panel: Panel, rows: np.ndarray, params: FactorsParams) -> None:
        self.tradable = tradable(panel, rows)
        self.standardise = ranks if params.ranked else z_scores
        self._engine, self._lenient = Engine(panel, rows, self.tradable, params.reach), params.lenient

    def of(self, formulas: Sequence[Formula], missing: float = nan) -> np.ndarray:
        """Formulas × rows × symbols, in float32."""
        inputs, done = np.empty((len(formulas), *self.tradable.shape), np.float32), 0
        for values in self._engine.batches(formulas, self._lenient):
            in_threads(
                lambda pair: self.standardise(pair[0], pair[1], missing), zip(values, inputs[done:], strict=False)
            )
            done += len(values)
        return inputs
