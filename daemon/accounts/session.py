"""The step that the daemon and `verify` both take for an account, and the state in memory that it needs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
from ...storage.ledger import RawConnection
from ...storage.state import pack_state, to_json
from ...storage.steps import JournalRow
from .spec import AccountSpec

# The notes of steps at which the agent was not asked.
AGENT_FAILED, PAUSED = "the agent was not asked, as it had failed", "it was paused"
_FEW_SYMBOLS = 8  # with more, a per-symbol reason is kept only for those that the decision names
_MAX_NOTE_LENGTH = 500

Decide = Callable[[], tuple[str, str | None]]  # asks the agent, and returns the note and detail of its decision


class StepResult(NamedTuple):
    """An account's balances and decision after one bar, in the order of the ledger's `Step` columns."""

    equity: float
    cash: float
    benchmark: float  # what the account's opening cash would be worth in the benchmark
    note: str
    detail: str | None  # the requests and their reasons, as JSON


class TradingSession:
    """An account in memory: its trailing window of bars, its agent and broker, and its benchmark.

    It starts from the books in `ledger` and the past bars in `window`, of which the agent sees the `visible` symbols.
    """

    def __init__(
        self,
        ledger: RawConnection,
        account_id: int,
        spec: AccountSpec,
        agent: Agent,
        window: Panel,
        visible: Sequence[str],
    ) -> None:
        self._window = window
        self._row = len(window)  # of the next bar
        self._bars_kept = bars_kept(agent)
        self._visible = visible if len(visible) < len(window.symbols) else None
        self.trader = Trader(agent, self._visible_part(window), spec.settings)
        self._benchmark = Trader(make_benchmark(spec.benchmark), window, spec.settings.for_benchmark(window))
        self._bookkeeper = Bookkeeper(ledger, account_id, False, self.trader)
        self._benchmark_bookkeeper = Bookkeeper(ledger, account_id, True, self._benchmark)
        self._state = pack_state(agent.state)
        self._has_features = False

    def append_bars(self, bars: Panel) -> None:
        """Add the next bars to the window, to be stepped one at a time, and drop history that is no longer needed."""
        past = self._window[max(self._row - self._bars_kept, 0) : self._row]
        self._window = past.extended(bars)
        self._row = len(past)
        self._has_features = False
        self.trader.move_to(self._visible_part(self._window), self._row)
        self._benchmark.move_to(self._window, self._row)

    def apply_command(self, action: str) -> None:
        """Apply a user's `flatten` or `resume` to the broker. A `pause` does not concern the broker."""
        if action == "flatten":
            self.trader.sync_broker().halt(Reason.FLATTEN)
        elif action == "resume":
            self.trader.sync_broker().resume()

    def step(self, guarded: Callable[[Decide], tuple[str, str | None]], failed: bool, paused: bool) -> StepResult:
        """Advance the benchmark and the account by one bar, asking the agent unless it has failed or is paused.

        All of the agent's code runs inside one call of `guarded`, with which the caller handles its errors and hangs.
        """
        self._row += 1
        account = self.trader.account
        # The benchmark goes first, so that compiling the broker never counts against the agent's time.
        self._benchmark.step()
        benchmark = self._benchmark.account.equity / BENCHMARK_CASH * account.initial_cash
        if failed or paused:
            self.trader.step_without_agent()
            return StepResult(account.equity, account.cash, benchmark, AGENT_FAILED if failed else PAUSED, None)
        note, detail = guarded(self._decide)
        return StepResult(account.equity, account.cash, benchmark, note, detail)

    def save_books(self, next_close: int) -> list[JournalRow]:
        """Write the books of the account and its benchmark to the ledger, and return the new journal entries."""
        self._benchmark_bookkeeper.save(next_close, pack_state(self._benchmark.agent.state))
        return self._bookkeeper.save(next_close, self._state)

    def _decide(self) -> tuple[str, str | None]:
        if not self._has_features:
            self.trader.compute_features()
            self._has_features = True
        description = describe_decision(self.trader.step(), self.trader.market)
        self._state = pack_state(self.trader.agent.state)
        return description

    def _visible_part(self, window: Panel) -> Panel:
        return window.only(self._visible) if self._visible else window


def describe_decision(decision: Decision | None, market: MarketView) -> tuple[str, str | None]:
    """Return a decision as the ledger stores it: its note, and JSON of its requests and the values behind them."""
    if decision is None:
        decision = Decision({}, "the agent asked for nothing")
    symbols = market.symbols if len(market.symbols) <= _FEW_SYMBOLS else decision.requests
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
    return str(decision.note)[:_MAX_NOTE_LENGTH], to_json(detail) if detail else None
