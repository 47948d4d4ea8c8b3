"""Tests of whether an account's days are like those that were promised, in return, drawdown, turnover and costs.

Each allows for the promise's own error, and for being repeated every day. Their thresholds were set on made-up
records, so that under 10% of sound accounts fail any of them in four years. Both records are tables of COLUMNS by day.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from .returns import drawdown_of, drawdowns
from .sequential import autocovariances

COLUMNS = ["return", "edge", "turnover", "costs"]  # the last two as shares of equity

_WINDOW_YEARS = np.array([1 / 50, 1 / 25, 1 / 12, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 3 / 4, 1, 1.25, 1.5, 2, 3, 4, 8])
_RETURN_ERRORS, _DRAWDOWN_ERRORS, _TRADING_ERRORS = 3.05, 4.75, 4.5  # the standard errors at which each test fails
_MONEY_ERRORS = 1.7
_HEAD_START = 0.9  # errors let off the first year as a whole, since an edge most often fails from the first day
_RECOVERY_ERRORS = 1.5  # a failed test passes again this far inside its threshold, so that it does not hover about it
_MAX_SCORE = 1.0  # in deviations; Huber's limit, which makes a mean of fat-tailed days more precise
_MIN_VOLATILITY = 0.005  # a year; below this an edge is rounding
_TRADING_RATIO = 2  # turnover and costs may be this many times as high as promised, and turnover as low
_MIN_DIFFERENCES = {"edge": 0.005, "turnover": 1.0, "costs": 0.002}  # a year
_WEEK = 5


class Check(NamedTuple):
    """One figure of an account beside its promise. All but the drawdown are yearly rates."""

    promised: float
    actual: float  # over the last `days`
    days: int  # the span in which the test failed, or else the whole record
    on_track: bool


@dataclass(frozen=True)
class Tracking:
    """An account's `actual` days compared with the `promised` ones."""

    promised: pd.DataFrame
    actual: pd.DataFrame
    days_a_year: int

    @cached_property
    def checks(self) -> dict[str, Check]:
        """The Check of the return, which is the edge, and of the drawdown, turnover and costs."""
        spans = {name: int(np.append(0, failing)[-1]) for name, failing in self.failing_spans.items()}
        return {name: self._check(name, days) for name, days in spans.items()}

    @cached_property
    def failing_spans(self) -> dict[str, np.ndarray]:
        """For each test and day, the number of days up to it on which the test fails, or 0 if it passes."""
        trading = {name: self._test_trading(name) for name in ("turnover", "costs")}
        return {"return": self._test_return(), "drawdown": self._test_drawdown(), **trading}

    def expected_range(self) -> pd.DataFrame:
        """Return the summed edge by day: `actual`, `promised`, and the `low` and `high` ends of its 95% range."""
        edge, days = self.promised["edge"].to_numpy(), np.arange(len(self.actual)) + 1
        centre = edge.mean() * days
        margin = 1.96 * edge.std() * np.sqrt(days * (1 + days / len(edge)))
        curves = {"promised": centre, "low": centre - margin, "high": centre + margin}
        return pd.DataFrame({"actual": self.actual["edge"].cumsum(), **curves})

    def _check(self, name: str, failing_days: int) -> Check:
        days = failing_days or len(self.actual)
        if name == "drawdown":
            promised, actual = (drawdown_of(pd.Series(table["return"])) for table in (self.promised, self.actual))
        else:
            column = "edge" if name == "return" else name
            promised = self.promised[column].to_numpy().mean() * self.days_a_year
            actual = self.actual[column].to_numpy()[-days:].mean() * self.days_a_year
        return Check(float(promised), float(actual), days, not failing_days)

    def _test_return(self) -> np.ndarray:
        """Compare the edge for its risk in each recent span with that of all the days before, the promised included."""
        edge = np.append(self.promised["edge"], self.actual["edge"])
        ends, spans = self._spans(_WINDOW_YEARS)
        # An edge of a usual size takes about a year to be missed, so much shorter or longer spans must show more.
        thresholds = _RETURN_ERRORS + (0.3 * np.log2(spans / self.days_a_year) ** 2).clip(max=1.5)
        thresholds -= _HEAD_START * ((ends - spans == len(self.promised)) & (spans <= self.days_a_year))
        margins = _shortfalls(_standardised(edge, self.days_a_year), ends, spans) - thresholds

        # Standardising magnifies the days out of the market, so the shortfall must show in money as well.
        promised, actual = edge[: len(self.promised)].mean(), _means(edge, ends, spans)
        is_large = (promised - actual) * self.days_a_year > _MIN_DIFFERENCES["edge"]
        return _failing_spans(margins, is_large & (_shortfalls(edge, ends, spans) > _MONEY_ERRORS), spans)

    def _test_drawdown(self) -> np.ndarray:
        """Compare the drawdown with the promise's worst, and with the most that its mean and volatility allow."""
        promised = pd.Series(self.promised["return"])
        logs = np.log1p(promised.to_numpy().clip(-0.99))
        days = np.arange(max(len(self.actual), self.days_a_year)) + 1
        drift = min(logs.mean(), self.promised["edge"].to_numpy().mean())  # nobody promised that the market would rise
        losses = _DRAWDOWN_ERRORS * logs.std() * np.sqrt(days * (1 + days / len(logs))) - drift * days
        limits = -np.expm1(-np.maximum.accumulate(losses))
        limits = limits[np.maximum(days[: len(self.actual)], self.days_a_year // 4) - 1]
        limits = limits.clip(min(max(1.5 * drawdown_of(promised), 0.02), 0.99))
        depths = drawdowns(np.append(1, (1 + self.actual["return"].to_numpy()).cumprod()))[1:]
        return _latched(depths > limits, depths < limits / 2) * days[: len(self.actual)]

    def _test_trading(self, column: str) -> np.ndarray:
        """Compare the turnover or costs of the last quarter and year with the promised, as counts of typical weeks."""
        amounts = np.append(self.promised[column], self.actual[column]).clip(0)
        weeks = np.convolve(amounts, np.ones(_WEEK))[: len(amounts)]
        typical_week = (weeks**2).cumsum() / weeks.cumsum().clip(1e-12)

        ends, spans = self._spans(np.array([1 / 4, 1]))
        promised, actual = amounts[: len(self.promised)].mean(), _means(amounts, ends, spans).clip(0)
        # The square root of a Poisson count has the same variance whatever its mean.
        errors = np.sqrt(typical_week[ends - 1].clip(1e-12) * (1 / len(self.promised) + 1 / spans)) / 2
        excess = (np.sqrt(actual) - np.sqrt(promised)) / errors
        is_large = np.maximum(actual, promised) > _TRADING_RATIO * np.minimum(actual, promised)
        is_large &= np.abs(actual - promised) * self.days_a_year > _MIN_DIFFERENCES[column]
        return _failing_spans((excess if column == "costs" else np.abs(excess)) - _TRADING_ERRORS, is_large, spans)

    def _spans(self, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a column of where each actual day ends in the two records joined, and its spans' lengths in days."""
        elapsed = np.arange(len(self.actual))[:, None] + 1
        return len(self.promised) + elapsed, np.minimum(np.round(years * self.days_a_year).astype(int), elapsed)


def _means(values: np.ndarray, ends: np.ndarray, spans: np.ndarray) -> np.ndarray:
    sums = np.append(0, values.cumsum())
    return (sums[ends] - sums[ends - spans]) / spans


def _shortfalls(values: np.ndarray, ends: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return by how many standard errors the mean of each span is below that of all the values before it."""
    counts = np.arange(len(values)) + 1
    variances = pd.Series(values).expanding().var().to_numpy() + 2 * autocovariances(values, _WEEK) / counts
    starts, means, usual = ends - spans, _means(values, ends, spans), variances[ends - 1].clip(1e-16)
    own = _means(values**2, ends, spans) - means**2  # a wild span, or one large trade, is no proof of a lower mean
    return (_means(values, starts, starts) - means) / np.sqrt(usual / starts + np.maximum(usual, own) / spans)


def _standardised(gains: np.ndarray, days_a_year: int) -> np.ndarray:
    """Return each day's gain over the recent deviation, so that wild spells do not drown calm ones."""
    squares = pd.Series(gains**2)
    variances = 0.85 * pd.Series(squares.ewm(halflife=10).mean()) + 0.15 * pd.Series(squares.expanding().mean())
    # Only the promise's first day lacks an earlier variance. It takes its own, so no later day is read.
    deviations = np.sqrt(variances.shift().bfill().to_numpy().clip(_MIN_VOLATILITY**2 / days_a_year))
    return (gains / deviations).clip(-_MAX_SCORE, _MAX_SCORE)


def _failing_spans(margins: np.ndarray, is_large: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return each day's worst span while a test fails, and else 0, from the `margins` over its threshold by span."""
    fails = np.asarray(((margins > 0) & is_large).any(axis=1))
    worst = np.take_along_axis(spans, np.where(is_large, margins, margins - 1e6).argmax(axis=1)[:, None], axis=1)[:, 0]
    return _latched(fails, margins.max(axis=1) < -_RECOVERY_ERRORS) * worst


def _latched(sets: np.ndarray, clears: np.ndarray) -> np.ndarray:
    """Return a mask that turns true where `sets` is, and stays so until `clears` is."""
    days = np.arange(len(sets)) + 1
    return np.maximum.accumulate(days * sets) > np.maximum.accumulate(days * clears)
