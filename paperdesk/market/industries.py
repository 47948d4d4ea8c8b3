"""Each symbol's industry on each day, with a stand-in for symbols that have none.

Vendors list the industries of the companies that exist today, so a missing industry gives away a later delisting.
Leaving such symbols out, or grouping them together, would let a strategy avoid them with hindsight. Instead each one
borrows the industry of the symbol before it in alphabetical order, among those that traded that day and have one.
"""

from functools import cached_property

import numpy as np

from .panel import Panel

NO_INDUSTRY = -1


class Industries:
    """The industries of a panel's symbols, as codes that index `names`."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.names = tuple(sorted({security.industry for security in panel.securities if security.industry}))
        codes = {name: code for code, name in enumerate(self.names)}
        self.own = np.array([codes.get(each.industry or "", NO_INDUSTRY) for each in panel.securities], np.int32)

    def on(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return rows × symbols of codes, own or borrowed. They are NO_INDUSTRY on a day with nothing to borrow."""
        bars, order = self._panel.bars, self._alphabetical
        can_lend = ((bars["close"][rows] > 0) & bars["member"][rows] & (self.own != NO_INDUSTRY))[:, order]
        lenders = np.maximum.accumulate(np.where(can_lend, np.arange(len(order), dtype=np.int32), -1), axis=1)
        lenders = np.where(lenders < 0, lenders[:, -1:], lenders)  # the first symbols borrow from the last
        borrowed = np.append(self.own[order], np.int32(NO_INDUSTRY))[lenders]
        return np.where(self.own == NO_INDUSTRY, borrowed[:, order.argsort()], self.own)

    @cached_property
    def _alphabetical(self) -> np.ndarray:
        return np.argsort(self._panel.symbols)
