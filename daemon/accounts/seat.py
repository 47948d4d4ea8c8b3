"""An account in memory: its trailing window, its trader and its benchmark. The ledger can always rebuild it."""

from collections.abc import Sequence

from paperdesk.agent import Agent
from paperdesk.broker.enums import Reason
from paperdesk.broker.terms import BENCHMARK_CASH
from paperdesk.market.panel import Panel
from paperdesk.step import Trader, bars_kept

from ...plugins.baselines.hold import Hold
from ...storage.books import Bookkeeper
from ...storage.ledger import Row, Rows
from ...storage.state import pack_state
from .engagement import Engagement
from .explain import describe

# The notes of steps at which the agent was not asked.
AGENT_FAILED, PAUSED = "the agent was not asked, as it had failed", "it was paused"


class Seat:
    def __init__(
        self, books: Rows, account_id: int, engagement: Engagement, agent: Agent, window: Panel, visible: Sequence[str]
    ) -> None:
        """`window` has the bars before the next one, and the agent sees its `visible` symbols."""
        self._window, self._row, self._kept = window, len(window), bars_kept(agent)
        self._visible = visible if len(visible) < len(window.symbols) else None
        terms = engagement.settings
        self.trader = Trader(agent, self._agents_part(window), terms)
        holder = Hold(Hold.Params(symbol=engagement.benchmark))
        self._benchmark = Trader(holder, window, terms.for_benchmark(window))
        self._keeper = Bookkeeper(books, account_id, False, self.trader)
        self._benchmark_keeper = Bookkeeper(books, account_id, True, self._benchmark)
        self._state = pack_state(agent.state)
        self._studied = False

    def receive(self, bars: Panel) -> None:
        """Take in the next bars, which are then stepped one at a time."""
        past = self._window[max(self._row - self._kept, 0) : self._row]
        self._window, self._row, self._studied = past.extended(bars), len(past), False
        self.trader.move_to(self._agents_part(self._window), self._row)
        self._benchmark.move_to(self._window, self._row)

    def obey(self, action: str) -> None:
        """The broker's part in a user's command."""
        if action == "flatten":
            self.trader.settle().halt(Reason.FLATTEN)
        elif action == "resume":
            self.trader.settle().resume()

    def step_benchmark(self) -> float:
        """Begins the next bar. Returns what the account's opening cash would be worth in the benchmark."""
        self._row += 1
        self._benchmark.step()
        return self._benchmark.account.equity / BENCHMARK_CASH * self.trader.account.initial_cash

    def ask(self) -> tuple[str, str | None]:
        """The step with all of the agent's own code in it. Returns what to record of the decision."""
        if not self._studied:
            self.trader.study()
            self._studied = True
        record = describe(self.trader.step(), self.trader.market)
        self._state = pack_state(self.trader.agent.state)
        return record

    def save_books(self, next_close: int) -> list[Row]:
        self._benchmark_keeper.save(next_close, pack_state(self._benchmark.agent.state))
        return self._keeper.save(next_close, self._state)

    def _agents_part(self, window: Panel) -> Panel:
        return window.only(self._visible) if self._visible else window
