"""A small account to try one rule on."""

from datetime import date

import pandas as pd

from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import Event, Reason, Request, RequestKind, display_name
from paperdesk.broker.terms import Terms

from .oracle import Bar
from .panels import panel_of


def at(price, **facts):
    """A bar that opens and closes at `price`, and trades there alone."""
    return Bar(price, price, price, price, **{"volume": 10**9} | facts)


def moving(open_, close, **facts):
    return Bar(open_, max(open_, close), min(open_, close), close, **{"volume": 10**9} | facts)


class Desk:
    """An account without slippage that has seen its first bar.

    `prices` has a list for each symbol, of numbers, bars, or None for a suspension. `when` is the first of
    consecutive weekdays, or a list of times. `actions` maps a row to {symbol: Action}.
    """

    def __init__(self, market, prices, when="2024-03-04", actions=None, listings=None, **terms):
        rows = [
            {
                symbol: bar if isinstance(bar, Bar) else at(bar)
                for symbol, bar in zip(prices, row, strict=True)
                if bar is not None
            }
            for row in zip(*prices.values(), strict=True)
        ]
        times = pd.bdate_range(when, periods=len(rows)) if isinstance(when, str | date) else pd.to_datetime(when)
        dated = {times[row].date(): action for row, action in (actions or {}).items()}
        self.panel = panel_of(market, list(prices), times, rows, dated, listings)
        self.broker = Broker(self.panel, Terms(**{"cash": 100_000, "slippage": 0} | terms))
        self.wait()

    @property
    def cash(self):
        return self.broker.accounts["cash"][0]

    @property
    def equity(self):
        return self.broker.accounts["equity"][0]

    @property
    def held(self):
        return self.broker.positions["quantity"][0].tolist()

    def wait(self, count=1):
        """Go on, and return (quantity, why) for each fill or refusal."""
        self.broker.advance(count)
        self.entries = self.broker.take_journal()
        return [
            (entry["quantity"], display_name(Reason(entry["reason"] or entry["cause"])))
            for entry in self.entries[self.entries["event"] == Event.TRADE]
        ]

    def order(self, *quantities, **flags):
        """Order a quantity of each symbol, or None for no request, and go on by one bar."""
        return self._ask(RequestKind.ORDER, quantities, flags)

    def target(self, *quantities, **flags):
        return self._ask(RequestKind.POSITION, quantities, flags)

    def weigh(self, *weights, **flags):
        return self._ask(RequestKind.WEIGHT, weights, flags)

    def posted(self, event):
        """The cash that such entries moved in the last step."""
        return self.entries["cash"][self.entries["event"] == event].tolist()

    @property
    def fee(self):
        return self.entries["fee"].sum()

    def _ask(self, request, amounts, flags):
        requests = [(slot, Request(request, amount)) for slot, amount in enumerate(amounts) if amount is not None]
        self.broker.place(requests, **flags)
        return self.wait()
