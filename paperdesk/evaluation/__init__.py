"""Skill or luck: walk-forward evaluation, tuning, and the workers that run them."""
