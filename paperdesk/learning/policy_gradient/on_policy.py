"""These definitions are in `algorithms`."""

from .algorithms import A2C, ON_POLICY, PPO, TRPO, OnPolicy, Reinforce  # noqa: F401
