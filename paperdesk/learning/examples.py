"""The examples from which a Forecaster learns: its inputs at a close, and the return from the next open on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..factor_sheet.next_open import NextOpenReturns
from ..hooks import HookError
from ..market.panel import Panel
from .training import TooLittleData, Training

_MIN_EXAMPLES = 50


def stacked_inputs(inputs: Any, panel: Panel) -> np.ndarray:
    """Return what `Forecaster.inputs` gave as bars × symbols × inputs.

    It is float32, which also rounds away the last bits in which ratios of `panel.adjusted()` depend on the first bar.
    """
    if not (isinstance(inputs, Mapping) and inputs):
        raise HookError("result from `inputs`", inputs, "Return a dict with one or more arrays.")
    shape = panel.bars.shape
    stacked = np.empty((*shape, len(inputs)), np.float32)
    for column, (name, values) in enumerate(inputs.items()):
        if not (isinstance(name, str) and isinstance(values, np.ndarray) and values.shape in (shape, shape[:1])):
            fix = f"Give a name to a numpy array of bars × symbols, here {shape}, or with one value for each bar."
            raise HookError(f"input {name!r}", getattr(values, "shape", type(values).__name__), fix)
        stacked[..., column] = values.reshape(len(panel), -1)
    return stacked


@dataclass(frozen=True)
class Examples:
    """An example for each member that had all its inputs at a close and could be bought at the next open."""

    x: np.ndarray  # examples × inputs
    y: np.ndarray
    rows: np.ndarray  # of the close, rising
    names: list[str]
    horizon: int

    @classmethod
    def of(cls, training: Training, inputs: np.ndarray, names: list[str], params: Any) -> Self:
        """Return the examples of a training's span. Raise TooLittleData if they are few."""
        panel, first = training.panel, training.first_row
        is_finite = np.isfinite(inputs[first:])
        is_known = is_finite.all(axis=2) & panel.bars["member"][first:]
        rows = np.arange(first, len(panel), is_known.sum() // params.max_examples + 1)
        returns = NextOpenReturns(panel, training.terms).after(rows, params.horizon)
        is_used = is_known[rows - first] & np.isfinite(returns)
        counts = is_used.sum(axis=1, keepdims=True)
        if params.relative and counts.max() > 1:
            returns -= np.where(is_used, returns, 0).sum(axis=1, keepdims=True) / np.maximum(counts, 1)
            is_used &= counts > 1
        if empty := [name for column, name in enumerate(names) if not is_finite[..., column].any()]:
            raise TooLittleData(
                f"The input {join_names(map(repr, empty))} has no value in the span. Give a longer span, or data that "
                "has what it reads."
            )
        places, columns = np.nonzero(is_used)
        x, y = inputs[rows[places], columns], returns[places, columns].astype(np.float32)
        return cls(x, y, rows[places], names, params.horizon).known_by(len(panel))

    def known_by(self, row: int) -> Self:
        """Return the examples whose returns end before this row. Raise TooLittleData if they are few."""
        kept = self._within(slice(int(self.rows.searchsorted(row - self.horizon - 1))))
        if len(kept.y) < _MIN_EXAMPLES:
            raise TooLittleData(
                f"There are {len(kept.y)} examples to learn from, and it takes {_MIN_EXAMPLES}. Give a longer span, "
                "more symbols, or inputs that look back less far."
            )
        return kept

    def since(self, row: int) -> Self:
        return self._within(slice(int(self.rows.searchsorted(row)), None))

    def score(self, predict: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """Return the rank correlation of forecasts and returns over all the examples, and its rough standard error."""
        ranks = pd.DataFrame({"forecast": predict(self.x), "return": self.y}).rank()
        if not np.isfinite(ranks.to_numpy()).all():
            raise InputError("The model forecasts NaN. Check that its training converged, and scale its inputs.")
        if ranks.nunique().min() < 2:
            return 0.0, 1.0
        # The returns of neighbouring bars overlap, so only one in each horizon is independent.
        independent = len(self.y) * min(1, np.ptp(self.rows) / len(np.unique(self.rows)) / self.horizon)
        return ranks.corr().to_numpy().item(0, 1), max(independent, 1) ** -0.5

    def _within(self, part: slice) -> Self:
        return replace(self, x=self.x[part], y=self.y[part], rows=self.rows[part])
