"""These definitions are in `evaluator`."""

from .evaluator import (  # noqa: F401
    YEAR_OF_BARS,
    forward_returns,
    month_starts,
    require_daily,
    require_stocks,
    require_tradable,
    tradable,
)
