"""Telling skill from luck: backtests, walk-forward evaluation, tuning, and the gate for promoting a model."""
