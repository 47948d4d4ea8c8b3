"""Each symbol's own rules, from its board and from what the data says of it."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ..errors import InputError, listing, suggest
from ..market.panel import Panel, Security
from ..market.rules import Board, Currency
from ..market.times import day_number
from ..market.venues import VENUES, Market, currency_of
from .dtypes import INSTRUMENT

_NEVER_BEFORE, _NEVER_AFTER = -(2**30), 2**30


def require_known_rules(market: Market, securities: Iterable[Security]) -> None:
    """Refuse symbols whose rules are unknown, which would otherwise trade under those of another instrument."""
    venue = VENUES[market]
    unknown = [security for security in securities if venue.board_of(security.symbol, security.rules) is None]
    if not unknown:
        return
    symbol, rules = unknown[0].symbol, unknown[0].rules
    boards = [board.name for board in venue.boards]
    if rules:
        raise InputError(f"securities, {symbol}: the {market} market has no rules {rules!r}. {suggest(rules, boards)}")
    kind = venue.unsupported_kind(symbol) or "an unknown kind of code"
    others = f" So it is with {listing((each.symbol for each in unknown[1:]), 5)}." if unknown[1:] else ""
    raise InputError(
        f"{symbol} is {kind}, and paperdesk has no rules for that in the {market} market.{others} Choose other "
        f"symbols, or say in a `rules` column of the securities table which it trades under: {listing(boards)}."
    )


def instruments(panel: Panel) -> np.ndarray:
    """Return a record of the INSTRUMENT fields for each symbol."""
    currency = currency_of(panel.market, panel.symbols)
    records = [_instrument(panel, column, currency) for column in range(len(panel.symbols))]
    return np.array(records, list(INSTRUMENT.items()))


def smallest_purchases(panel: Panel) -> np.ndarray:
    """Return the value of each symbol's smallest purchase, at each close."""
    rules = instruments(panel)
    return np.maximum(rules["min_buy"] * panel.bars["mark"], rules["min_notional"])


def _instrument(panel: Panel, column: int, currency: Currency) -> tuple[float, ...]:
    security = panel.securities[column]
    board_number = _board_number(panel.market, security.symbol, security.rules)
    board = VENUES[panel.market].boards[board_number]
    limit = board.price_limit
    has_lots = board.min_buy is not None
    step = board.step if has_lots else security.step or board.step
    fields = {
        "column": column,
        "board": board_number,
        "settles_next_day": board.settles_next_day,
        "sells_odd_lots": has_lots,
        "has_price_limit": limit is not None,
        "limit_rounds_inward": limit is not None and limit.rounds_inward,
        "min_buy": board.min_buy or step,
        "step": step,
        "min_notional": _given(security.min_notional, currency.min_notional),
        "tick": security.tick or board.tick,
        "tick_below_one": security.tick or board.tick_below_one or board.tick,
        "taker_fee": _given(security.taker_fee, np.nan),
        "borrow_fee": _given(security.borrow_fee, np.nan),
        "delisting_return": _given(security.delisting_return, 0.0 if security.merged_into else np.nan),
        "merge_ratio": security.merge_ratio or 0,
        "acquirer": panel.columns.get(security.merged_into or "", -1),
        "first_day": _given(security.listed if limit and limit.has_first_day_limits else None, _NEVER_BEFORE),
        "unlimited_until": _unlimited_until(panel.market, security, board),
        "delisted": _given(security.delisted, _NEVER_AFTER),
    }
    return tuple(fields[name] for name in INSTRUMENT)


@lru_cache(2**14)
def _board_number(market: Market, symbol: str, rules: str | None) -> int:
    """Return the place of a symbol's board. A benchmark, such as an index, may have none, and takes the first."""
    venue = VENUES[market]
    return venue.boards.index(venue.board_of(symbol, rules) or venue.boards[0])


def _given(value: float | None, default: float) -> float:
    return default if value is None else value


def _unlimited_until(market: Market, security: Security, board: Board) -> int:
    """Return the last day on which a new listing trades without price limits."""
    limit, listed = board.price_limit, security.listed
    if not (limit and limit.unlimited_sessions) or listed is None or listed < day_number(limit.unlimited_since):
        return _NEVER_BEFORE
    from ..market.calendar import calendar_of  # the holidays are slow to load, and most panels need none

    return calendar_of(market).sessions_later(listed, limit.unlimited_sessions - 1)
