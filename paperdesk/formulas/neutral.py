"""Takes out of each day's values what industry and size explain. Arrays are days × stocks, and NaN is missing."""

from functools import cache

import numpy as np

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
    steps = np.rint(np.nan_to_num(abs(scaled)) * (_SCORE_STEPS / 3**0.5)).astype(np.intp)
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
    groups = np.zeros(values.shape, np.int32) if industries is None else industries - NO_INDUSTRY
    residuals = _less_group_means(values, groups)
    if sizes is None:
        return residuals
    # By the Frisch-Waugh theorem, the slope is that between the two sides' own residuals.
    exposures = np.nan_to_num(_less_group_means(np.where(np.isnan(values), np.nan, sizes), groups))
    products, squares = np.nansum(exposures * residuals, axis=1), (exposures**2).sum(axis=1)
    slopes = np.divide(products, squares, out=np.zeros(len(values)), where=squares > 0)
    return residuals - slopes[:, None] * exposures


def _less_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    known = ~np.isnan(values)
    cells = groups + (int(groups.max(initial=0)) + 1) * np.arange(len(values))[:, None]
    totals = np.bincount(cells.ravel(), np.where(known, values, 0).ravel())
    counts = np.bincount(cells.ravel(), known.ravel())
    return values - (totals / np.maximum(counts, 1))[cells]
