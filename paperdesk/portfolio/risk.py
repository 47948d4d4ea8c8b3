"""Estimates how stocks move together from their trailing returns, as a few factors plus each stock's own variance."""

from typing import NamedTuple

import numpy as np

RISK_BARS = 250  # of returns behind an estimate
MIN_BARS = 20  # fewer returns say too little about a stock
_HALF_LIFE = 90  # bars
_MAX_FACTORS = 24
_STATISTICAL_FACTORS = 10
_STOCKS_PER_FACTOR = 8  # with fewer, a factor would only fit the stocks' own noise
_PRIOR_BARS = 20  # the weight of the typical stock in a stock's own variance
_MAX_DEVIATIONS = 6  # a larger return is cut to this many of the typical stock's deviations


class RiskModel(NamedTuple):
    """The covariance of one bar's returns, which is `loadings.T @ loadings + diag(specific)`."""

    loadings: np.ndarray  # factors × stocks, on uncorrelated factors of variance 1
    specific: np.ndarray

    def variance(self, weights: np.ndarray) -> float:
        return float(np.square(self.loadings @ weights).sum() + self.specific @ weights**2)


def recency_weights(count: int) -> np.ndarray:
    """Return weights for that many bars, oldest first, which fall with age and sum to 1."""
    weights = 0.5 ** (np.arange(count)[::-1] / _HALF_LIFE)
    return weights / weights.sum()


def standardized(values: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    """Return z-scores by the mean and deviation `among` some values. They are 0 where missing, or if none differs."""
    known = np.isfinite(values)
    sample = values[known & among]
    if not len(sample) or not np.ptp(sample):
        return np.zeros(len(values))
    return np.where(known, (values - sample.mean()) / sample.std(), 0.0)


def estimate_risk(returns: np.ndarray, sizes: np.ndarray, industries: np.ndarray, usual_variance: float) -> RiskModel:
    """Return the RiskModel of bars × stocks of returns, with NaN where unknown, given log sizes and industry codes.

    Where the returns are too few to tell, the stocks are independent and have the `usual_variance`.
    """
    # The return that ends a suspension belongs to many bars.
    returns = np.where(np.isfinite(returns[:-1]), returns[1:], np.nan)
    returns = returns[np.isfinite(returns).any(axis=1)]
    known = np.isfinite(returns)
    if len(returns) < MIN_BARS or not returns[known].any():
        return RiskModel(np.zeros((0, len(sizes))), np.full(len(sizes), usual_variance))
    weights = recency_weights(len(returns))
    market = np.nanmean(returns, axis=1, keepdims=True)
    relative = np.where(known, returns - market, 0.0)  # a missing return counts as the market's
    largest = _MAX_DEVIATIONS * np.sqrt(np.square(relative[known]).mean())
    # From here on the rows are scaled, so that a sum of products over them is a covariance.
    roots = np.sqrt(weights)[:, None]
    market, relative = market * roots, relative.clip(-largest, largest) * roots
    coverage = weights @ known
    least = 1e-4 * np.square(market).sum() + 1e-4 * np.square(relative).sum(axis=0).mean()
    variances = _shrunk_variances(relative, coverage) + least

    betas = market[:, 0] @ relative / (np.square(market).sum() + least)
    common = market * (1 + betas)
    if len(sizes) >= 4 * _STOCKS_PER_FACTOR:
        exposures = _exposures([betas, sizes, np.log(variances), (relative * roots).sum(axis=0)], industries)
        weighted = exposures / variances
        factor_returns = np.linalg.lstsq(weighted @ exposures.T, weighted @ relative.T, rcond=1e-10)[0]
        common = market + factor_returns.T @ exposures
    count = min(_STATISTICAL_FACTORS, len(sizes) // _STOCKS_PER_FACTOR, len(returns) // MIN_BARS)
    residuals = market + relative - common
    components = _principal_series(residuals / np.sqrt(variances), count)
    common += components @ (components.T @ residuals)

    factors = _principal_series(common, min(_MAX_FACTORS, 1 + len(sizes) // _STOCKS_PER_FACTOR, len(returns) // 10))
    loadings = factors.T @ common
    return RiskModel(loadings, _shrunk_variances(market + relative - factors @ loadings, coverage) + least)


def _exposures(styles: list[np.ndarray], industries: np.ndarray) -> np.ndarray:
    """Return factors × stocks: a constant, each style's z-scores, and a 1 in each industry that is large enough."""
    codes, counts = np.unique(industries, return_counts=True)
    memberships = industries == codes[counts >= _STOCKS_PER_FACTOR // 2, None]
    return np.vstack([np.ones(len(industries)), *(standardized(style).clip(-3, 3) for style in styles), memberships])


def _principal_series(returns: np.ndarray, count: int) -> np.ndarray:
    """Return bars × `count` of the orthonormal series that explain most of the returns."""
    return np.linalg.eigh(returns @ returns.T)[1][:, ::-1][:, :count].copy()


def _shrunk_variances(scaled_returns: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Return each stock's variance over the weight of bars that it covers, drawn toward that of all stocks."""
    squares, prior = np.square(scaled_returns).sum(axis=0), _PRIOR_BARS / len(scaled_returns)
    return (squares + prior * squares.sum() / coverage.sum()) / (coverage + prior)
