"""Deciding that a symbol has left the market, for the sources that never say so."""

import pandas as pd

from ..market.times import DAY, label_text
from ..market.venues import VENUES
from .store import Store

_REFUSED_SESSIONS = 5
_DISTRESS_FALL = 0.5  # from the highest close of its last year
_DISTRESS_DOLLARS = 5.0  # the SEC's bound for a penny stock


def has_gone(store: Store, symbol: str, is_refused: bool) -> bool:
    """Return whether accounts have traded without this symbol for so long that it counts as delisted."""
    span = store.spans.get(symbol)
    if not (span and span.last and span.used) or store.tables.delisted_at(symbol):
        return False
    last_day, used_day = span.last // DAY, span.used // DAY
    if is_refused and used_day >= store.calendar.sessions_later(last_day, _REFUSED_SESSIONS):
        return True
    # A source that gives listing dates will also give the delisting, so its silence is a suspension.
    is_reported = "listed" in store.tables.security(symbol)
    return not is_reported and used_day - last_day >= VENUES[store.market].write_down_days[0]


def delist(store: Store, symbol: str) -> str:
    """Record that a symbol has gone, from the first day that no decision has seen. Return what to tell the user."""
    last = store.spans[symbol].last or 0
    facts = pd.DataFrame({"symbol": [symbol], "delisted": pd.to_datetime([last // DAY + 1], unit="D").as_unit("s")})
    if _is_distressed(store, symbol):
        terms = "its last close, less `delisting_haircut` for a long position, since its price shows distress"
    else:
        facts["delisting_return"] = 0.0
        terms = "its last close, as after a takeover or a change of ticker"
    store.add_securities(symbol, facts)
    delisted = store.tables.delisted_at(symbol) or last
    store.skip(symbol, store.spans[symbol].start, delisted)
    return (
        f"{symbol} has had no bar since {label_text(last, DAY)}, so it counts as delisted from "
        f"{label_text(delisted, DAY)}. Holders are paid {terms}. If it has a new ticker, add that to `symbols`."
    )


def _is_distressed(store: Store, symbol: str) -> bool:
    """Return whether its prices look like those of a failure. The haircut was measured on failures only."""
    closes, venue = store.adjusted_closes(symbol, 365 * DAY), VENUES[store.market]
    is_penny_stock = venue.currency is not None and closes[-1] * venue.currency.dollars < _DISTRESS_DOLLARS
    return is_penny_stock or closes[-1] < closes.max() * (1 - _DISTRESS_FALL)
