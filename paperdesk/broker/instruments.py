"""Each symbol's own rules: its board, its lots, and the dates of its listing."""

from datetime import date

import numpy as np

from ..market.panel import Panel, Security
from ..market.times import day_number
from ..market.venues import Currency, currency_of
from .records import BEIJING, CHINEXT, INSTRUMENT, MAIN, STAR

_NEVER_BEFORE, _NEVER_AFTER = -(2**30), 2**30
_CRYPTO_STEP = 0.00001
_LOTS = {MAIN: (100, 100), CHINEXT: (100, 100), STAR: (200, 1), BEIJING: (100, 1)}  # minimum, step
# From when each board's new listings trade without price limits, and for how many sessions.
_UNLIMITED = {
    MAIN: (date(2023, 4, 10), 5),
    CHINEXT: (date(2020, 8, 24), 5),
    STAR: (date.min, 5),
    BEIJING: (date.min, 1),
}


def instrument(panel: Panel, column: int, currency: Currency) -> tuple[float, ...]:
    """The INSTRUMENT fields of one symbol."""
    security = panel.securities[column]
    board = _board(security.symbol)
    step = security.step or (_CRYPTO_STEP if panel.market == "crypto" else 1)
    min_buy, step = _LOTS[board] if panel.market == "cn" else (step, step)
    merges = security.merge_ratio and security.merged_into in panel.symbols
    fields = {
        "column": column,
        "min_buy": min_buy,
        "step": step,
        "min_notional": currency.min_notional if security.min_notional is None else security.min_notional,
        "merge_ratio": security.merge_ratio or 0,
        "successor": panel.symbols.index(security.merged_into) if merges else -1,
        "listed": _NEVER_BEFORE if security.listed is None else security.listed,
        "unlimited_until": _unlimited_until(security, board) if panel.market == "cn" else _NEVER_BEFORE,
        "delisted": _NEVER_AFTER if security.delisted is None else security.delisted,
        "board": board,
    }
    return tuple(fields[name] for name in INSTRUMENT)


def smallest_trades(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """At each close: what the smallest purchase costs, and the quantity below which a holding cannot be sold.

    A crypto fee is taken in coins, so most sales leave such dust behind.
    """
    currency, prices = currency_of(panel.market, panel.symbols), panel.bars["mark"]
    rules = np.array([instrument(panel, n, currency) for n in range(len(panel.symbols))], list(INSTRUMENT.items()))
    purchases = np.maximum(rules["min_buy"] * prices, rules["min_notional"])
    return purchases, np.fmax(rules["step"].clip(max=1), rules["min_notional"] / prices)


def _board(symbol: str) -> int:
    if symbol.endswith(".BJ"):
        return BEIJING
    return STAR if symbol.startswith(("688", "689")) else CHINEXT if symbol.startswith("30") else MAIN


def _unlimited_until(security: Security, board: int) -> int:
    since, sessions = _UNLIMITED[board]
    if security.listed is None or security.listed < day_number(since):
        return _NEVER_BEFORE
    from ..market.calendar import calendar_of

    return calendar_of("cn").sessions_later(security.listed, sessions - 1)
