"""Choosing the pair: correlation, unit roots and Engle-Granger, on training data alone."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control
from statsmodels.tsa.stattools import adfuller, coint

from paperdesk import InputError, Panel
from paperdesk.market.feature_cache import cached

from .features import Pair
from .params import PairsParams

_MAX_TESTS = 5_000  # the most correlated pairs, where there are more
_MAX_POINTS = 2_500  # a longer span is thinned evenly, which leaves cointegration as it is
_UNIT_ROOT_P = 0.01
_CONFIRMED_WITHIN = 2.0  # the spread's root mean square in validation, in training deviations


@dataclass(frozen=True)
class Candidate:
    pair: Pair
    correlation: float
    p_value: float
    corrected_p: float  # Benjamini-Hochberg, over every pair that could have been chosen
    rejection: str  # empty if it passed


@dataclass(frozen=True)
class Selection:
    symbols: list[str]  # those with prices throughout training
    covariance: np.ndarray  # of their log prices
    considered: int
    candidates: list[Candidate]  # lowest p-value first
    chosen: Pair | None


def select(panel: Panel, fit: range, validation: range, params: PairsParams) -> Selection:
    """With two symbols the pair is forced, and its tests are only reported."""
    sample = panel[fit.start : fit.stop : -(-len(fit) // _MAX_POINTS)]
    priced = np.isfinite(sample.adjusted()).all(axis=0) & (np.ptp(sample.adjusted(), axis=0) > 0)
    symbols = [symbol for symbol, ok in zip(panel.symbols, priced & sample.bars["member"][-1], strict=True) if ok]
    if len(symbols) < 2:
        raise InputError(
            f"Fewer than two symbols have moving prices from {panel.label(fit.start)} on. "
            "Choose other symbols, or a later --from."
        )
    sample, strict, forced = sample.only(symbols), params.selection == "strict", len(panel.symbols) == 2
    covariance = np.cov(np.log(sample.adjusted()).T)
    prices = np.log(sample.adjusted()) if strict else sample.bars["mark"]
    lags = {"maxlag": 1, "autolag": None} if strict else {}

    industries = np.array([security.industry or "" for security in sample.securities])
    firsts, seconds = np.nonzero(np.triu((industries[:, None] == industries) | forced, 1))
    correlations = np.corrcoef(prices.T)[firsts, seconds]
    ranked = np.argsort(-correlations, kind="stable")
    # Even if none is correlated enough, the nearest are tested, to show why they were rejected.
    tested = ranked[: np.clip((correlations > params.min_correlation).sum(), 5, _MAX_TESTS)]
    p_values = np.ones(len(firsts))
    p_values[tested] = _cointegration_p(prices, firsts[tested], seconds[tested], **lags)
    corrected = false_discovery_control(p_values) if len(p_values) > 1 else p_values

    @cache
    def wanders(column: int) -> bool:
        with warnings.catch_warnings(action="ignore"):
            level, change = (adfuller(values, **lags)[1] for values in (prices[:, column], np.diff(prices[:, column])))
        return level >= _UNIT_ROOT_P > change

    def judge(index: int) -> Candidate:
        legs = [firsts[index], seconds[index]]
        pair = Pair.fitted(symbols[legs[0]], symbols[legs[1]], covariance[np.ix_(legs, legs)])
        if correlations[index] <= params.min_correlation:
            rejection = "too little correlation"
        elif p_values[index] >= params.max_p:
            rejection = "not cointegrated"
        elif not all(map(wanders, legs)):
            rejection = "a price fails the unit-root test"
        elif strict and corrected[index] >= params.max_p:
            rejection = "may be chance among so many"
        elif strict and validation and not _holds(pair, panel, fit, validation, params):
            rejection = "drifted apart in validation"
        else:
            rejection = ""
        return Candidate(pair, correlations.item(index), p_values.item(index), corrected.item(index), rejection)

    candidates = [judge(index) for index in sorted(tested, key=p_values.__getitem__)]
    chosen = next((candidate.pair for candidate in candidates if forced or not candidate.rejection), None)
    return Selection(symbols, covariance, len(firsts), candidates, chosen)


@cached
def _cointegration_p(prices: np.ndarray, firsts: np.ndarray, seconds: np.ndarray, **lags: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # statsmodels warns of near-identical prices
        return np.array([coint(prices[:, a], prices[:, b], **lags)[1] for a, b in zip(firsts, seconds, strict=True)])


def _holds(pair: Pair, panel: Panel, fit: range, validation: range, params: PairsParams) -> bool:
    spread = pair.log_spread(panel)
    later = (spread[validation.start : validation.stop] - spread[fit.start : fit.stop].mean()) / pair.deviation
    return np.sqrt(np.mean(later**2)) <= _CONFIRMED_WITHIN and np.abs(later).max() <= (params.break_at or np.inf)
