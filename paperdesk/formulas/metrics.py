"""These definitions are in `evaluator`."""

from .evaluator import FactorMetrics, information_ratio, mean_of_known  # noqa: F401
