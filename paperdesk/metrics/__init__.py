"""Measures of an account's results: returns, risk, capacity and significance, with their labels and formats."""
