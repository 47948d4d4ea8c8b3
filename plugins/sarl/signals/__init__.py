"""Predictions of each symbol's next move, which the policy reads beside its prices."""
