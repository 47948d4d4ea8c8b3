"""Takes out of each day's values what industry and size explain. Arrays are days × stocks, and NaN is missing."""

import numpy as np

from ..market.industries import NO_INDUSTRY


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
