"""These definitions are in `folds`."""

from .folds import DELAYED, DOUBLE_COSTS, DelayedReplayAgent, FoldJob, FoldResult  # noqa: F401
