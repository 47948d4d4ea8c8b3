"""These definitions are in `performance`."""

from .performance import COMPACT_METRICS, METRICS, Metric  # noqa: F401
