"""An account in memory: its trailing window, its trader and its benchmark. The ledger can always rebuild it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paperdesk.agent import Agent
from paperdesk.broker.enums import Reason, display_name
from paperdesk.broker.terms import BENCHMARK_CASH
from paperdesk.decisions import Decision
from paperdesk.loading import make_benchmark
from paperdesk.market.panel import Panel
from paperdesk.market.view import MarketView
from paperdesk.step import Trader, bars_kept

from ...storage.books import Bookkeeper
from ...storage.ledger import RawConnection, Row
from ...storage.state import pack_state, to_json
from .spec import AccountSpec

# The notes of steps at which the agent was not asked.
AGENT_FAILED, PAUSED = "the agent was not asked, as it had failed", "it was paused"


class TradingSession:
    def __init__(
        self,
        books: RawConnection,
        account_id: int,
        spec: AccountSpec,
        agent: Agent,
        window: Panel,
        visible: Sequence[str],
    ) -> None:
        """`window` has the bars before the next one, and the agent sees its `visible` symbols."""
        self._window, self._row, self._kept = window, len(window), bars_kept(agent)
        self._visible = visible if len(visible) < len(window.symbols) else None
        terms = spec.settings
        self.trader = Trader(agent, self._agents_part(window), terms)
        holder = make_benchmark(spec.benchmark)
        self._benchmark = Trader(holder, window, terms.for_benchmark(window))
        self._keeper = Bookkeeper(books, account_id, False, self.trader)
        self._benchmark_keeper = Bookkeeper(books, account_id, True, self._benchmark)
        self._state = pack_state(agent.state)
        self._studied = False

    def append_bars(self, bars: Panel) -> None:
        """Take in the next bars, which are then stepped one at a time."""
        past = self._window[max(self._row - self._kept, 0) : self._row]
        self._window, self._row, self._studied = past.extended(bars), len(past), False
        self.trader.move_to(self._agents_part(self._window), self._row)
        self._benchmark.move_to(self._window, self._row)

    def apply_command(self, action: str) -> None:
        """The broker's part in a user's command."""
        if action == "flatten":
            self.trader.sync_broker().halt(Reason.FLATTEN)
        elif action == "resume":
            self.trader.sync_broker().resume()

    def step_benchmark(self) -> float:
        """Begins the next bar. Returns what the account's opening cash would be worth in the benchmark."""
        self._row += 1
        self._benchmark.step()
        return self._benchmark.account.equity / BENCHMARK_CASH * self.trader.account.initial_cash

    def decide(self) -> tuple[str, str | None]:
        """The step with all of the agent's own code in it. Returns what to record of the decision."""
        if not self._studied:
            self.trader.compute_features()
            self._studied = True
        record = describe_decision(self.trader.step(), self.trader.market)
        self._state = pack_state(self.trader.agent.state)
        return record

    def save_books(self, next_close: int) -> list[Row]:
        self._benchmark_keeper.save(next_close, pack_state(self._benchmark.agent.state))
        return self._keeper.save(next_close, self._state)

    def _agents_part(self, window: Panel) -> Panel:
        return window.only(self._visible) if self._visible else window


_FEW_SYMBOLS = 8  # with more, a per-symbol reason is kept only for those that the decision names
_LONGEST_NOTE = 500


def describe_decision(decision: Decision | None, market: MarketView) -> tuple[str, str | None]:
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
