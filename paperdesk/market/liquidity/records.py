"""The records in which the estimator keeps each symbol's sums and state, and its settings."""

from dataclasses import fields

import numpy as np

from ..rules import Liquidity

# The counts and sums that are kept for each symbol in each block.
SUM_NAMES = (
    "bars",  # with a trade
    "days",  # with a bar
    "value",  # traded
    "returns",  # from one traded bar's close to the next
    "return_squares",
    "changes",  # returns that are not zero
    "change_sizes",
    "volume_changes",
    "ranges",  # bars whose high is above their low
    "pairs",  # of neighbouring bars with opens, which the next six sums cover
    "copied_opens",  # that equal the close before
    "inside_prints",  # the mean of two counts: how many of high and low differ from the open, and the close before
    "range_moment",  # the two moments of EDGE
    "range_moment_squares",
    "gap_moment",
    "gap_moment_squares",
    "roll_moment",
    "roll_moment_squares",
    "lag_two",  # the products of returns that are two bars apart
    "lag_two_squares",
)
SUMS = np.dtype([(name, "f8") for name in SUM_NAMES])

# The state that is carried from one of a symbol's bars to the next, with its initial values.
STATE_FIELDS = {
    # These two never change.
    "dollars": 1.0,  # the value of one unit of its currency
    "stated_half_spread": np.nan,
    # Its last bar, adjusted for the actions since.
    "open": np.nan,
    "high": np.nan,
    "low": np.nan,
    "close": np.nan,
    "volume": np.nan,
    "close_before": np.nan,
    "has_paused": 0.0,  # a row without a trade has passed since then
    # Within the current block.
    "last_return": 0.0,
    "return_before": 0.0,
    "day": np.nan,
    "day_began": 0.0,
    "time": 0.0,
    "max_move": 0.0,  # larger moves are clipped in the spread's moments, where one wild print would drown the rest
    "price_scale": 1.0,  # the smallest power of ten that makes every close whole
    # The estimates in force.
    "earlier_price_scale": 1.0,
    "is_young": 1.0,
    "misprint_gap": 0.0,
    "half_spread": 0.0,
    "volatility": 0.0,
    "daily_value": 0.0,
}
STATE = np.dtype([(name, "f8") for name in STATE_FIELDS])

# What the compiled code needs to know of the market and the interval.
SETTINGS = np.dtype(
    [
        ("is_daily", "?"),
        ("bar_share", "f8"),  # of a session
        ("session_seconds", "f8"),
        ("renewal_seconds", "i8"),
        ("min_misprint_gap", "f8"),
        *((field.name, "f8") for field in fields(Liquidity)),
        # The minimum and maximum number of standard errors by which each estimator's moment must be above zero.
        ("edge_errors", "f8", 2),
        ("roll_errors", "f8", 2),
    ],
    align=True,
)
