"""These definitions are in `learner`."""

from .learner import Rollout, estimate_advantages  # noqa: F401
