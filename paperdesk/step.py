"""The one step that replay and the daemon both take."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .agent import Agent
from .broker.broker import Broker
from .broker.terms import Terms
from .decisions import Decision
from .errors import InputError
from .market.panel import Panel
from .market.view import MarketView

MAX_AMOUNT = 1e15


def bars_kept(agent: Agent) -> int:
    """How many bars a step needs before its own."""
    return max(agent.history - 1, 1)


class Trader:
    """An agent with its account.

    A step is: corporate actions, fills at the open, marks, risk limits, the agent's decision, its requests.
    The first four wait until somebody looks at the books or adds to them, and then run in one compiled
    call. The outcome is the same, and an agent that mostly waits costs almost nothing.
    """

    def __init__(self, agent: Agent, panel: Panel, terms: Terms) -> None:
        self.agent = agent
        self.broker = Broker(panel, terms.with_risk(agent.risk))
        self.account = AccountView(self)
        self._history = agent.history
        self.market = MarketView(panel, self._history, {})
        self._unsettled = 0

    def move_to(self, panel: Panel, row: int) -> None:
        """Go on in a panel of the same symbols, where `row` is the next bar."""
        self.sync_broker().move_to(panel, row)
        self.market = MarketView(panel, self._history, {}, row - 1)

    def compute_features(self) -> Mapping[str, np.ndarray]:
        """Let the agent compute its features for this panel."""
        self.market._features = self.agent.features(replace(self.broker.panel, warm_up=self.market._row + 1))
        return self.market._features

    def step_without_agent(self) -> None:
        """A step in which the agent is not asked."""
        self.market._row += 1
        self._unsettled += 1

    def step(self) -> Decision | None:
        # The same as `skip`, whose call would be a tenth of a waiting agent's time.
        self.market._row += 1
        self._unsettled += 1
        decision = self.agent.decide(self.market, self.account)
        if decision is not None and (decision.requests or decision.closes_others):
            self._queue(decision)
        return decision

    def sync_broker(self) -> Broker:
        """Bring the books up to the current bar's close."""
        if self._unsettled:
            self.broker.advance(self._unsettled)
            self._unsettled = 0
        return self.broker

    def _queue(self, decision: Decision) -> None:
        requests, column = [], self.broker.panel.column
        for symbol, request in decision.requests.items():
            if not abs(request.amount) < MAX_AMOUNT:
                raise InputError(f"The agent asked for {request.amount} of {symbol}. Ask for a finite, real amount.")
            requests.append((column(symbol), request))
        broker = self.sync_broker()
        if decision.closes_others:
            broker.clear()
        broker.place(requests, decision.together, decision.unlevered)


class AccountView:
    """The agent's own books at this bar's close. Arrays have a value for each of the market's symbols."""

    __slots__ = ("_trader",)

    def __init__(self, trader: Trader) -> None:
        self._trader = trader

    @property
    def age(self) -> int:
        """How many bars the account had seen before this one."""
        return int(self._trader.broker.accounts["steps"][0]) + self._trader._unsettled - 1

    @property
    def initial_cash(self) -> float:
        return self._trader.broker.initial_cash

    @property
    def cash(self) -> float:
        return float(self._trader.sync_broker().accounts["cash"][0])

    @property
    def equity(self) -> float:
        return float(self._trader.sync_broker().accounts["equity"][0])

    @property
    def quantities(self) -> np.ndarray:
        return self._trader.sync_broker().positions["quantity"][0].copy()

    @property
    def entry_prices(self) -> np.ndarray:
        """The average cost, less dividends since; zero where nothing is held."""
        return self._trader.sync_broker().positions["entry"][0].copy()

    @property
    def positions(self) -> dict[str, float]:
        quantities, symbols = self.quantities, self._trader.market.symbols
        return {symbols[column]: float(quantities[column]) for column in np.flatnonzero(quantities)}
