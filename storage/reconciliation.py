"""Checks that the fills and charges which an earlier release stored add up to the account's books."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, cast

from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import VENUES, Market

from .ledger import RawConnection
from .tables import Account, RuleChange

_QUANTITY_TOLERANCE = 1e-6


class Mismatch(Exception):
    """The record and what was computed from it differ at a bar."""

    def __init__(self, bar: int, what: str, recorded: Any, computed: Any) -> None:
        self.bar, self.what, self.recorded, self.computed = bar, what, recorded, computed


class _Entry(NamedTuple):
    symbol: str
    event: str
    quantity: float
    price: float
    fee: float
    cash: float


class Reconciler:
    """Rebuilds cash, positions and equity from the journal alone, with no broker, and compares each with the record."""

    def __init__(self, record: RawConnection, account: Account, change: RuleChange) -> None:
        self._record, self._account_id, self._change = record, account.id, change
        self._market: Market = cast(Market, account.market)
        self._unit = 10.0 ** -account.currency_rules().decimals
        self._cash, self._fees = account.initial_cash, 0.0
        self._quantities: dict[str, float] = defaultdict(float)
        self._receivable = 0.0
        self._receivable_error = 0.0  # each dividend was rounded by itself
        self._errors: dict[str, float] = defaultdict(float)  # so was each fee that was taken in kind
        self.steps = self.fills = 0

    def run(self) -> None:
        """Raise Mismatch at the first step whose books do not follow from its entries."""
        entries = dict(self._by_bar("SELECT bar, symbol, event, quantity, price, fee, cash FROM entry", "bar, id"))
        for bar, [(equity, cash)] in self._by_bar("SELECT bar, equity, cash FROM step", "bar"):
            prices = self._prices(bar)
            self._earn_dividends(prices)
            for entry in entries.pop(bar, []):
                self._post(bar, _Entry(*entry))
            self._compare(bar, "cash", cash, self._cash, self._unit / 2)
            self._cash = cash
            self._compare_equity(bar, equity, prices)
            self.steps += 1
        for bar in entries:
            raise Mismatch(bar, "decision", "none, though its bar has entries", "one for each bar")
        self._compare_books()

    def _by_bar(self, selection: str, order: str) -> Iterator[tuple[int, list[Any]]]:
        statement = f"{selection} WHERE account_id = ? AND bar <= ? ORDER BY {order}"
        rows = self._record.execute(statement, self._account_id, self._change.last_bar)
        return ((bar, [row[1:] for row in own]) for bar, own in groupby(rows, itemgetter(0)))

    def _prices(self, bar: int) -> dict[str, tuple[float, float]]:
        """Return each symbol's mark and dividend."""
        statement = "SELECT symbol, mark, dividend FROM bar WHERE account_id = ? AND bar = ?"
        rows = self._record.execute(statement, self._account_id, bar)
        return {symbol: (mark, dividend) for symbol, mark, dividend in rows}

    def _earn_dividends(self, prices: dict[str, tuple[float, float]]) -> None:
        for symbol, (_, dividend) in prices.items():
            if dividend and symbol in self._quantities:
                self._receivable += self._quantities[symbol] * dividend
                self._receivable_error += self._unit + self._errors[symbol] * dividend

    def _post(self, bar: int, entry: _Entry) -> None:
        change = entry.quantity
        if entry.event == "trade" and entry.quantity:
            in_kind = VENUES[self._market].takes_fee_in_kind and entry.quantity > 0
            due = -entry.quantity * entry.price - (0 if in_kind else entry.fee)
            self._compare(bar, f"cash of the fill in {entry.symbol}", entry.cash, due, self._unit)
            if in_kind:
                change -= entry.fee / entry.price
                self._errors[entry.symbol] += self._unit / entry.price + 1e-8
            self._fees += entry.fee
            self.fills += 1
        if entry.event == "dividend":
            self._receivable -= entry.cash
        self._cash += entry.cash
        self._quantities[entry.symbol] += change

    def _compare_equity(self, bar: int, equity: float, prices: dict[str, tuple[float, float]]) -> None:
        computed, error = self._cash + self._receivable, self._unit + self._receivable_error
        for symbol, (mark, _) in prices.items():
            if symbol in self._quantities:
                computed += self._quantities[symbol] * mark
                error += self._errors[symbol] * mark
        self._compare(bar, "equity", equity, computed, error)

    def _compare_books(self) -> None:
        """Compare the sums with the books from which the present rules went on."""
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
            errors[canonical_symbol(symbol, self._market)] += self._errors[symbol]
        for symbol in held | summed:
            tolerance = _QUANTITY_TOLERANCE + errors[symbol]
            self._compare(bar, f"position in {symbol}", held[symbol], summed[symbol], tolerance)

    @staticmethod
    def _compare(bar: int, what: str, recorded: float, computed: float, tolerance: float) -> None:
        if not math.isclose(recorded, computed, rel_tol=1e-12, abs_tol=tolerance):
            raise Mismatch(bar, what, recorded, round(computed, 8))
