"""Estimates each symbol's spread, volatility and traded value from its earlier bars, and flags stale or wild bars.

Bars are summed in blocks of calendar days, and an estimate reads a fixed number of blocks. A block's sums depend on its
own bars alone, and are always added in the same order. So the daemon, which loads only `estimation_start` onward, gets
the same bits as a replay of the whole history. docs/costs.md gives the method in words.

The spread is measured with EDGE (Ardia, Guidotti and Kroencke, 2024) and with Roll's (1984) estimator.
"""

from .estimator import LiquidityEstimator, estimate_liquidity, estimation_start

__all__ = ["LiquidityEstimator", "estimate_liquidity", "estimation_start"]
