"""Dated market rules, fills, books and risk limits, compiled for one account or thousands."""
