"""The Python interface to the compiled broker."""

import math
import mmap
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..market.bars import blank_bars
from ..market.panel import Panel
from ..market.times import DAY
from ..market.venues import VENUES, currency_of
from . import engine
from .dtypes import ACCOUNT, ENTRY, INSTRUMENT, LOT, MAX_ENTRIES_PER_POSITION, MAX_TAX_LOTS, POSITION, VENUE_FLAGS
from .enums import Reason, RequestKind
from .instruments import instruments, rate_periods
from .order_book import OrderBook
from .terms import Terms

_LARGE_ARRAY = 1 << 20  # bytes
_ENTRY_BYTES = np.dtype((np.void, ENTRY.itemsize))  # numpy copies these whole, and records field by field
_NONE_OR_WEIGHT = np.array([RequestKind.NONE, RequestKind.WEIGHT], np.int8)


class TradingTerms(NamedTuple):
    """What an account's next trades are estimated to cost, and which sizes are allowed. Arrays are by symbol.

    A trade of some value costs its side's rate plus `impact` × the square root of the value, as a share of the value.
    """

    buying: np.ndarray  # fees and the half spread, or fees and the fixed slippage
    selling: np.ndarray
    impact: np.ndarray
    commission: float  # the part of both rates that `min_commission` replaces in a small trade
    min_commission: float
    min_buy: np.ndarray  # the smallest quantity of a purchase
    step: np.ndarray  # quantities are multiples of this
    min_notional: np.ndarray  # the smallest value of an order
    position_cap: float  # the account's risk limit, which is infinite when off, as is the next
    gross_exposure: float


class Broker:
    """A simulated broker that keeps one account or thousands, all on the same panel and terms.

    Each account has its own current bar, and a position (a slot) for each of its `columns` of the panel.
    With `recorded`, the broker also keeps a journal of every entry and an equity curve, which training does not need.
    """

    def __init__(self, panel: Panel, terms: Terms, columns: np.ndarray | None = None, recorded: bool = True) -> None:
        columns = np.arange(len(panel.symbols))[None] if columns is None else columns
        count, slots = columns.shape
        self.panel = panel.read_only()
        self.currency = currency_of(panel.market, panel.symbols)
        self.initial_cash = terms.opening_cash(self.currency)
        self._rate_periods = rate_periods(panel.market, terms, self.currency)
        self._opening = _opening_account(panel, terms, self.initial_cash, self.currency.decimals)
        self._flat = _flat_positions(panel, terms)

        self.accounts = self._opening.repeat(count)
        self.positions = self._flat[columns]
        # These views are kept because making one takes longer than placing a request.
        self._requests = self.positions["request"], self.positions["amount"], self.positions["refused"]
        self._first_requests = tuple(view[0] for view in self._requests)
        self._first_quantities = self.positions["quantity"][0]
        self._request_cells = self._cells_of(0)
        self._together, self._unlevered = self.accounts["together"].data, self.accounts["unlevered"].data
        taxes_dividends = "dividend_tax_month" in VENUES[panel.market].costs
        zeros = _mostly_unused_zeros if recorded else np.zeros
        self.lots = zeros((count, slots, MAX_TAX_LOTS if taxes_dividends else 0), LOT)
        self.orders = OrderBook(self.accounts, self.positions)
        self._scratch, self._quotes = np.zeros(slots, np.int64), blank_bars(1, 1)[0]
        self.curves = np.zeros((count, max(len(panel), 1) if recorded else 0))
        self._journals = zeros((count, 64 + 2 * MAX_ENTRIES_PER_POSITION * slots if recorded else 0), ENTRY)
        self._run = self._bound_orders = None

    def restart(self, which: np.ndarray | slice, rows: np.ndarray | int, columns: np.ndarray | None = None) -> None:
        """Reset the accounts `which` to their opening cash, with `rows` as next bars and `columns` as symbols."""
        self.accounts[which] = self._opening[0]
        self.accounts["row"][which] = np.subtract(rows, 1)
        self.positions[which] = self._flat[self.positions["column"][which] if columns is None else columns]

    def move_to(self, panel: Panel, row: int) -> None:
        """Continue on another panel of the same symbols, in which `row` is every account's next bar.

        An account that holds something reads its last closes from the row before, so keep that row.
        """
        self.panel = panel.read_only()
        self.accounts["row"] = row - 1
        self._run = None
        if 0 < self.curves.shape[1] < len(panel):
            self.curves = np.zeros((len(self.accounts), len(panel)))

    def advance(self, count: int = 1) -> None:
        """Take every account through `count` bars of corporate actions, fills, marks and risk limits."""
        orders = self.orders
        has_changes, orders.has_changes = orders.has_changes, False
        if orders.records is not self._bound_orders:
            self._run = None
        while (left := (self._run or self._bind_and_run)(has_changes, count)) >= 0:
            self._enlarge_journals()  # the engine stopped early because one is full
            has_changes, count = has_changes and left == count, left

    def _enlarge_journals(self) -> None:
        count, room = self._journals.shape
        journals = np.zeros((count, 4 * room), _ENTRY_BYTES)  # the room takes no memory until it is written
        journals[:, :room] = self._journals.view(_ENTRY_BYTES)
        self._journals, self._run = journals.view(ENTRY), None

    def _bind_and_run(self, has_changes: bool, count: int) -> int:
        """Call the engine, and let `_run` call it directly from now on. Clear `_run` after replacing an array."""
        market = self.panel.bars, self.panel.clock, self._rate_periods
        books = self.accounts, self.positions, self.lots, self._journals, self.curves
        orders = self._bound_orders = self.orders.records
        has_orders = len(orders) > 0
        arrays = *market, *books, self._scratch, self._quotes, orders if has_orders else None
        left = engine.advance(*arrays, has_changes, count)
        self._run = partial(engine.advance_unchecked(has_orders), *arrays)
        return left

    def place(
        self,
        requests: Iterable[tuple[int, tuple[int, float]]],
        together: bool = False,
        unlevered: bool = False,
        account: int = 0,
    ) -> None:
        """Queue each (slot, request) pair for the next open, replacing any earlier request for that slot."""
        kinds, amounts, refusals = self._cells_of(account) if account else self._request_cells
        if self._together[account] and not together:
            # Legs that still wait stay tied, or one of them could fill alone.
            requests = list(requests)
            together = bool(np.delete(self._requests[0][account], list(dict(requests))).any())
        self._together[account] = together
        self._unlevered[account] = unlevered
        for slot, (kind, amount) in requests:
            kinds[slot], amounts[slot], refusals[slot] = kind, amount, 0

    def _cells_of(self, account: int) -> Any:
        return [view[account].data for view in self._requests]

    def place_many(self, kinds: np.ndarray | int, amounts: np.ndarray, where: np.ndarray | bool = True) -> None:
        """Queue requests for all accounts at once, in the slots that `where` selects. Arrays are accounts × slots."""
        queued_kinds, queued_amounts, _ = self._requests
        np.copyto(queued_kinds, kinds, "unsafe", where)
        np.copyto(queued_amounts, amounts, "unsafe", where)

    def clear(self) -> None:
        """Queue the closing of the first account's every position, and withdraw all its other requests."""
        kinds, amounts, refusals = self._first_requests
        amounts.fill(0)
        refusals.fill(0)
        kinds[:] = _NONE_OR_WEIGHT.take(self._first_quantities.astype(bool))
        self._together[0] = False

    def halt(self, reason: Reason, account: int = 0) -> None:
        """Close every position from the next open on, and refuse the agent's requests until `resume` is called."""
        positions = self.positions[account]
        self.accounts["halted"][account] = reason
        positions["forced"] = np.where(positions["quantity"], reason, Reason.NONE)
        positions["request"] = positions["amount"] = positions["refused"] = 0
        self.orders.records["halted"] = reason

    def resume(self, account: int = 0) -> None:
        """Let a halted account trade again, and measure the drawdown for its next halt from its present equity."""
        record = self.accounts[account]
        if record["halted"]:
            record["halted"] = Reason.NONE
            record["halt_peak"] = record["equity"]

    def slippage(self, value: float, rows: slice = slice(None)) -> np.ndarray:
        """Return the slippage of a day's first order of this value, as a fraction of the price, by bar and symbol."""
        bars = self.panel.bars[rows]
        fractions = np.zeros(bars.shape)
        engine.slippage(bars, self._opening[0], self._flat, float(value), fractions)
        return fractions

    def fee_rates(self, row: int = -1) -> tuple[np.ndarray, np.ndarray, float]:
        """Return arrays of the symbols' buying and selling fee rates, and the minimum commission, on a row's day."""
        rates, boards, symbol_taker = self._rates_on(row), self._flat["board"], self._flat["taker_fee"]
        taker = np.where(
            rates["taker_overrides"][boards] | np.isnan(symbol_taker), rates["taker"][boards], symbol_taker
        )
        both_sides = (rates["commission"] + rates["transfer"])[boards] + taker
        selling = both_sides + rates["stamp_sell"][boards] + rates["sec_per_million"][boards] / 1e6
        return both_sides + rates["stamp_buy"][boards], selling, float(rates["min_commission"][boards].max())

    def trading_terms(self, row: int) -> TradingTerms:
        """Return the TradingTerms as they are known at the close of this row."""
        # Slippage is a constant plus a multiple of the root of the value, so two small trades give both.
        value = self.initial_cash * 1e-6
        (spread,), (with_impact,) = (self.slippage(each, slice(row, row + 1)) for each in (1e-100, value))
        buying, selling, min_commission = self.fee_rates(row)
        return TradingTerms(
            buying + spread,
            selling + spread,
            (with_impact - spread) / math.sqrt(value),
            float(self._rates_on(row)["commission"].max()),
            min_commission,
            self._flat["min_buy"].copy(),
            self._flat["step"].copy(),
            self._flat["min_notional"].copy(),
            self._opening["position_cap"].item(),
            self._opening["gross_exposure"].item(),
        )

    def _rates_on(self, row: int) -> np.ndarray:
        """Return each board's RATES record on the day of this row."""
        starts = self._rate_periods["since"][:, 0]
        return self._rate_periods[starts.searchsorted(self.panel.clock["day"][row], "right") - 1]

    def take_journal(self, account: int = 0) -> np.ndarray:
        """Return the journal entries made since the last call, and empty the journal."""
        entries = self._journals[account, : self.accounts["entries"][account]].view(_ENTRY_BYTES).copy().view(ENTRY)
        self.accounts["entries"][account] = 0
        return entries


def _mostly_unused_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros that take memory only where they are written. A large array of numpy's takes it 2 MB at a time."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_ARRAY or not hasattr(mmap, "MADV_NOHUGEPAGE"):
        return np.zeros(shape, dtype)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):  # the kernel has no huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def _opening_account(panel: Panel, terms: Terms, cash: float, decimals: int) -> np.ndarray:
    account = np.zeros(1, ACCOUNT)
    venue = VENUES[panel.market]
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
    positions = np.zeros(len(panel.symbols), POSITION)
    positions[list(INSTRUMENT)] = instruments(panel)
    for name in ("taker_fee", "borrow_fee"):
        positions[name] *= terms.cost_multiplier if terms.costs == "market" else np.nan
    return positions
