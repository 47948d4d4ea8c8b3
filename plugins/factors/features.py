"""Formulas' values as model inputs, and the sample of days and forward returns on which formulas are evaluated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paperdesk import Panel
from paperdesk.formulas.engine import Engine, in_threads
from paperdesk.formulas.language import Formula
from paperdesk.formulas.ranks import MIN_STOCKS, CorrelationTarget, ranks, z_scores
from paperdesk.market.tradability import forward_returns, tradable
from paperdesk.memory import release_memory

from .params import FactorsParams


class Exposures:
    """Computes formulas on some days of a panel, standardised across each day's tradable stocks."""

    def __init__(self, panel: Panel, rows: np.ndarray, params: FactorsParams) -> None:
        self.tradable = tradable(panel, rows)
        self.standardise = ranks if params.ranked else z_scores
        self._engine = Engine(panel, rows, self.tradable, params.reach)
        self._lenient = params.lenient

    def of(self, formulas: Sequence[Formula], missing: float = np.nan) -> np.ndarray:
        """Return the formulas' standardised values, as a float32 array of formulas × days × symbols."""
        result: np.ndarray = np.empty((len(formulas), *self.tradable.shape), np.float32)
        outputs = iter(result)  # each batch takes up where the last one ended
        for batch in self._engine.batches(formulas, self._lenient):
            in_threads(lambda pair: self.standardise(pair[0], pair[1], missing), zip(batch, outputs, strict=False))
        return result

    def release(self) -> None:
        """Free the memory that only speeds up further calls of `of`."""
        self._engine.release()
        release_memory()


class FactorStats(NamedTuple):
    """What the pool needs to weight formulas, with a row for each. A missing value counts as average."""

    values: np.ndarray  # scaled so that the dot product of two rows is their formulas' mean daily correlation
    ics: np.ndarray  # the mean daily correlation with the label
    short_horizon_ics: np.ndarray  # centred and scaled so that the dot product of two rows is their covariance


def sample_rows(panel: Panel, span: range, params: FactorsParams) -> np.ndarray:
    """Return every `stride`-th row of the span that has `horizon` bars after it there, and enough stocks to rank."""
    rows = np.arange(span.stop - 1 - params.horizon, span.start - 1, -params.stride)[::-1]
    return rows[tradable(panel, rows).sum(axis=1) >= MIN_STOCKS]


class EvalSample:
    """The days of a span on which formulas are evaluated, with the standardised forward returns that are the labels."""

    def __init__(self, panel: Panel, span: range, params: FactorsParams) -> None:
        rows = sample_rows(panel, span, params)
        panel = panel[: span.stop]
        self.exposures = exposures = Exposures(panel, rows, params)
        # Short returns do not overlap, so they give many more independent samples of how factors move together.
        starts = range(0, min(params.stride, params.horizon), params.swing)
        periods = [(0, params.horizon), *((start, start + params.swing) for start in starts)]
        returns = [np.where(exposures.tradable, forward_returns(panel, rows + a, rows + b), np.nan) for a, b in periods]
        self._target = CorrelationTarget(returns[0])
        self._counts = exposures.tradable.sum(axis=1, keepdims=True)
        self.labels = np.stack([exposures.standardise(raw, None, 0.0) for raw in returns], axis=1, dtype=np.float32)

    def stats(self, formulas: Sequence[Formula]) -> FactorStats:
        values, days = self.exposures.of(formulas, missing=0.0), len(self.labels)
        daily_ics = (self.labels @ values.transpose(1, 2, 0)).transpose(2, 0, 1) / self._counts
        short = daily_ics[..., 1:] - daily_ics[..., 1:].mean(axis=1, keepdims=True)
        short = short.reshape(len(formulas), days * short.shape[2])
        values *= (self._counts * days).astype(np.float32) ** -0.5
        values = values.reshape(len(formulas), self.exposures.tradable.size)
        return FactorStats(values, daily_ics[..., 0].mean(axis=1), short / (short.shape[1] - 1) ** 0.5)

    def rank_ics(self, scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._target.spearman(np.ascontiguousarray(scores, float)))
