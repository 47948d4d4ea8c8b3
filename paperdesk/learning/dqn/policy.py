"""These definitions are in `learner`."""

from .learner import Policy  # noqa: F401
