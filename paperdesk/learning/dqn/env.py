"""These definitions are in `learner`."""

from .learner import BrokerEnv, VectorEnv  # noqa: F401
