"""The size of each symbol: its market value where the data has share counts, and otherwise its traded value."""

import numpy as np

from .panel import Panel

SIZE_FIELDS = ("market_cap", "total_shares", "float_shares")  # the first that is known for a symbol gives its size


def market_values(panel: Panel, rows: np.ndarray | slice, fields: tuple[str, ...] = SIZE_FIELDS) -> np.ndarray:
    """Return rows × symbols of market values, each from the first of `fields` that is known for it, or else NaN."""
    marks = panel.bars["mark"][rows]
    values = np.full(marks.shape, np.nan)
    for name in (name for name in fields if name in panel.fields):
        known = panel.fields[name][rows] * (marks if name.endswith("shares") else 1)
        values = np.where(values > 0, values, known)
    return np.where(values > 0, values, np.nan)


def log_sizes(panel: Panel, rows: np.ndarray | slice) -> np.ndarray:
    """Return rows × symbols of log market values, or of log traded values on a day when no market value is known."""
    values, traded = market_values(panel, rows), panel.bars["daily_value"][rows]
    has_values = (values > 0).any(axis=1, keepdims=True)
    return np.log(np.where(has_values, values, np.where(traded > 0, traded, np.nan)))
