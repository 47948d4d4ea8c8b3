"""Bringing features to one size, by figures from the training span alone."""

from typing import Literal

import numpy as np

Scaling = Literal["range", "standard"]
_MAX_DEVIATIONS = 4
_TAILS = 0.1, 99.9  # percentiles; a few wild prints must not squeeze all other values into one point


def fit_scale(rows: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Each column's centre, width, floor and ceiling. A column that never varied will always be zero."""
    if scaling == "range":
        centre, width, bounds = rows.min(axis=0), np.ptp(rows, axis=0), (0, 1)
    else:
        tame = rows.clip(*np.percentile(rows, _TAILS, axis=0))
        centre, width, bounds = tame.mean(axis=0), tame.std(axis=0), (-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    width = np.where(width > 1e-6 * np.abs(centre) + 1e-12, width, np.inf)
    return np.array([centre, width, *np.broadcast_to(np.array(bounds)[:, None], (2, len(centre)))], np.float32)


def rescale(features: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """In place. What is missing stays missing."""
    centre, width, floor, ceiling = scale
    features -= centre
    features /= width
    return features.clip(floor, ceiling, out=features)
