"""The broker as Python sees it."""

from collections.abc import Iterable
from datetime import date

import numpy as np

from ..market.panel import Panel
from ..market.times import day_number
from ..market.venues import currency_of
from . import engine
from .codes import Reason, Request
from .instruments import instrument
from .rates import ALWAYS, Dated
from .records import (
    ACCOUNT,
    CN,
    CRYPTO,
    ENTRY,
    INSTRUMENT,
    LOT,
    MOST_ENTRIES_A_POSITION,
    MOST_LOTS,
    POSITION,
    RATES,
    US,
)
from .terms import Terms


class Broker:
    """The books of one account or thousands, on one panel and the same terms.

    Each account has its own place in time, and a position for each of its `columns` of the panel.
    `recorded` keeps a journal of every entry and an equity curve, which training does without.
    """

    def __init__(self, panel: Panel, terms: Terms, columns: np.ndarray | None = None, recorded: bool = True) -> None:
        columns = np.arange(len(panel.symbols))[None] if columns is None else columns
        count, slots = columns.shape
        self.panel = panel
        self.currency = currency_of(panel.market, panel.symbols)
        self.initial_cash = terms.opening_cash(self.currency)
        self._eras = _eras(terms.dated_rates(panel.market))
        self._opening = _opening_account(panel, terms, self.initial_cash, self.currency.decimals)
        self._flat = np.zeros(len(panel.symbols), POSITION)
        self._flat[list(INSTRUMENT)] = [instrument(panel, n, self.currency) for n in range(len(self._flat))]

        self.accounts = self._opening.repeat(count)
        self.positions = self._flat[columns]
        self.lots = np.zeros((count, slots, MOST_LOTS if panel.market == "cn" else 0), LOT)
        self.curves = np.zeros((count, max(len(panel), 1) if recorded else 0))
        self._journals = np.zeros((count, 64 + 2 * MOST_ENTRIES_A_POSITION * slots if recorded else 0), ENTRY)

    def restart(self, which: np.ndarray | slice, rows: np.ndarray | int, columns: np.ndarray | None = None) -> None:
        """Reopen accounts with their first cash. Their next bar is the one in `rows`."""
        self.accounts[which] = self._opening[0]
        self.accounts["row"][which] = np.subtract(rows, 1)
        self.positions[which] = self._flat[self.positions["column"][which] if columns is None else columns]

    def move_to(self, panel: Panel, row: int) -> None:
        """Go on in a panel of the same symbols, where `row` is every account's next bar.

        An account that holds something reads its last closes from the row before, so keep that row.
        """
        self.panel = panel
        self.accounts["row"] = row - 1
        if 0 < self.curves.shape[1] < len(panel):
            self.curves = np.zeros((len(self.accounts), len(panel)))

    def advance(self, count: int = 1) -> None:
        """Take every account through its next bars: actions, fills at the open, marks, risk limits."""
        panel, accounts = self.panel, self.accounts
        while True:
            arrays = accounts, self.positions, self.lots, self._journals, self.curves
            count = engine.advance(panel.bars, panel.clock, self._eras, *arrays, count)
            if not count:
                return
            self._journals = np.concatenate([self._journals, self._journals], axis=1, dtype=ENTRY)

    def place(
        self,
        requests: Iterable[tuple[int, Request, float]],
        together: bool = False,
        unlevered: bool = False,
        account: int = 0,
    ) -> None:
        """Queue (slot, request, amount) for the next open, each replacing what stood for its symbol."""
        positions, books = self.positions[account], self.accounts[account]
        if books["together"] and not together:
            # Legs that still wait stay tied, or one of them could fill alone.
            requests = list(requests)
            together = bool(np.delete(positions["request"], [slot for slot, _, _ in requests]).any())
        books["together"], books["unlevered"] = together, unlevered
        kinds, amounts, refusals = positions["request"], positions["amount"], positions["refused"]
        for slot, request, amount in requests:
            kinds[slot], amounts[slot], refusals[slot] = int(request), amount, 0

    def clear(self, account: int = 0) -> None:
        """Queue the closing of every position, and withdraw all other requests."""
        positions = self.positions[account]
        positions["request"] = (positions["quantity"] != 0) * Request.WEIGHT
        positions["amount"] = positions["refused"] = 0
        self.accounts["together"][account] = False

    def halt(self, reason: Reason, account: int = 0) -> None:
        """Close every position from the next open on, and refuse the agent until `resume`."""
        positions = self.positions[account]
        self.accounts["halted"][account] = reason
        positions["forced"] = (positions["quantity"] != 0) * reason
        positions["request"] = positions["amount"] = positions["refused"] = 0

    def resume(self, account: int = 0) -> None:
        if (books := self.accounts[account])["halted"]:
            books["halted"], books["halt_peak"] = Reason.NONE, books["equity"]

    def take_journal(self, account: int = 0) -> np.ndarray:
        """The entries made since the last call."""
        entries = self._journals[account, : self.accounts["entries"][account]].copy()
        self.accounts["entries"][account] = 0
        return entries


def _opening_account(panel: Panel, terms: Terms, cash: float, decimals: int) -> np.ndarray:
    account = np.zeros(1, ACCOUNT)
    for name in ("cash", "equity", "peak", "halt_peak", "day_start_equity"):
        account[name] = cash
    account["slip"] = terms.slippage_bps(panel.market) / 10_000
    account["row"], account["scale"] = -1, 10**decimals
    account["volume_cap"], account["haircut"] = terms.volume_cap, terms.delisting_haircut
    account["market"] = {"us": US, "cn": CN, "crypto": CRYPTO}[panel.market]
    for name, limit in terms.risk:
        account[name] = limit or np.inf
    return account


def _eras(tables: dict[str, Dated]) -> np.ndarray:
    """One row of rates for each stretch of time in which none changes."""
    starts = sorted({ALWAYS}.union(*tables.values()))
    eras = np.zeros(len(starts), RATES)
    eras["since"] = [day_number(date.fromisoformat(start)) for start in starts]
    for name, table in tables.items():
        for start, rate in sorted(table.items()):
            eras[name][starts.index(start) :] = rate
    return eras
