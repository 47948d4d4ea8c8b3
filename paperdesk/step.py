"""The step that takes an agent and its account through one bar, which replay and the daemon share."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from .agent import Agent
from .broker.broker import Broker, TradingTerms
from .broker.terms import Terms
from .decisions import Decision, Wait
from .hooks import check_order, checked_features, checked_id, checked_requests, not_a_decision
from .market.panel import Panel
from .market.scores import with_scores
from .market.view import Cursor, MarketView
from .orders import WaitingOrder
from .sharing import panel_key, shared

_FEW_SYMBOLS = 4  # a loop over so many is faster than numpy


def bars_kept(agent: Agent) -> int:
    """Return how many bars before the current one a step needs: the agent's `history` less one, and at least one."""
    return max(agent.declared.history - 1, 1)


class _Columns(dict[str, int]):
    """A broker's columns by symbol, in any accepted spelling, for a lookup without a call in Python."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    def __missing__(self, symbol: str) -> int:
        self[symbol] = self._broker.panel.column(symbol)
        return self[symbol]


class Trader:
    """An agent together with its broker account, which advance one bar at a time.

    A step is: corporate actions, fills, marks, risk limits, the agent's decision, its requests.
    The first four are put off until the account is read or gets a request, and then run in one compiled call.
    The outcome is the same, and an agent that mostly waits costs almost nothing.
    """

    def __init__(self, agent: Agent, panel: Panel, terms: Terms, recorded: bool = True) -> None:
        self.agent = agent
        self.terms = terms.with_risk(agent.declared.risk)
        self.broker = Broker(panel, self.terms, recorded=recorded)
        self.account = AccountView(self)
        self._column = _Columns(self.broker).__getitem__
        self._history, self._optional_fields = agent.declared.history, agent.declared.optional_fields
        self.cursor = Cursor(0, {})
        self.broker_row = 0  # the last row that the broker has run, which may lie before the cursor's
        self.market = MarketView(panel, self._history, self.cursor, self._optional_fields)
        self.may_borrow = False  # until a decision that is not `unlevered`

    @classmethod
    def starting_at(cls, agent: Agent, panel: Panel, rows: range, terms: Terms, recorded: bool = True) -> Self:
        """Return a trader that is ready to step through `rows`, with its features computed."""
        trader = cls.before(agent, panel, rows, terms, recorded)
        trader.compute_features()
        return trader

    @classmethod
    def before(cls, agent: Agent, panel: Panel, rows: range, terms: Terms, recorded: bool = True) -> Self:
        """Return a trader whose next bar is the first of `rows`.

        Its own panel, `broker.panel`, is cut down to those rows and the warm-up bars before them.
        Unless it is `recorded`, the broker keeps no journal and no equity curve.
        """
        warm_up = min(rows.start, bars_kept(agent))
        span = panel[rows.start - warm_up : rows.stop]
        span = with_scores(span, agent.score_file, range(warm_up, len(span)))
        trader = cls(agent, span, terms, recorded)
        trader.move_to(span, warm_up)
        return trader

    def move_to(self, panel: Panel, row: int) -> None:
        """Continue on another panel of the same symbols, in which `row` is the next bar."""
        self.sync_broker().move_to(panel, row)
        self.cursor, self.broker_row = Cursor(row - 1, {}), row - 1
        self.market = MarketView(panel, self._history, self.cursor, self._optional_fields)

    @cached_property
    def terms_key(self) -> str:
        """A text that is the same for traders on the same terms."""
        return repr(self.terms)

    @property
    def features_panel(self) -> Panel:
        """The panel for the agent's `features`, in which the bars so far are warm-up."""
        return replace(self.broker.panel, warm_up=self.cursor.row + 1, history=self._history)

    def compute_features(self) -> Mapping[str, np.ndarray]:
        panel = self.features_panel
        self.cursor.features = checked_features(self.agent.features(panel), len(panel))
        return self.cursor.features

    def step_without_agent(self, bars: int = 1) -> None:
        self.cursor.row += bars

    def step(self, bars: int = 1) -> Decision | None:
        """Advance bar by bar, submit each of the agent's decisions to the broker, and return the last, or its None."""
        cursor, decide, market, account = self.cursor, self.agent.decide, self.market, self.account
        decision = None
        for cursor.row in range(cursor.row + 1, cursor.row + 1 + bars):  # noqa: B020
            decision = decide(market, account)
            if decision is None or type(decision) is Wait:
                continue
            if not isinstance(decision, Decision):
                raise not_a_decision(decision)
            if decision.wanted or decision.closes_others or decision.orders or decision.cancel:
                self.submit(decision)
        return decision

    def sync_broker(self) -> Broker:
        """Run the broker up to the current bar's close, and return it."""
        broker, row = self.broker, self.cursor.row
        if row != self.broker_row or broker.orders.has_changes:
            broker.advance(row - self.broker_row)
            self.broker_row = row
        return broker

    def submit(self, decision: Decision) -> None:
        broker, column = self.broker, self._column
        if self.cursor.row != self.broker_row or broker.orders.has_changes:
            self.sync_broker()
        if decision.wanted or decision.closes_others:
            requests = checked_requests(decision, column)
            if decision.closes_others:
                broker.clear()
                broker.orders.cancel_outside(requests)
            broker.place(requests, bool(decision.together), bool(decision.unlevered))
            if requests and not decision.unlevered:
                self.may_borrow = True
        for cancelled in decision.cancel:
            if isinstance(cancelled, str):
                broker.orders.cancel_in(column(cancelled))
            elif isinstance(cancelled, WaitingOrder):
                broker.orders.cancel(cancelled.id, column(cancelled.symbol))
            else:
                broker.orders.cancel(checked_id(cancelled))
        for symbol, order in decision.orders:
            if decision.together or type(symbol) is not str or not broker.orders.place_limit(column(symbol), order):
                check_order(symbol, order, decision.together)
                broker.orders.place(column(symbol), order)
            self.may_borrow = True


class AccountView:
    """A read-only view of the agent's account at this bar's close. Its arrays are in the order of `market.symbols`."""

    __slots__ = (
        "_cash",
        "_equity",
        "_few_columns",
        "_held",
        "_held_bytes",
        "_quantities",
        "_quantity_cells",
        "_steps",
        "_symbols",
        "_trader",
    )

    def __init__(self, trader: Trader) -> None:
        self._trader = trader
        # These views are kept because making one takes longer than the broker takes for a bar.
        accounts = trader.broker.accounts
        self._cash, self._equity, self._steps = accounts["cash"].data, accounts["equity"].data, accounts["steps"].data
        self._quantities = trader.broker.positions["quantity"][0]
        self._quantity_cells = self._quantities.data
        self._symbols = symbols = trader.broker.panel.symbols
        self._few_columns = tuple(range(len(symbols))) if len(symbols) <= _FEW_SYMBOLS else ()
        self._held: dict[str, float] = {}  # the positions, as long as the quantities have these bytes
        self._held_bytes = b""

    @property
    def age(self) -> int:
        """The number of bars that the account has seen before this one, so 0 on its first bar."""
        return self._steps[0] + self._trader.cursor.row - self._trader.broker_row - 1

    @property
    def days(self) -> int:
        """The number of trading days that the account has finished, not counting the one of this bar."""
        return int(self._trader.sync_broker().accounts["days"][0])

    @property
    def turnover(self) -> float:
        """The value of all the account's fills so far, each as a share of the equity at its time."""
        return float(self._trader.sync_broker().accounts["turnover"][0])

    @property
    def trading_terms(self) -> TradingTerms:
        """Each symbol's estimated costs of trading and its lot sizes, as known at this close."""
        trader = self._trader
        key = "trading terms", trader.terms_key, panel_key(trader.broker.panel), trader.cursor.row
        terms = shared(key, lambda: trader.broker.trading_terms(trader.cursor.row))
        return TradingTerms._make(map(copy, terms))

    @property
    def initial_cash(self) -> float:
        """The cash with which the account opened."""
        return self._trader.broker.initial_cash

    @property
    def cash(self) -> float:
        """The cash balance, which includes the proceeds of short sales and is negative under a margin loan."""
        self._trader.sync_broker()
        return self._cash[0]

    @property
    def equity(self) -> float:
        """The account's value: cash, positions at this close and dividends due, less accrued financing costs."""
        self._trader.sync_broker()
        return self._equity[0]

    @property
    def quantities(self) -> np.ndarray:
        """The quantity held of each symbol, which is negative for a short position."""
        self._trader.sync_broker()
        return self._quantities.copy()

    @property
    def entry_prices(self) -> np.ndarray:
        """The average cost of each position, less dividends since it was opened. It is zero where nothing is held."""
        return self._trader.sync_broker().positions["entry"][0].copy()

    @property
    def orders(self) -> list[WaitingOrder]:
        """The orders that wait for their price, oldest first."""
        return self._trader.sync_broker().orders.waiting(self._trader.market.symbols)

    @property
    def positions(self) -> dict[str, float]:
        """The signed quantity of each open position, by symbol."""
        self._trader.sync_broker()
        if self._few_columns:
            quantities, held = self._quantity_cells, {}
            for column in self._few_columns:
                if quantity := quantities[column]:
                    held[self._symbols[column]] = quantity
            return held
        if (held_bytes := self._quantities.tobytes()) != self._held_bytes:  # an agent may ask once for each symbol
            columns = self._quantities.nonzero()[0]
            symbols = map(self._symbols.__getitem__, columns.tolist())
            self._held = dict(zip(symbols, self._quantities[columns].tolist(), strict=True))
            self._held_bytes = held_bytes
        return self._held.copy()
