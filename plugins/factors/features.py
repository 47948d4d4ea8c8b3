"""Formulas' values as model inputs, and the samples of days on which formulas are evaluated against their labels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from paperdesk import Panel
from paperdesk.formulas.engine import Engine
from paperdesk.formulas.language import Formula
from paperdesk.formulas.ranks import MIN_STOCKS, CorrelationTarget, ranks, summing, z_scores
from paperdesk.formulas.requirements import require_tradable
from paperdesk.learning.training import TooLittleData, Training
from paperdesk.market.tradability import tradable
from paperdesk.memory import release_memory
from paperdesk.threads import in_threads

from .labels import Labels
from .params import FactorsParams

_MIN_DAYS = 5
_MAX_STAGED_CELLS = 20_000_000  # three cross-sectional operators over eight years of the whole market
_MAX_EXAMPLES = 1_500_000  # stock-days; the default stride is the shortest that keeps within this


class Exposures:
    """Computes formulas on some days of a panel, standardised across each day's tradable stocks."""

    def __init__(self, panel: Panel, rows: np.ndarray, params: FactorsParams) -> None:
        self.tradable = tradable(panel, rows)
        self._engine = Engine(panel, rows, self.tradable, params.lookback, _MAX_STAGED_CELLS)
        self._params = params

    def of(self, formulas: Sequence[Formula], missing: float = np.nan) -> np.ndarray:
        """Return the formulas' standardised values, as a float32 array of formulas × days × symbols."""
        result: np.ndarray = np.empty((len(formulas), *self.tradable.shape), np.float32)
        self.stream(formulas, lambda number, days, values: np.copyto(result[number, days], values), missing)
        return result

    def stream(
        self, formulas: Sequence[Formula], use: Callable[[int, slice, np.ndarray], None], missing: float
    ) -> None:
        """Call `use(number, days, values)` with each part of what `of` would return, from several threads at once."""
        standardise = ranks if self._params.ranked else z_scores

        def use_block(some: slice, days: slice, block: np.ndarray) -> None:
            out = np.empty(block.shape[1:], np.float32)
            for number, values in enumerate(block, some.start):
                use(number, days, standardise(values, out, missing))

        self._engine.stream([as_computed(each, self._params) for each in formulas], use_block, self._params.lenient)

    def release(self) -> None:
        """Free the memory that only speeds up further calls."""
        self._engine.release()
        release_memory()


def as_computed(formula: Formula, params: FactorsParams) -> Formula:
    """Return the formula with `raw_volume` in place of `volume`, unless the parameters adjust volume."""
    if params.adjust_volume:
        return formula
    if formula.head == "volume":
        return Formula("raw_volume")
    return formula._replace(operands=tuple(as_computed(operand, params) for operand in formula.operands))


class FactorStats(NamedTuple):
    """What the pool needs to weight formulas, with a row for each. A missing value counts as average."""

    values: np.ndarray  # by day and stock, scaled so that two formulas' dot product is their mean daily correlation
    variances: np.ndarray  # the dot product of each formula's values with themselves
    ics: np.ndarray  # the mean daily correlation with the label
    short_horizon_ics: np.ndarray  # centred and scaled so that the dot product of two rows is their covariance


def sample_rows(panel: Panel, span: range, params: FactorsParams, stride: int) -> np.ndarray:
    """Return every `stride`-th row of the span whose label is known within it, and that has enough stocks to rank."""
    rows = np.arange(span.stop - 1 - params.label_bars, span.start - 1, -stride)[::-1]
    return rows[tradable(panel, rows).sum(axis=1) >= MIN_STOCKS]


class EvalSample:
    """The days of a span on which formulas are evaluated, with their labels."""

    def __init__(self, panel: Panel, span: range, params: FactorsParams, stride: int) -> None:
        rows = sample_rows(panel, span, params, stride)
        panel = panel[: span.stop]
        self.exposures = Exposures(panel, rows, params)
        self._counts = self.exposures.tradable.sum(axis=1, keepdims=True)
        self._scales = (self._counts[:, 0] * len(rows)).astype(np.float32) ** -0.5
        labels = Labels(panel, rows, params, self.exposures.tradable)
        # Short returns do not overlap, so they give many more independent samples of how factors move together.
        short = [
            partial(labels.over, delay, params.swing) for delay in range(0, min(stride, params.horizon), params.swing)
        ]
        targets = in_threads(lambda compute: compute().astype(np.float32), [labels.over_horizon, *short])
        self.is_labelled = ~np.isnan(targets[0])
        self.labels = targets[0][self.is_labelled]
        self._targets = np.nan_to_num(np.stack(targets, axis=1), copy=False)

    def subtract(self, predictions: np.ndarray) -> None:
        """Make `stats` measure ICs against the `labels` less these predictions of them."""
        self._targets[:, 0][self.is_labelled] = self.labels - predictions

    def stats(self, formulas: Sequence[Formula], out: np.ndarray | None = None) -> FactorStats:
        """Return the formulas' statistics. `out` is a float32 array with room for their values, to use again."""
        days, targets, stocks = self._targets.shape
        values = np.empty((len(formulas), days, stocks), np.float32) if out is None else out[: len(formulas)]
        sums = np.empty((len(formulas), days, 1 + targets))

        def measure(number: int, part: slice, exposures: np.ndarray) -> None:
            _measure(exposures, self._targets[part], self._scales[part], values[number, part], sums[number, part])

        self.exposures.stream(formulas, measure, missing=0.0)
        means = sums / self._counts
        short = means[..., 2:] - means[..., 2:].mean(axis=1, keepdims=True)
        short = short.reshape(len(formulas), days * short.shape[2])
        variances, ics = means[..., 0].mean(axis=1), means[..., 1].mean(axis=1)
        return FactorStats(values, variances, ics, short / (short.shape[1] - 1) ** 0.5)

    def rank_ics(self, scores: np.ndarray) -> np.ndarray:
        """Return each day's rank IC, given a score for each of the `labels`."""
        labels, by_day = np.full((2, *self.is_labelled.shape), np.nan)
        labels[self.is_labelled], by_day[self.is_labelled] = self.labels, scores
        return np.nan_to_num(CorrelationTarget(labels).spearman(by_day))


@summing
def _measure(exposures: np.ndarray, targets: np.ndarray, scales: np.ndarray, out: np.ndarray, sums: np.ndarray) -> None:
    """Write each day's exposures times its scale, and their dot products with themselves and then with each target."""
    for day in range(len(exposures)):
        for number in range(sums.shape[1]):
            other, total = targets[day, number - 1] if number else exposures[day], np.float32(0)
            for stock in range(exposures.shape[1]):
                total += exposures[day, stock] * other[stock]
            sums[day, number] = total
        for stock in range(exposures.shape[1]):
            out[day, stock] = exposures[day, stock] * scales[day]


class Samples:
    """A training's samples: `train`, and `validation` in `by_span` if there are days enough for it."""

    def __init__(self, training: Training, params: FactorsParams) -> None:
        panel = training.panel
        span, self.held_out = training.split(params.validation_share)
        whole = range(span.start, len(panel))
        can_trade = tradable(panel, np.array(whole))
        require_tradable(can_trade)
        self.stride = stride = params.stride or math.ceil(can_trade.sum() / _MAX_EXAMPLES)
        min_days = max(_MIN_DAYS, math.ceil(_MIN_DAYS * params.horizon / 2 / stride))
        if len(sample_rows(panel, self.held_out, params, stride)) < min_days:
            span = span if training.validate_from else whole
            self.held_out = range(0)
        if len(sample_rows(panel, span, params, stride)) < min_days:
            raise TooLittleData(
                f"factors has {len(span)} bars to learn from, and needs {params.label_bars + min_days * stride} "
                "with enough stocks to rank. Give a longer span."
            )
        spans = {"train": span, "validation": self.held_out}
        self.by_span = {name: EvalSample(panel, rows, params, stride) for name, rows in spans.items() if rows}
        self.train = self.by_span["train"]
        refits_weights = params.refit and params.combination == "linear" and span != whole
        self.whole = EvalSample(panel, whole, params, stride) if refits_weights else None

    def rank_ics(
        self, formulas: Sequence[Formula], predict: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return by span the daily rank ICs of the scores that `predict` gives to a day's formulas × stocks."""
        ics = {}
        for name, sample in self.by_span.items():
            scores = np.array(in_threads(predict, sample.exposures.of(formulas).swapaxes(0, 1)))
            sample.exposures.release()
            ics[name] = sample.rank_ics(scores[sample.is_labelled])
        return ics
