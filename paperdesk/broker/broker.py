"""The broker as Python sees it."""

from collections.abc import Iterable

import numpy as np

from ..market.panel import Panel
from ..market.times import DAY
from ..market.venues import VENUES, currency_of
from . import engine
from .dtypes import ACCOUNT, ENTRY, INSTRUMENT, LOT, MAX_ENTRIES_PER_POSITION, MAX_TAX_LOTS, POSITION, VENUE_FLAGS
from .enums import Reason, Request, RequestKind
from .instruments import instruments
from .rates import rate_periods
from .terms import Terms


class Broker:
    """The books of one account or thousands, on one panel and the same terms.

    Each account has its own place in time, and a position for each of its `columns` of the panel.
    `recorded` keeps a journal of every entry and an equity curve, which training does without.
    """

    def __init__(self, panel: Panel, terms: Terms, columns: np.ndarray | None = None, recorded: bool = True) -> None:
        columns = np.arange(len(panel.symbols))[None] if columns is None else columns
        count, slots = columns.shape
        venue = VENUES[panel.market]
        self.panel = panel.read_only()
        self.currency = currency_of(panel.market, panel.symbols)
        self.initial_cash = terms.opening_cash(self.currency)
        self._rate_periods = rate_periods(panel.market, terms)
        self._opening = _opening_account(panel, terms, self.initial_cash, self.currency.decimals)
        self._flat = _flat_positions(panel, terms)

        self.accounts = self._opening.repeat(count)
        self.positions = self._flat[columns]
        # Views of single fields, which take longer to make than a request takes to place.
        self._requests = self.positions["request"], self.positions["amount"], self.positions["refused"]
        self._together, self._unlevered = self.accounts["together"], self.accounts["unlevered"]
        self.lots = np.zeros((count, slots, MAX_TAX_LOTS if "dividend_tax_month" in venue.costs else 0), LOT)
        self._scratch = np.zeros(slots, np.int64)
        self.curves = np.zeros((count, max(len(panel), 1) if recorded else 0))
        self._journals = np.zeros((count, 64 + 2 * MAX_ENTRIES_PER_POSITION * slots if recorded else 0), ENTRY)

    def restart(self, which: np.ndarray | slice, rows: np.ndarray | int, columns: np.ndarray | None = None) -> None:
        """Reopen accounts with their first cash. Their next bar is the one in `rows`."""
        self.accounts[which] = self._opening[0]
        self.accounts["row"][which] = np.subtract(rows, 1)
        self.positions[which] = self._flat[self.positions["column"][which] if columns is None else columns]

    def move_to(self, panel: Panel, row: int) -> None:
        """Go on in a panel of the same symbols, where `row` is every account's next bar.

        An account that holds something reads its last closes from the row before, so keep that row.
        """
        self.panel = panel.read_only()
        self.accounts["row"] = row - 1
        if 0 < self.curves.shape[1] < len(panel):
            self.curves = np.zeros((len(self.accounts), len(panel)))

    def advance(self, count: int = 1) -> None:
        """Take every account through its next bars: actions, fills at the open, marks, risk limits."""
        panel, accounts = self.panel, self.accounts
        while True:
            arrays = accounts, self.positions, self.lots, self._journals, self.curves, self._scratch
            count = engine.advance(panel.bars, panel.clock, self._rate_periods, *arrays, count)
            if not count:
                return
            self._journals = np.concatenate([self._journals, self._journals], axis=1, dtype=ENTRY)

    def place(
        self,
        requests: Iterable[tuple[int, Request]],
        together: bool = False,
        unlevered: bool = False,
        account: int = 0,
    ) -> None:
        """Queue a request for each slot until the next open, replacing what stood for its symbol."""
        kinds, amounts, refusals = self._requests
        if self._together[account] and not together:
            # Legs that still wait stay tied, or one of them could fill alone.
            requests = list(requests)
            together = bool(np.delete(kinds[account], [slot for slot, _ in requests]).any())
        self._together[account] = together
        self._unlevered[account] = unlevered
        for slot, request in requests:
            kinds[account, slot] = int(request.kind)
            amounts[account, slot] = request.amount
            refusals[account, slot] = 0

    def place_many(self, kinds: np.ndarray | int, amounts: np.ndarray, where: np.ndarray | bool = True) -> None:
        """Queue requests for all accounts at once, in the slots that `where` selects. Arrays are accounts × slots."""
        queued_kinds, queued_amounts, _ = self._requests
        np.copyto(queued_kinds, kinds, "unsafe", where)
        np.copyto(queued_amounts, amounts, "unsafe", where)

    def clear(self, account: int = 0) -> None:
        """Queue the closing of every position, and withdraw all other requests."""
        positions = self.positions[account]
        positions["request"] = (positions["quantity"] != 0) * RequestKind.WEIGHT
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

    def slippage(self, value: float) -> np.ndarray:
        """Return the slippage of a day's first order of this value, as a share of the price, by bar and symbol."""
        shares = np.zeros(self.panel.bars.shape)
        engine.slippage(self.panel.bars, self._opening[0], self._flat, float(value), shares)
        return shares

    def fee_rates(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return each symbol's fees on the panel's last day.

        They are the shares of a purchase's and of a sale's value, and the least fee of one fill.
        """
        starts = self._rate_periods["since"][:, 0]
        rates = self._rate_periods[starts.searchsorted(self.panel.clock["day"][-1], "right") - 1][self._flat["board"]]
        own_taker = self._flat["taker_fee"]
        taker = np.where(rates["taker_overrides"] | np.isnan(own_taker), rates["taker"], own_taker)
        either = rates["commission"] + rates["transfer"] + taker
        selling = either + rates["stamp_sell"] + rates["sec_per_million"] / 1e6
        return either + rates["stamp_buy"], selling, float(rates["min_commission"].max())

    def take_journal(self, account: int = 0) -> np.ndarray:
        """The entries made since the last call."""
        entries = self._journals[account, : self.accounts["entries"][account]].copy()
        self.accounts["entries"][account] = 0
        return entries


def _opening_account(panel: Panel, terms: Terms, cash: float, decimals: int) -> np.ndarray:
    """Return an array of one ACCOUNT record, as it is before its first bar."""
    account, venue = np.zeros(1, ACCOUNT), VENUES[panel.market]
    for name in ("cash", "equity", "peak", "halt_peak", "day_start_equity"):
        account[name] = cash
    account["row"] = -1
    account["has_daily_bars"] = panel.interval == DAY
    account["scale"] = 10**decimals
    if terms.estimates_slippage:
        account["spread_multiplier"] = terms.cost_multiplier
        account["impact_coefficient"] = terms.cost_multiplier * terms.impact
    else:
        account["fixed_slippage"] = terms.cost_multiplier * (terms.slippage or 0) / 10_000
    account["volume_cap"] = terms.volume_cap
    account["haircut"] = terms.haircut
    account["write_down_start"], account["write_down_end"] = venue.write_down_days
    for name in VENUE_FLAGS:
        account[name] = getattr(venue, name)
    for name, limit in terms.risk:
        account[name] = limit or np.inf
    return account


def _flat_positions(panel: Panel, terms: Terms) -> np.ndarray:
    """Return an empty POSITION record for each symbol, with the symbol's rules and its own fees under these terms."""
    positions = np.zeros(len(panel.symbols), POSITION)
    positions[list(INSTRUMENT)] = instruments(panel)
    for name in ("taker_fee", "borrow_fee"):
        positions[name] *= terms.cost_multiplier if terms.costs == "market" else np.nan
    return positions
