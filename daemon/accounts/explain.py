"""What is recorded of a decision, for `why`."""

from typing import Any

import numpy as np

from paperdesk.broker.enums import display_name
from paperdesk.decisions import Decision
from paperdesk.market.view import MarketView

from ...storage.state import to_json

_FEW_SYMBOLS = 8  # with more, a per-symbol reason is kept only for those that the decision names
_LONGEST_NOTE = 500


def describe(decision: Decision | None, market: MarketView) -> tuple[str, str | None]:
    """A note, and the requests and reasons as JSON."""
    if decision is None:
        decision = Decision({}, "the agent asked for nothing")
    few = len(market.symbols) <= _FEW_SYMBOLS
    symbols = market.symbols if few else decision.requests
    because = {}
    for name, value in (market.features() | dict(decision.because)).items():
        if isinstance(value, np.ndarray) and value.shape == (len(market.symbols),):
            value = {symbol: value.item(market.column(symbol)) for symbol in symbols}
        if not isinstance(value, dict) or value:
            because[str(name)] = value

    detail: dict[str, Any] = {
        "requests": {
            symbol: [display_name(request), float(amount)] for symbol, (request, amount) in decision.requests.items()
        },
        "closes_others": decision.closes_others,
        "together": decision.together,
        "because": because,
    }
    detail = {name: value for name, value in detail.items() if value}
    return str(decision.note)[:_LONGEST_NOTE], to_json(detail) if detail else None
