"""Groups a journal into round trips, for a replay and a desk alike. This needs no numpy, so that `trades` is quick.

A round trip lasts from the fill that opens a position until the position is flat again. Its profit is all the cash
that it brought, so the profits of all round trips, less the interest on a margin loan, are the account's profit.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..market.rules import Venue
from ..market.times import DAY

Entry = tuple[int, str, str, float, float, float, float, str]  # label, symbol, event, quantity, price, fee, cash, cause
# Takes a symbol and the label of a dividend's payment, and returns the label of its ex-date.
ExDate = Callable[[str, int], int]

MAX_PAYMENT_DELAY = 120 * DAY  # from a dividend's ex-date
_SMALLEST = 1e-8  # of a quantity, and of an amount in a currency that takes fees in kind


@dataclass(slots=True)
class RoundTrip:
    """One position from its opening to its closing. Quantities are unsigned, and in shares as they are at its end."""

    symbol: str
    side: int  # 1 for a long position, and -1 for a short one
    opened: int  # a bar's label
    closed: int | None = None
    ended_by: str = ""  # such as "stop loss", "limit" or "delisting"; empty for a plain request
    held: float = 0.0
    entered: float = 0.0  # the quantity of all its entries
    entry_value: float = 0.0
    exited: float = 0.0
    exit_value: float = 0.0
    average_cost: float = 0.0  # of what is held, less the dividends paid since
    fees: float = 0.0  # with borrow fees and the tax on dividends
    dividends: float = 0.0
    profit: float = 0.0


class Holding(NamedTuple):
    """What an account's books have for a symbol at their last close."""

    symbol: str
    quantity: float
    value: float
    receivable: float  # dividends earned but not yet paid
    accrued_borrow: float


def position_change(venue: Venue, quantity: float, price: float, fee: float) -> float:
    """Return how much a journal entry changed its position, after any fee that was taken in the coin bought."""
    return quantity - fee / price if venue.takes_fee_in_kind and quantity > 0 and fee else quantity


class RoundTripMatcher:
    """Takes a journal's entries in order, and assigns each to a round trip."""

    def __init__(self, venue: Venue, ex_date: ExDate) -> None:
        self._venue, self._ex_date = venue, ex_date
        self.trips: list[RoundTrip] = []  # in the order of their opening
        self.open: dict[str, RoundTrip] = {}
        self._closed: defaultdict[str, list[RoundTrip]] = defaultdict(list)
        self._rounding: defaultdict[str, float] = defaultdict(float)  # how far `held` may be off, after fees in kind

    def add(self, entries: Iterable[Entry]) -> None:
        entries = iter(entries)
        for label, symbol, event, quantity, price, fee, cash, cause in entries:
            if event == "trade":
                self._trade(label, symbol, quantity, price, fee, cash, cause)
            elif event == "dividend":
                self._pay_dividend(label, symbol, cash)
            elif event in ("split", "adjustment"):
                self._split(label, self._latest(symbol, label), quantity, price, cash)
            elif event in ("borrow fee", "dividend tax"):
                self._charge(label, symbol, -cash)
            elif event == "merger":  # the next entry brings the acquirer's shares
                self._merge(label, symbol, quantity, cash, next(entries))
            elif event == "write back":
                self._write_back(label, symbol, quantity)
            elif event in ("delisting", "write off"):
                self._trade(label, symbol, quantity, price, 0.0, cash, event)

    def mark_to_market(self, label: int, holdings: Iterable[Holding]) -> None:
        """Add to the profits what the books hold or owe at the last bar. No entry may be added afterwards."""
        for symbol, quantity, value, receivable, accrued_borrow in holdings:
            if quantity or accrued_borrow:
                trip = self._latest(symbol, label)
                trip.held = abs(quantity)
                trip.profit += value - accrued_borrow
                trip.fees += accrued_borrow
            if receivable:
                self._pay_dividend(label, symbol, receivable)

    def _trade(
        self, label: int, symbol: str, quantity: float, price: float, fee: float, cash: float, cause: str
    ) -> None:
        trip = self.open.get(symbol)
        size = abs(quantity)
        if quantity < 0 and not (trip or self._venue.allows_shorts):  # a remainder that was too small to be seen
            self._latest(symbol, label).profit += cash
            return
        if trip and trip.side * quantity < 0:
            left = trip.held - size
            rounding = _SMALLEST / 2 + self._rounding[symbol]
            reverses = left < -rounding and self._venue.allows_shorts
            share = trip.held / size if reverses else 1.0  # the rest opens a position on the other side
            trip.exited += size * share
            trip.exit_value += size * share * price
            trip.fees += fee * share
            trip.profit += cash * share
            trip.held = left
            if left <= rounding:
                self._close(label, trip, cause)
            if not reverses:
                return
            trip, size, fee, cash = None, -left, fee * (1 - share), cash * (1 - share)
        trip = trip or self._open(label, symbol, 1 if quantity > 0 else -1)
        received = size
        if self._venue.takes_fee_in_kind:
            received = position_change(self._venue, size, price, fee)
            self._rounding[symbol] += _SMALLEST + (_SMALLEST / price if fee else 0.0)
        trip.held += received
        trip.entered += size
        trip.entry_value += size * price
        trip.average_cost += (price - trip.average_cost) * received / trip.held if trip.held else 0.0
        trip.fees += fee
        trip.profit += cash

    def _open(self, label: int, symbol: str, side: int) -> RoundTrip:
        trip = self.open[symbol] = RoundTrip(symbol, side, label)
        self.trips.append(trip)
        return trip

    def _close(self, label: int, trip: RoundTrip, cause: str) -> None:
        trip.closed, trip.ended_by, trip.held = label, cause, 0.0
        del self.open[trip.symbol]
        self._rounding[trip.symbol] = 0.0
        self._closed[trip.symbol].append(trip)

    def _latest(self, symbol: str, label: int) -> RoundTrip:
        closed = self._closed[symbol]
        return self.open.get(symbol) or (closed[-1] if closed else self._open(label, symbol, 1))

    def _charge(self, label: int, symbol: str, amount: float) -> None:
        """Charge the position that this bar has closed, if any, since a reversal's charges follow its fill."""
        closed = self._closed[symbol]
        trip = closed[-1] if closed and closed[-1].closed == label else self._latest(symbol, label)
        trip.fees += amount
        trip.profit -= amount

    def _pay_dividend(self, label: int, symbol: str, cash: float) -> None:
        """Credit the position that was held on the ex-date, which may have been closed since."""
        trip, closed = self._latest(symbol, label), self._closed[symbol]
        if closed and trip.opened > label - MAX_PAYMENT_DELAY:
            ex_date = self._ex_date(symbol, label)
            if trip.opened >= ex_date:
                trip = next((earlier for earlier in reversed(closed) if earlier.opened < ex_date), trip)
        trip.dividends += cash
        trip.profit += cash
        if trip.held:
            trip.average_cost -= cash / trip.held * trip.side

    def _split(self, label: int, trip: RoundTrip, change: float, price: float, cash: float) -> None:
        """Restate a position in new shares. `cash` is paid for a fraction of one, which counts as an exit."""
        held = trip.held + change * trip.side
        fraction = abs(cash) / price if cash else 0.0
        if trip.held and held + fraction > 0:
            ratio = (held + fraction) / trip.held
            trip.entered *= ratio
            trip.exited *= ratio
            trip.average_cost /= ratio
        trip.held = held
        trip.exited += fraction
        trip.exit_value += abs(cash)
        trip.profit += cash
        if held < _SMALLEST and trip.closed is None:
            self._close(label, trip, "split")

    def _merge(self, label: int, symbol: str, quantity: float, cash: float, received: Entry) -> None:
        """Carry a position on under its new symbol. If that is held already, close it into that position."""
        _, acquirer, _, shares, price, *_ = received
        if shares and symbol in self.open and acquirer not in self.open:
            trip = self.open[acquirer] = self.open.pop(symbol)
            trip.symbol = acquirer
            self._closed[symbol].append(trip)  # the old symbol may still pay it a dividend
            self._split(label, trip, shares + quantity, price, cash)
            return
        value = shares * price
        self._trade(label, symbol, quantity, abs((value + cash) / quantity), 0.0, value + cash, "merger")
        if shares:
            self._trade(label, acquirer, shares, price, 0.0, -value, "merger")

    def _write_back(self, label: int, symbol: str, shares: float) -> None:
        """Take up again the round trip that a write-off had ended, since its shares have a price once more."""
        closed = self._closed[symbol]
        if symbol in self.open or not closed or closed[-1].ended_by != "write off":
            self._trade(label, symbol, shares, 0.0, 0.0, 0.0, "")
            return
        trip = self.open[symbol] = closed.pop()
        trip.closed, trip.ended_by, trip.held = None, "", shares
        trip.exited = max(trip.exited - shares, 0.0)
