"""Checking that the fills and charges which an earlier release stored add up to the account's books."""

import json
import math
from collections import defaultdict
from typing import Any, cast

from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import VENUES, Market

from ...storage.steps import JournalRow, RecordedAccount
from ...storage.tables import Account, RuleChange

_QUANTITY_TOLERANCE = 1e-6


class Mismatch(Exception):
    """Raised when a value in the ledger differs from the one that `verify` recomputed for the same bar."""

    def __init__(self, bar: int, what: str, recorded: Any, computed: Any) -> None:
        self.bar, self.what, self.recorded, self.computed = bar, what, recorded, computed


class Reconciler:
    """Adds up cash, positions and equity from the journal alone, with no broker, and compares each with the ledger."""

    def __init__(self, recorded: RecordedAccount, account: Account, change: RuleChange) -> None:
        self._recorded, self._change = recorded, change
        self._market: Market = cast(Market, account.market)
        self._unit = 10.0 ** -account.currency_rules().decimals
        self._cash = account.initial_cash
        self._fees = 0.0
        self._quantities: dict[str, float] = defaultdict(float)
        self._receivable = 0.0
        self._receivable_error = 0.0  # the rounding error that the dividends may add up to
        self._quantity_errors: dict[str, float] = defaultdict(float)  # the same for each symbol's fees taken in kind
        self.steps = self.fills = 0

    def run(self) -> None:
        """Raise Mismatch unless the journal adds up to each step's balances and the books, until the rules changed."""
        previous = -math.inf
        for bar, equity, cash in self._recorded.balances(self._change.last_bar):
            prices = self._recorded.prices(bar)
            self._earn_dividends(prices)
            for entry in self._entries_at(bar, previous):
                self._post(bar, entry)
            self._compare(bar, "cash", cash, self._cash, self._unit / 2)
            self._cash = cash
            self._compare_equity(bar, equity, prices)
            self.steps += 1
            previous = bar
        self._entries_at(self._change.last_bar + 1, previous)
        self._compare_books()

    def _entries_at(self, bar: int, previous: float) -> list[JournalRow]:
        """Return the journal's entries of a step. Raise Mismatch if any lies between it and the `previous` one."""
        entries = self._recorded.journal(previous, bar)
        if entries and entries[0].bar != bar:
            raise Mismatch(entries[0].bar, "decision", "none, though its bar has entries", "one for each bar")
        return entries

    def _earn_dividends(self, prices: dict[str, tuple[float, float]]) -> None:
        for symbol, (_, dividend) in prices.items():
            if dividend and symbol in self._quantities:
                self._receivable += self._quantities[symbol] * dividend
                self._receivable_error += self._unit + self._quantity_errors[symbol] * dividend

    def _post(self, bar: int, entry: JournalRow) -> None:
        change = entry.quantity
        if entry.event == "trade" and entry.quantity:
            in_kind = VENUES[self._market].takes_fee_in_kind and entry.quantity > 0
            expected = -entry.quantity * entry.price - (0 if in_kind else entry.fee)
            self._compare(bar, f"cash of the fill in {entry.symbol}", entry.cash, expected, self._unit)
            if in_kind:
                change -= entry.fee / entry.price
                self._quantity_errors[entry.symbol] += self._unit / entry.price + 1e-8
            self._fees += entry.fee
            self.fills += 1
        if entry.event == "dividend":
            self._receivable -= entry.cash
        self._cash += entry.cash
        self._quantities[entry.symbol] += change

    def _compare_equity(self, bar: int, equity: float, prices: dict[str, tuple[float, float]]) -> None:
        computed = self._cash + self._receivable
        error = self._unit + self._receivable_error
        for symbol, (mark, _) in prices.items():
            if symbol in self._quantities:
                computed += self._quantities[symbol] * mark
                error += self._quantity_errors[symbol] * mark
        self._compare(bar, "equity", equity, computed, error)

    def _compare_books(self) -> None:
        bar = self._change.last_bar
        totals = json.loads(next(row["totals"] for row in self._change.books if not row["is_benchmark"]))
        self._compare(bar, "final cash", totals["cash"], self._cash, self._unit / 2)
        self._compare(bar, "total of fees", totals["fees"], self._fees, self._unit / 2)
        self._compare(bar, "count of fills", totals["fills"], self.fills, 0)
        held, summed, errors = defaultdict(float), defaultdict(float), defaultdict(float)
        for position in self._change.positions:
            if not position["is_benchmark"]:
                held[canonical_symbol(position["symbol"], self._market)] += position["quantity"]
        for symbol, quantity in self._quantities.items():
            summed[canonical_symbol(symbol, self._market)] += quantity
            errors[canonical_symbol(symbol, self._market)] += self._quantity_errors[symbol]
        for symbol in held | summed:
            tolerance = _QUANTITY_TOLERANCE + errors[symbol]
            self._compare(bar, f"position in {symbol}", held[symbol], summed[symbol], tolerance)

    @staticmethod
    def _compare(bar: int, what: str, recorded: float, computed: float, tolerance: float) -> None:
        if not math.isclose(recorded, computed, rel_tol=1e-12, abs_tol=tolerance):
            raise Mismatch(bar, what, recorded, round(computed, 8))
