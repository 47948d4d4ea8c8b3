"""An account in memory: its trailing window, its trader and its benchmark. The ledger can always rebuild it."""

from dataclasses import replace

from paperdesk.agent import Agent
from paperdesk.broker.terms import BENCHMARK_CASH
from paperdesk.market.panel import Panel, Security
from paperdesk.step import Trader

from ..plugins.baselines.hold import Hold
from ..storage.books import Bookkeeper, held_symbols
from ..storage.inputs import record_inputs, record_warm_up, recorded_inputs
from ..storage.ledger import Ledger, Row
from ..storage.state import pack_state
from .engagement import Engagement
from .explain import describe


class Seat:
    def __init__(
        self, ledger: Ledger, account_id: int, engagement: Engagement, agent: Agent, past: Panel, now: float
    ) -> None:
        """`past` is what the feed has before the next bar. It only fills what the account's own record lacks."""
        self._ledger, self._account_id = ledger, account_id
        self.offered = past.securities
        own, held = engagement.own_symbols(past), held_symbols(ledger, account_id)
        vanished = sorted({symbol for symbols in held for symbol in symbols} - set(past.symbols))
        self._securities = (*past.securities, *map(Security, vanished))
        self._outsiders = [n for n, security in enumerate(self._securities) if security.symbol not in own]
        # The agent sees what it still holds, so that it can sell it, but not the benchmark's symbol.
        visible = [*own, *(symbol for symbol in held[0] if symbol not in own)]
        self._visible = visible if len(visible) < len(self._securities) else None

        self._kept = max(agent.history - 1, 1)
        record_warm_up(ledger, account_id, self._as_seen(past[-self._kept :]), int(now))
        self._window = recorded_inputs(ledger, account_id, self._as_seen(past[:0]), self._kept)
        self._row = len(self._window)

        terms = engagement.settings
        self.trader = Trader(agent, self._agents_part(self._window), terms)
        holder = Hold(Hold.Params(symbol=engagement.benchmark))
        self._benchmark = Trader(holder, self._window, terms.for_benchmark())
        self._keeper = Bookkeeper(ledger, account_id, False, self.trader)
        self._benchmark_keeper = Bookkeeper(ledger, account_id, True, self._benchmark)
        self._state = pack_state(agent.state)
        self._studied = False

    def receive(self, bars: Panel) -> None:
        """Take in the next bars, which are then stepped one at a time."""
        past = self._window[max(self._row - self._kept, 0) : self._row]
        self._window, self._row, self._studied = past.extended(self._as_seen(bars)), len(past), False
        self.trader.move_to(self._agents_part(self._window), self._row)
        self._benchmark.move_to(self._window, self._row)

    def step_benchmark(self) -> float:
        """Returns what the account's opening cash would be worth in it."""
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

    def save_step(self, received_at: int, next_close: int) -> list[Row]:
        """Write the stepped bar, and all that it changed, into the open transaction. Returns the new entries."""
        record_inputs(self._ledger, self._account_id, self._window, self._row, received_at)
        self._row += 1
        return self.save_books(next_close)

    def save_books(self, next_close: int) -> list[Row]:
        self._benchmark_keeper.save(next_close, pack_state(self._benchmark.agent.state))
        return self._keeper.save(next_close, self._state)

    def _as_seen(self, panel: Panel) -> Panel:
        panel = panel.aligned(self._securities)
        if self._outsiders:
            panel = replace(panel, bars=panel.bars.copy())
            panel.bars["member"][:, self._outsiders] = False
        return panel

    def _agents_part(self, window: Panel) -> Panel:
        return window.only(self._visible) if self._visible else window
