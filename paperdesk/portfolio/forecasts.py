"""Turns scores of any scale into expected returns."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

FORECAST_DAYS = 10  # the least time over which scores are expected to pay


class Forecast(NamedTuple):
    """Each stock's expected return over some bars, or NaN where it is unknown."""

    returns: np.ndarray
    bars: float
    allows_cash: bool = False  # a stock must then beat cash, and not only the other stocks

    @property
    def known_returns(self) -> np.ndarray:
        """The returns, with 0 where they are unknown."""
        return np.where(np.isnan(self.returns), 0.0, self.returns)


def normal_scores(scores: np.ndarray) -> np.ndarray:
    """Return the normal quantiles of the scores' ranks, less their mean. Ties share a rank, and NaN stays NaN."""
    known, result = np.isfinite(scores), np.full(len(scores), np.nan)
    if known.any():
        _, groups, counts = np.unique(scores[known], return_inverse=True, return_counts=True)
        quantiles = _half_rank_quantiles(len(groups))[2 * counts.cumsum() - counts][groups]
        result[known] = quantiles - quantiles.mean()
    return result


@lru_cache(maxsize=8)
def _half_rank_quantiles(count: int) -> np.ndarray:
    """Return the normal quantiles of 0, ½, 1, 1½ and so on out of `count`."""
    return ndtri(np.arange(2 * count + 1) / 2 / count)


def smoothed(
    values: np.ndarray, symbols: list[str], day: float, half_life: float, memory: dict[str, Any]
) -> np.ndarray:
    """Return each symbol's exponential average of its values, and keep it in `memory`. A NaN begins it again."""
    before = memory.get("averages", {"day": day, "of": {}})
    earlier = np.array([before["of"].get(symbol, np.nan) for symbol in symbols])
    kept = 0.5 ** ((day - before["day"]) / half_life)
    averages = np.where(np.isnan(earlier), values, kept * earlier + (1 - kept) * values)
    known = {symbol: average for symbol, average in zip(symbols, averages.tolist(), strict=True) if average == average}
    memory["averages"] = {"day": day, "of": known}
    return averages


def expected_returns(z_scores: np.ndarray, variances: np.ndarray, ic: float) -> np.ndarray:
    """Return IC × volatility × score (Grinold, 1994), given the stocks' specific variances over the forecast."""
    return ic * np.sqrt(variances) * z_scores
