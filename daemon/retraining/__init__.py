"""Replacing the model that an account trades: retraining, promotion, rollback, and comparison of models."""
