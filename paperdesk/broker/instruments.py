"""Lays out the rules for the compiled broker: each symbol's, such as its lot size, and the dated fees and limits."""

from collections.abc import Iterable
from datetime import date

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, join_names, suggest
from ..market.panel import Panel, Security
from ..market.rules import ALWAYS, Board, Currency
from ..market.times import day_number
from ..market.venues import VENUES, Market, currency_of
from .dtypes import INSTRUMENT, RATES
from .terms import Terms

_NEVER_BEFORE, _NEVER_AFTER = -(2**30), 2**30
_UNSCALED_RATES = ("dividend_tax_month", "dividend_tax_year", "short_rate")  # `cost_multiplier` leaves these alone


def require_known_rules(market: Market, securities: Iterable[Security]) -> None:
    """Raise InputError for symbols with unknown trading rules, which would otherwise trade under the wrong ones."""
    venue = VENUES[market]
    unknown = [security for security in securities if venue.board_of(security.symbol, security.rules) is None]
    if not unknown:
        return
    symbol, rules = unknown[0].symbol, unknown[0].rules
    boards = [board.name for board in venue.boards]
    if rules:
        raise InputError(f"securities, {symbol}: the {market} market has no rules {rules!r}. {suggest(rules, boards)}")
    kind = venue.unsupported_kind(symbol) or "an unknown kind of code"
    others = f" So it is with {join_names((security.symbol for security in unknown[1:]), 5)}." if unknown[1:] else ""
    raise InputError(
        f"{symbol} is {kind}, and paperdesk has no rules for that in the {market} market.{others} Choose other "
        f"symbols, or say in a `rules` column of the securities table which it trades under: {join_names(boards)}."
    )


def instruments(panel: Panel) -> np.ndarray:
    """Return a record of each symbol's trading rules, with the fields of INSTRUMENT."""
    venue, securities = VENUES[panel.market], panel.securities
    # A benchmark, such as an index, may have no board, and takes the first.
    boards = [venue.board_of(security.symbol, security.rules) or venue.boards[0] for security in securities]
    numbers = {board.name: number for number, board in enumerate(venue.boards)}

    def stated(name: str, default: ArrayLike) -> np.ndarray:
        values = np.array([getattr(security, name) for security in securities], float)
        return np.where(np.isnan(values), default, values)

    limits = [board.price_limit for board in boards]
    has_lots = np.array([board.min_buy is not None for board in boards], bool)
    symbol_steps, ticks = stated("step", 0), stated("tick", 0)
    steps = np.where(has_lots | (symbol_steps == 0), [board.step for board in boards], symbol_steps)
    has_first_day_limits = [limit is not None and limit.has_first_day_limits for limit in limits]
    is_merged = [bool(security.merged_into) for security in securities]
    fields = {
        "column": np.arange(len(securities)),
        "board": [numbers[board.name] for board in boards],
        "settles_next_day": [board.settles_next_day for board in boards],
        "sells_odd_lots": has_lots,
        "has_price_limit": [limit is not None for limit in limits],
        "limit_rounds_inward": [limit is not None and limit.rounds_inward for limit in limits],
        "min_buy": np.where(has_lots, [board.min_buy or 0 for board in boards], steps),
        "step": steps,
        "min_notional": stated("min_notional", currency_of(panel.market, panel.symbols).min_notional),
        "tick": np.where(ticks, ticks, [board.tick for board in boards]),
        "tick_below_one": np.where(ticks, ticks, [board.tick_below_one or board.tick for board in boards]),
        "taker_fee": stated("taker_fee", np.nan),
        "borrow_fee": stated("borrow_fee", np.nan),
        "delisting_return": stated("delisting_return", np.where(is_merged, 0.0, np.nan)),
        "merge_ratio": stated("merge_ratio", 0),
        "acquirer": [panel.columns.get(security.merged_into or "", -1) for security in securities],
        "first_day": np.where(has_first_day_limits, stated("listed", _NEVER_BEFORE), _NEVER_BEFORE),
        "unlimited_until": [_unlimited_until(panel.market, *pair) for pair in zip(securities, boards, strict=True)],
        "delisted": stated("delisted", _NEVER_AFTER),
    }
    records = np.empty(len(securities), list(INSTRUMENT.items()))
    for name in INSTRUMENT:
        records[name] = fields[name]
    return records


def smallest_purchases(rules: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Return the value of the smallest purchase that each of these `instruments` records allows at its price."""
    return np.maximum(rules["min_buy"] * prices, rules["min_notional"])


def _unlimited_until(market: Market, security: Security, board: Board) -> int:
    limit, listed = board.price_limit, security.listed
    if not (limit and limit.unlimited_sessions) or listed is None or listed < day_number(limit.unlimited_since):
        return _NEVER_BEFORE
    from ..market.calendar import calendar_of  # the holidays are slow to load, and most panels need none

    return calendar_of(market).sessions_later(listed, limit.unlimited_sessions - 1)


def rate_periods(market: Market, terms: Terms, currency: Currency) -> np.ndarray:
    """Return RATES records by period and board. A period is a span of days in which no rate changes."""
    venue = VENUES[market]
    tables = terms.dated_rates(market) | {"risk_free": terms.risk_free_rates(currency)}
    starts = sorted({ALWAYS}.union(*tables.values()))
    period_of = {start: period for period, start in enumerate(starts)}
    by_period = {name: np.zeros(len(starts)) for name in tables}
    for name, table in tables.items():
        is_scaled = name in venue.costs and name not in _UNSCALED_RATES
        for start, rate in sorted(table.items()):
            by_period[name][period_of[start] :] = rate * terms.cost_multiplier if is_scaled else rate

    periods = np.zeros((len(starts), len(venue.boards)), RATES)
    periods["since"].T[:] = [day_number(date.fromisoformat(start)) for start in starts]
    if user_taker := terms.rates.get("taker"):
        periods["taker_overrides"] = periods["since"] >= day_number(min(user_taker))
    for board, rates in zip(venue.boards, periods.T, strict=True):
        for name in set(tables).intersection(RATES.names or ()).difference(board.exempt_from):
            rates[name] = by_period[name]
        if board.price_limit:
            rates["limit"] = by_period[board.price_limit.usual]
            rates["st_limit"] = by_period[board.price_limit.special]
    return periods
