"""An account in memory, the step that the daemon and `verify` both take for it, and the record of that step."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from paperdesk.agent import Agent
from paperdesk.broker.enums import Reason
from paperdesk.market.bars import CLOCK, blank_bars
from paperdesk.market.indices import BENCHMARK_LEVEL, BENCHMARK_SERIES
from paperdesk.market.news import News
from paperdesk.market.panel import Panel, Security, join_panels
from paperdesk.memory import release_memory
from paperdesk.provenance import agent_fingerprint, library_fingerprint
from paperdesk.secrets import find_secrets, is_secret
from paperdesk.step import Trader, bars_kept

from ...storage.books import Bookkeeper, pack_state, to_json
from ...storage.inputs import (
    last_received,
    record_inputs,
    record_warm_up,
    recorded_labels,
    recorded_rows,
    recorded_window,
)
from ...storage.ledger import Ledger, RawConnection
from ...storage.masking import RecordMasker
from ...storage.steps import JournalRow
from ...storage.tables import SessionStart, SettingsVersion
from ..data.windows import MIN_SHARED_CELLS, SharedWindow, WindowPool
from .benchmark import RunningBenchmark
from .decision_record import describe_decision
from .loader import LoadedAgent
from .spec import AccountSpec
from .warm_up import SessionSymbols

# The notes of steps at which the agent was not asked.
AGENT_FAILED, PAUSED = "the agent was not asked, as it had failed", "it was paused"
_HUGE_WINDOW = 500_000  # cells; the memory that an agent frees after reading so many is worth giving back

Decide = Callable[[], tuple[str, str | None]]  # asks the agent, and returns the note and detail of its decision


class StepResult(NamedTuple):
    """An account's balances and decision after one bar, in the order of the ledger's `Step` columns."""

    equity: float
    cash: float
    benchmark: float  # what the account's opening cash would be worth in the benchmark
    note: str
    detail: str | None  # the requests and orders, and their reasons, as JSON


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
        self._bookkeeper = Bookkeeper(ledger, account_id, False, self.trader)
        self._benchmark = RunningBenchmark(ledger, account_id, spec, window)
        self._masker = RecordMasker(find_secrets(agent.params))
        agent.state = self._masker.reveal(agent.state)
        self._state = pack_state(self._masker.hide(agent.state))
        self._has_features = False

    def append_bars(self, bars: Panel) -> None:
        """Add the next bars to the window, to be stepped one at a time, and drop history that is no longer needed."""
        self._move_to(self._extended(bars), len(bars))

    def apply_command(self, action: str) -> None:
        """Have the broker close all positions and halt on "flatten", or lift a halt on "resume". Ignore "pause"."""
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
        benchmark = self._benchmark.step(self._window, self._row - 1, account.initial_cash)
        if failed or paused:
            self.trader.step_without_agent()
            return StepResult(account.equity, account.cash, benchmark, AGENT_FAILED if failed else PAUSED, None)
        note, detail = guarded(self._decide)
        return StepResult(account.equity, account.cash, benchmark, note, detail)

    def save_books(self, next_close: int) -> list[JournalRow]:
        """Write the account's and its benchmark's books to the ledger, and return the account's new journal entries."""
        self._benchmark.save(next_close)
        return self._bookkeeper.save(next_close, self._state)

    def _extended(self, bars: Panel) -> Panel:
        return self._window[max(self._row - self._bars_kept, 0) : self._row].extended(bars)

    def _move_to(self, window: Panel, next_bars: int) -> None:
        """Continue on another window, whose last `next_bars` rows are yet to be stepped."""
        self._window, self._row = window, len(window) - next_bars
        self._has_features = False
        self.trader.move_to(self._visible_part(window), self._row)
        self._benchmark.move_to(window, self._row)

    def _decide(self) -> tuple[str, str | None]:
        if not self._has_features:
            self.trader.compute_features()
            self._has_features = True
        description = describe_decision(self.trader.step(), self.trader)
        self._state = pack_state(self._masker.hide(self.trader.agent.state))
        return self._masker.decision(*description)

    def _visible_part(self, window: Panel) -> Panel:
        if BENCHMARK_LEVEL in window.series:
            series = {name: values for name, values in window.series.items() if name not in BENCHMARK_SERIES}
            window = replace(window, series=series)
        return window.only(self._visible) if self._visible else window


@dataclass(frozen=True)
class SessionLayout:
    """The symbols, data and warm-up with which a trading session began. The ledger stores these fields as JSON."""

    securities: list[Any]  # the fields of each Security
    prepared: list[str]  # the symbols passed to the agent's `prepare`; none if it had failed
    visible: list[str]  # the symbols whose bars the agent saw
    series: list[str]
    news: bool
    stand_in: bool  # the agent could not be built, and the books were kept without it
    warm_up: int  # the number of bars before the first step
    received_by: float  # bars that a later session added to the warm-up were received after this time
    fields: Sequence[str] = ()
    hindsight: str | None = None  # the warning, if a rehearsal's symbols were chosen with knowledge of later years

    def blank_panel(self, spec: AccountSpec) -> Panel:
        """Return a panel with the session's symbols, series, news and fields, but no rows."""
        securities = tuple(Security(*fields) for fields in self.securities)
        clock, bars = np.empty(0, CLOCK), blank_bars(0, len(securities))
        series = {name: np.empty(0) for name in self.series}
        news = News([]) if self.news else None
        fields = {name: np.empty((0, len(securities))) for name in self.fields}
        return Panel(spec.settings.market, spec.interval, securities, clock, bars, series, news=news, fields=fields)


def fingerprints(version: SettingsVersion, agent: Agent, window: Panel) -> dict[str, dict[str, Any]]:
    """Return the checksums and versions of an account's data, model, settings and code, in a dict for each of these."""
    files = {name: path for name, path in agent.params if isinstance(path, Path) and path.is_file()}
    return {
        "data": {
            "the recorded warm-up": window.fingerprint(),
            **{
                f"the file of params.{name}": crc32(path.read_bytes())
                for name, path in files.items()
                if not is_secret(name)
            },
        },
        "model": {"the recorded digest": version.model},
        "settings": {key: crc32(json.dumps(value, sort_keys=True).encode()) for key, value in version.config.items()},
        "code": {"the agent": agent_fingerprint(type(agent)), "paperdesk": library_fingerprint(), **_libraries()},
    }


@cache
def _libraries() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("numpy", "numba", "torch")}


class RecordedSession(TradingSession):
    """A trading session that writes its set-up and every input to the ledger.

    Its warm-up is read from the ledger. `past`, the feed's bars before the next one, only fills what that lacks.
    """

    def __init__(
        self,
        ledger: Ledger,
        account_id: int,
        version: SettingsVersion,
        loaded: LoadedAgent,
        past: Panel,
        now: float,
        pool: WindowPool,
    ) -> None:
        self._ledger, self._account_id = ledger, account_id
        self._feed_columns = past.securities, list(past.fields), list(past.series)
        agent = loaded.agent
        self._symbols = symbols = SessionSymbols(ledger, account_id, loaded)
        record_warm_up(ledger, account_id, symbols.as_seen(past[-bars_kept(agent) :]), int(now))
        is_large = bars_kept(agent) * len(symbols.securities) >= MIN_SHARED_CELLS
        window = self._read_window(symbols.as_seen(past[:0]), bars_kept(agent), pool if is_large else None)
        super().__init__(ledger, account_id, loaded.spec, agent, window, symbols.visible)

        hindsight = loaded.cache.panel.hindsight_from(len(past))
        layout = SessionLayout(
            securities=[astuple(security) for security in symbols.securities],
            prepared=list(loaded.symbols),
            visible=symbols.visible,
            series=list(window.series),
            news=window.news is not None,
            fields=list(window.fields),
            hindsight=hindsight.warning if hindsight else None,
            stand_in=type(agent) is Agent,
            warm_up=len(window),
            received_by=last_received(ledger, account_id, min(window.clock["time"].tolist(), default=0)),
        )
        self._unsaved_start: tuple[str, ...] = to_json(vars(layout)), to_json(fingerprints(version, agent, window))
        self._shared_window = SharedWindow(pool, window, self._bars_kept) if is_large else None
        self.end_turn()
        if self._shared_window:
            self._shared_window.share()

    def fits(self, panel: Panel) -> bool:
        """Return whether the feed's panel still has the securities, fields and series with which the session began."""
        return (panel.securities, list(panel.fields), list(panel.series)) == self._feed_columns

    def end_turn(self) -> None:
        """Let go of a large window and its features until the next `append_bars`, so that other accounts can use it."""
        if self._shared_window:
            self._shared_window.drop_last(len(self._window) - self._row)
            is_huge = self._window.bars.size > _HUGE_WINDOW
            self._move_to(join_panels([self._window[max(self._row - 1, 0) : self._row]]), 0)
            self._shared_window.end_turn()
            if is_huge:
                release_memory()

    def save_step(self, received_at: int, next_close: int) -> list[JournalRow]:
        """Write the stepped bar's inputs and the books in the open transaction, and return the new journal entries."""
        label = self._window.clock[self._row - 1].item()[0]
        if self._unsaved_start:
            self._ledger.insert(SessionStart, [(self._account_id, label, *self._unsaved_start)])
            self._unsaved_start = ()
        record_inputs(self._ledger, self._account_id, self._window, self._row - 1, received_at)
        entries = self.save_books(next_close)
        self._bookkeeper.save_order_digest(label)
        return entries

    def _read_window(self, like: Panel, count: int, pool: WindowPool | None) -> Panel:
        """Return the last `count` recorded bars, in the memory of another account's window if that has the same."""

        def read(labels: list[int]) -> Panel:
            return recorded_rows(self._ledger, self._account_id, like, dict.fromkeys(labels, math.inf))

        shared = pool and pool.find_window(like, recorded_labels(self._ledger, self._account_id, count), read)
        return shared or recorded_window(self._ledger, self._account_id, like, count)

    def _extended(self, bars: Panel) -> Panel:
        if self._shared_window is None:
            return super()._extended(self._symbols.as_seen(bars))
        self._shared_window.drop_last(len(self._window) - self._row)
        return self._shared_window.extended(self._symbols.as_seen(bars))
