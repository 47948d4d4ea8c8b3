"""The inference that a symbol has been delisted, for the sources that never say so."""

import numpy as np
import pandas as pd

from ..market.calendar import Calendar
from ..market.rules import Currency
from ..market.times import DAY, label_text
from ..market.venues import VENUES
from .store import Store

_REFUSED_SESSIONS = 5
_YEAR, _QUARTER = 365 * DAY, 91 * DAY
_MAX_FALL_IN_YEAR, _MAX_FALL_IN_QUARTER = 0.5, 0.15  # from the highest close
_PENNY_DOLLARS = 5.0  # the SEC's bound for a penny stock
_FLAT_CLOSES, _FLAT_WITHIN, _MIN_PREMIUM = 10, 0.05, 0.15


def is_long_after(calendar: Calendar, since: int, until: int) -> bool:
    """Return whether `until` is at least as many sessions after `since` as a refusal must last to mean a delisting."""
    return until // DAY >= calendar.sessions_later(since // DAY, _REFUSED_SESSIONS)


def has_gone(store: Store, symbol: str, is_refused: bool) -> bool:
    """Return whether accounts have traded without this symbol for so long that it counts as delisted."""
    coverage = store.coverage.get(symbol)
    if not (coverage and coverage.last and coverage.used) or store.tables.delisted_at(symbol):
        return False
    # Counted from the last answer, since a suspended stock may be refused once by mistake.
    if is_refused and is_long_after(store.calendar, coverage.until, coverage.used):
        return True
    # A source that gives listing dates will also give the delisting, so its silence is a suspension.
    is_reported = "listed" in store.tables.security(symbol)
    return not is_reported and coverage.used // DAY - coverage.last // DAY >= VENUES[store.market].write_down_days[0]


def delist(store: Store, symbol: str) -> str:
    """Record a symbol as delisted from the first day that no decision has seen, and return a note for the user."""
    last = store.last_label(symbol) or 0
    facts = pd.DataFrame({"symbol": [symbol], "delisted": pd.to_datetime([last // DAY + 1], unit="D").as_unit("s")})
    year, quarter = store.adjusted_closes(symbol, _YEAR), store.adjusted_closes(symbol, _QUARTER)
    if looks_like_a_failure(year, quarter, VENUES[store.market].currency):
        payout = "its last close, less `delisting_haircut` for a long position, since its price shows distress"
    else:
        facts["delisting_return"] = 0.0
        payout = "its last close, as after a takeover or a change of ticker"
    store.add_securities(symbol, facts)
    delisted = store.tables.delisted_at(symbol) or last
    store.skip(symbol, store.coverage[symbol].start, delisted)
    return (
        f"{symbol} has had no bar since {label_text(last, DAY)}, so it counts as delisted from "
        f"{label_text(delisted, DAY)}. Holders are paid {payout}. If it has a new ticker, add that to `symbols`."
    )


def looks_like_a_failure(year: np.ndarray, quarter: np.ndarray, currency: Currency | None) -> bool:
    """Return whether a delisted symbol's last year and quarter of closes suggest distress rather than a takeover.

    The delisting haircut was measured on failures only, so it is waived where the prices rule one out.
    """
    last, recent = year[-1], year[-_FLAT_CLOSES:]
    is_flat = len(recent) == _FLAT_CLOSES and recent.min() >= quarter.max() * (1 - _FLAT_WITHIN)
    if is_flat and last >= quarter.min() * (1 + _MIN_PREMIUM):  # it rose to an offer, and stayed there
        return False
    is_penny_stock = currency is not None and last * currency.dollars < _PENNY_DOLLARS
    has_fallen = last < quarter.max() * (1 - _MAX_FALL_IN_QUARTER) or last < year.max() * (1 - _MAX_FALL_IN_YEAR)
    return bool(is_penny_stock or has_fallen)
