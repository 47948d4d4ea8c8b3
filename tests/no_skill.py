"""Made-up returns of accounts with and without skill, for measuring a verdict's errors. Benchmarks share them."""

import pandas as pd

from paperdesk.metrics.factor_returns import MARKETS, SHORT_RATE, STYLES, TILTS, FactorReturns


def factors_of(market, rate=0.0, others=None):
    """Returns the factors of a universe with these returns. Those that are not named are zero."""
    columns = (
        {SHORT_RATE: rate} | dict.fromkeys(MARKETS, market) | dict.fromkeys([*TILTS, *STYLES], 0.0) | (others or {})
    )
    return FactorReturns(pd.DataFrame(columns), pd.DataFrame(columns=["years", "gain", "squares"], dtype=float))
