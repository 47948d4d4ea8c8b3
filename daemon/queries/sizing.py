"""The quantities that requests come to, as the broker will size them at the next open.

The broker's own sizing is compiled, and takes a second to load. This follows it from the ledger alone, and a test
compares the two. It cannot know the next bar: its prices, volume, corporate actions and new estimates of costs.
"""

import math
from collections.abc import Iterable

from paperdesk.broker.enums import Reason, RequestKind
from paperdesk.broker.terms import MAX_SLIPPAGE, Terms
from paperdesk.market.rules import Board

from ...storage.account_record import AccountRecord
from ...storage.format8.quotes import Quote
from ...storage.reader import AccountSnapshot
from ...storage.tables import Position


class Sizer:
    """Turns requests into quantities at the last close, by the market's lot rules and the account's risk limits."""

    def __init__(
        self, record: AccountRecord, snapshot: AccountSnapshot, label: int, equity: float, others: Iterable[str] = ()
    ) -> None:
        """Read the closes of the positions, and of the `others` among the symbols that will be sized."""
        self._record, self._equity = record, max(equity, 0.0)
        config = snapshot.version.config
        self._terms = Terms.model_validate({key: config[key] for key in Terms.model_fields if key in config})
        self._quotes = record.quotes(label, {*others, *(held.symbol for held in snapshot.positions)})
        self._gross = sum(abs(p.quantity) * self.close(p.symbol) * (1 - p.written_down) for p in snapshot.positions)
        today = record.session_of(label).isoformat()
        self._rates = {
            name: max(((day, rate) for day, rate in table.items() if day <= today), default=("", 0.0))[1]
            for name, table in self._terms.dated_rates(record.market).items()
        }

    def close(self, symbol: str) -> float:
        """Return a symbol's last close, or zero if it has none."""
        quote = self._quotes.get(symbol)
        return quote.mark if quote and quote.mark > 0 else 0.0

    def wanted(self, held: Position) -> float:
        """Return the signed quantity that would meet a position's request."""
        if held.request == RequestKind.ORDER:
            return round(held.amount, 8)
        if held.request == RequestKind.POSITION or not held.amount:
            return round(held.amount - held.quantity, 8)
        if not (close := self.close(held.symbol)):
            return math.copysign(1.0, held.amount)
        target, kept = held.amount * self._equity / close, max(held.quantity, 0.0)
        if target > kept:  # a purchase leaves room for its own costs
            target = kept + (target - kept) / self._cost_factor(held.symbol, (target - kept) * close)
        size = self._in_lots(held, target - held.quantity)
        return math.copysign(size, target - held.quantity) if size or held.quantity else round(target, 8)

    def allowed(self, held: Position, wanted: float) -> tuple[float, Reason]:
        """Return the unsigned part of a trade that can be made, and why it is less. Call it in the broker's order."""
        close = self.close(held.symbol)
        closing = abs(held.quantity) if held.quantity * wanted < 0 else 0.0
        freed = close * (1 - held.written_down)
        limits = {Reason.NONE: abs(wanted)}
        if wanted < 0 and not self._record.venue.allows_shorts:
            limits[Reason.NO_SHORTING] = held.quantity
        for reason, multiple, used in (
            (Reason.POSITION_CAP, self._terms.risk.position_cap, (abs(held.quantity) - closing) * close),
            (Reason.GROSS_EXPOSURE, self._terms.risk.gross_exposure, self._gross - closing * freed),
        ):
            if multiple and close:
                limits[reason] = round(closing + max(multiple * self._equity - used, 0.0) / close, 8)
        cut = min(limits, key=limits.__getitem__)
        size = self._in_lots(held, math.copysign(limits[cut], wanted))
        min_notional = self._record.security(held.symbol).min_notional
        min_notional = self._record.currency.min_notional if min_notional is None else min_notional
        if size != closing and 0 < size * close < min_notional:
            size, cut = 0.0, cut or Reason.MIN_NOTIONAL
        self._gross += max(size - closing, 0.0) * close - min(size, closing) * freed
        return size, cut or (Reason.LOT_SIZE if size < abs(wanted) else Reason.NONE)

    def _board(self, symbol: str) -> Board:
        venue = self._record.venue
        return venue.board_of(symbol, self._record.security(symbol).rules) or venue.boards[0]

    def _in_lots(self, held: Position, quantity: float) -> float:
        """Return the largest unsigned size, up to that of a signed quantity, that the symbol's lot rules allow."""
        board, size, owned = self._board(held.symbol), round(abs(quantity), 8), held.quantity
        step = board.step if board.min_buy else self._record.security(held.symbol).step or board.step
        whole = _round_down(size, step)
        whole = whole if whole >= (board.min_buy or step) else 0.0
        if owned * quantity >= 0:
            return whole
        if size >= abs(owned):
            return max(whole, abs(owned))
        if not board.min_buy:
            return whole
        odd = owned if owned < board.min_buy else owned % step  # it is sold in one piece, alone or with whole lots
        return max(whole, odd + _round_down(size - odd, step)) if 0 < odd <= size else whole

    def _cost_factor(self, symbol: str, value: float) -> float:
        """Return what a purchase of this value costs with its spread, impact and fees, as a multiple of the value."""
        terms, board = self._terms, self._board(symbol)
        fees = sum(
            self._rates.get(name, 0.0)
            for name in ("commission", "stamp_buy", "transfer")
            if name not in board.exempt_from
        )
        slippage = (terms.slippage or 0.0) / 10_000
        if terms.estimates_slippage:
            slippage = self._estimated_slippage(symbol, self._quotes[symbol], value)
        return (1 + min(terms.cost_multiplier * slippage, MAX_SLIPPAGE)) * (1 + terms.cost_multiplier * fees)

    def _estimated_slippage(self, symbol: str, quote: Quote, value: float) -> float:
        board = self._board(symbol)
        tick = self._record.security(symbol).tick or (quote.mark < 1 and board.tick_below_one) or board.tick
        half_spread = max(tick / (2 * quote.mark), quote.half_spread)
        if not quote.daily_value > 0:
            return half_spread
        return half_spread + self._terms.impact * quote.volatility * math.sqrt(value / quote.daily_value)


def _round_down(size: float, step: float) -> float:
    return min(round(float(math.trunc(size / step * (1 + 4e-15))) * step, 8), size)
