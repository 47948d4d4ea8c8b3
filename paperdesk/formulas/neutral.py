"""Takes out of each day's values what industry and size explain. Arrays are days × stocks, and NaN is missing."""

from functools import cache

import numpy as np
from numba import njit

from ..market.industries import NO_INDUSTRY
from .ranks import ranks

_SCORE_STEPS = 2**16  # in the table of normal scores
_DECIMALS = 10  # what is smaller in a residual is rounding error, which must not be ranked


def neutral_scores(values: np.ndarray, industries: np.ndarray | None, sizes: np.ndarray | None) -> np.ndarray:
    """Return what `neutralize` leaves of the values' normal scores, given those of the sizes.

    Outliers then have no sway over the regression, and nothing is left of a value that only rises or falls with size.
    """
    size_scores = None if sizes is None else normal_scores(np.where(np.isnan(values), np.nan, sizes))
    return neutralize(normal_scores(values), industries, size_scores).round(_DECIMALS)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Return each day's ranks as quantiles of the standard normal distribution."""
    scaled = ranks(values)
    steps = (np.fmax(abs(scaled), 0) * (_SCORE_STEPS / 3**0.5) + 0.5).astype(np.intp)
    return np.sign(scaled) * _upper_normal_scores()[steps]


@cache
def _upper_normal_scores() -> np.ndarray:
    """Return the normal quantiles from the median up. Looking one up is ten times as fast as computing it."""
    from scipy.special import ndtri  # slow to import, and only neutral scores need it

    return ndtri(0.5 + 0.5 * np.arange(_SCORE_STEPS + 1) / (_SCORE_STEPS + 1))


def neutralize(values: np.ndarray, industries: np.ndarray | None, sizes: np.ndarray | None) -> np.ndarray:
    """Return the residuals of each day's regression of the values on a constant for each industry, and on size.

    `industries` are the codes of `Industries.on`. Either may be None. A stock of unknown size counts as average.
    """
    groups = np.zeros(values.shape, np.int32) if industries is None else (industries - NO_INDUSTRY).astype(np.int32)
    groups, group_count = np.ascontiguousarray(groups), int(groups.max(initial=0)) + 1
    residuals = _less_group_means(np.ascontiguousarray(values, float), groups, group_count)
    if sizes is None:
        return residuals
    # By the Frisch-Waugh theorem, the slope is that between the two sides' own residuals.
    _take_out(_less_group_means(np.where(np.isnan(values), np.nan, sizes), groups, group_count), residuals)
    return residuals


@njit(cache=True, nogil=True)
def _less_group_means(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    residuals = np.empty(values.shape)
    for day in range(len(values)):
        totals, counts = np.zeros(group_count), np.zeros(group_count)
        for stock, value in enumerate(values[day]):
            if not np.isnan(value):
                totals[groups[day, stock]] += value
                counts[groups[day, stock]] += 1
        for group, count in enumerate(counts):
            totals[group] /= max(count, 1)
        for stock, value in enumerate(values[day]):
            residuals[day, stock] = value - totals[groups[day, stock]]
    return residuals


@njit(cache=True, nogil=True)
def _take_out(exposures: np.ndarray, values: np.ndarray) -> None:
    """Subtract from each day's values their regression on the exposures, without a constant. NaN is no exposure."""
    for day in range(len(values)):
        products = squares = 0.0
        for stock, exposure in enumerate(exposures[day]):
            if not np.isnan(exposure):
                products += exposure * values[day, stock]
                squares += exposure * exposure
        for stock, exposure in enumerate(exposures[day]):
            if squares > 0 and not np.isnan(exposure):
                values[day, stock] -= products / squares * exposure
