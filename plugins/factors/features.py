"""The days on which formulas are judged, with the returns that followed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paperdesk import Panel
from paperdesk.formulas.language import Formula
from paperdesk.formulas.ranks import MIN_STOCKS, CorrelationTarget
from paperdesk.formulas.universe import forward_returns, tradable

from .inputs import Inputs
from .params import FactorsParams

MIN_DAYS = 5


@dataclass(frozen=True)
class FactorStats:
    """A row for each formula. A missing value counts as average, so it shrinks all three."""

    values: np.ndarray  # the product of two rows is the mean daily correlation of their formulas
    ics: np.ndarray  # the mean daily correlation with the label
    swings: np.ndarray  # the product of two rows is the covariance of their formulas' short-term ICs


def judged_rows(panel: Panel, span: range, params: FactorsParams) -> np.ndarray:
    """Days whose labels end inside the span. Neighbours share most of a label, so little is lost by a stride."""
    rows = np.arange(span.stop - 1 - params.horizon, span.start - 1, -params.stride)[::-1]
    return rows[tradable(panel, rows).sum(axis=1) >= MIN_STOCKS]


class EvalSample:
    def __init__(self, panel: Panel, span: range, params: FactorsParams) -> None:
        panel, self.rows = panel[: span.stop], judged_rows(panel, span, params)
        self.inputs = inputs = Inputs(panel, self.rows, params)

        def returns(start: int, end: int) -> np.ndarray:
            return np.where(inputs.tradable, forward_returns(panel, self.rows + start, self.rows + end), np.nan)

        # Short returns do not overlap, so they show how factors move together ten times as often as the label does.
        starts = range(0, min(params.stride, params.horizon), params.swing)
        earned = [returns(0, params.horizon), *(returns(start, start + params.swing) for start in starts)]
        self._target = CorrelationTarget(earned[0])
        self._counts = inputs.tradable.sum(axis=1, keepdims=True)
        self.labels = np.stack([inputs.standardise(each, None, 0.0) for each in earned], axis=1, dtype=np.float32)

    def evidence(self, formulas: Sequence[Formula]) -> FactorStats:
        values, days = self.inputs.of(formulas, missing=0.0), len(self.rows)
        daily = (self.labels @ values.transpose(1, 2, 0)).transpose(2, 0, 1) / self._counts
        swings = daily[..., 1:] - daily[..., 1:].mean(axis=1, keepdims=True)
        swings = swings.reshape(len(formulas), days * swings.shape[2])
        values *= (self._counts * days).astype(np.float32) ** -0.5
        values = values.reshape(len(formulas), self.inputs.tradable.size)
        return FactorStats(values, daily[..., 0].mean(axis=1), swings / (swings.shape[1] - 1) ** 0.5)

    def rank_ics(self, scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._target.spearman(np.ascontiguousarray(scores, float)))
