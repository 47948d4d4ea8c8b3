"""Challengers, their verdicts, and the user's say in which model trades."""
