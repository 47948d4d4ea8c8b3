"""The labels that formulas should predict: each stock's later return, compared with the other stocks' of that day."""

from math import ceil

import numpy as np
from scipy.special import ndtri

from paperdesk import Panel, Terms
from paperdesk.factor_sheet.next_open import NextOpenReturns
from paperdesk.formulas.neutral import neutralize
from paperdesk.formulas.ranks import ranks, z_scores
from paperdesk.market.industries import Industries
from paperdesk.market.sizes import log_sizes
from paperdesk.market.tradability import forward_returns

from .params import FactorsParams

_DECAYING_SHARES = (0.1, 0.2, 0.5, 1.0)  # of the horizon
_RANK_RANGE = 12**0.5  # of ranks with a variance of 1


class Labels:
    """Computes labels for some rows of a panel, from no bar after the panel's end. Arrays are rows × symbols."""

    def __init__(self, panel: Panel, rows: np.ndarray, params: FactorsParams, tradable: np.ndarray) -> None:
        """Prepare the labels of the cells that are True in `tradable`."""
        self._panel, self._rows, self._params, self._tradable = panel, rows, params, tradable
        self._next_open = NextOpenReturns(panel, Terms()) if params.entry == "open" else None
        self._industries = Industries(panel).on(rows) if "industry" in params.neutral else None
        self._sizes = log_sizes(panel, rows) if "size" in params.neutral else None

    def over_horizon(self) -> np.ndarray:
        """Return the labels, as z-scores of each day. They are NaN for a stock that could not be bought."""
        shares = _DECAYING_SHARES if self._params.decay else (1.0,)
        returns = np.zeros(self._tradable.shape)
        for share in shares:
            returns += self._returns(0, ceil(share * self._params.horizon))
        return self._standardised(returns)

    def over(self, delay: int, bars: int) -> np.ndarray:
        """Return the labels of the returns over `bars` bars that begin `delay` bars later."""
        return self._standardised(self._returns(delay, bars))

    def _returns(self, delay: int, bars: int) -> np.ndarray:
        starts = self._rows + delay
        if self._next_open:
            return self._next_open.after(starts, bars)
        return forward_returns(self._panel, starts, starts + bars)

    def _standardised(self, returns: np.ndarray) -> np.ndarray:
        labels = np.where(self._tradable, returns, np.nan)
        if self._params.ranked:
            # Normal quantiles weigh the extremes, where a portfolio is made, more than ranks and less than returns do.
            labels = ndtri(ranks(labels) / _RANK_RANGE + 0.5)
        return z_scores(neutralize(labels, self._industries, self._sizes) if self._params.neutral else labels)
