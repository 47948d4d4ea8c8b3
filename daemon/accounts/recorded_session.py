"""The daemon's trading session, which records all that `verify` needs to rebuild and replay it."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from paperdesk.agent import Agent
from paperdesk.market.bars import CLOCK, blank_bars
from paperdesk.market.news import News
from paperdesk.market.panel import Panel, Security
from paperdesk.provenance import agent_fingerprint, library_fingerprint
from paperdesk.step import bars_kept

from ...storage.books import held_symbols
from ...storage.inputs import checksum, last_received, record_inputs, record_warm_up, recorded_window
from ...storage.ledger import Ledger
from ...storage.state import to_json
from ...storage.steps import JournalRow
from ...storage.tables import SessionStart, SettingsVersion
from .loader import LoadedAgent
from .session import TradingSession
from .spec import AccountSpec


@dataclass(frozen=True)
class SessionLayout:
    """The symbols, data and warm-up with which a trading session began. The ledger stores these fields as JSON."""

    securities: list[Any]  # the fields of each Security
    prepared: list[str]  # the symbols passed to the agent's `prepare`; none if it had failed
    visible: list[str]  # the symbols whose bars the agent saw
    series: list[str]
    news: bool
    stand_in: bool  # the agent could not be built, and the books were kept without it
    warm_up: int  # rows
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
    """Return fingerprints of a session's data, model, settings and code, by which `verify` names what has changed."""
    files = {name: path for name, path in agent.params if isinstance(path, Path) and path.is_file()}
    return {
        "data": {
            "the recorded warm-up": window.fingerprint(),
            **{f"the file of params.{name}": crc32(path.read_bytes()) for name, path in files.items()},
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
        self, ledger: Ledger, account_id: int, version: SettingsVersion, loaded: LoadedAgent, past: Panel, now: float
    ) -> None:
        self._ledger, self._account_id = ledger, account_id
        self.feed_securities = past.securities
        agent = loaded.agent
        traded = loaded.spec.traded_symbols(past)
        vanished = sorted(set(held_symbols(ledger, account_id, with_benchmark=True)) - set(past.symbols))
        self._securities = (*past.securities, *map(Security, vanished))
        self._untraded_columns = [n for n, security in enumerate(self._securities) if security.symbol not in traded]
        # The agent sees what it still holds, so that it can sell it, but not the benchmark's symbol.
        visible = [*traded, *(symbol for symbol in held_symbols(ledger, account_id) if symbol not in traded)]

        record_warm_up(ledger, account_id, self._as_seen(past[-bars_kept(agent) :]), int(now))
        window = recorded_window(ledger, account_id, self._as_seen(past[:0]), bars_kept(agent))
        super().__init__(ledger, account_id, loaded.spec, agent, window, visible)

        hindsight = loaded.cache.panel.hindsight_from(len(past))
        layout = SessionLayout(
            securities=[astuple(security) for security in self._securities],
            prepared=list(loaded.symbols),
            visible=visible,
            series=list(window.series),
            news=window.news is not None,
            fields=list(window.fields),
            hindsight=hindsight.warning if hindsight else None,
            stand_in=type(agent) is Agent,
            warm_up=len(window),
            received_by=last_received(ledger, account_id, min(window.clock["time"].tolist(), default=0)),
        )
        self._unsaved_start: tuple[str, ...] = to_json(vars(layout)), to_json(fingerprints(version, agent, window))

    def append_bars(self, bars: Panel) -> None:
        super().append_bars(self._as_seen(bars))

    def checksum(self) -> int:
        """Return a checksum of the market data of the bar that was just stepped."""
        return checksum(self._window, self._row - 1)

    def save_step(self, received_at: int, next_close: int) -> list[JournalRow]:
        """Write the stepped bar's inputs and the books in the open transaction, and return the new journal entries."""
        if self._unsaved_start:
            label = self._window.clock[self._row - 1].item()[0]
            self._ledger.insert(SessionStart, [(self._account_id, label, *self._unsaved_start)])
            self._unsaved_start = ()
        record_inputs(self._ledger, self._account_id, self._window, self._row - 1, received_at)
        return self.save_books(next_close)

    def _as_seen(self, panel: Panel) -> Panel:
        """Return the panel in the session's columns, with the symbols that it does not trade marked as non-members."""
        panel = panel.aligned(self._securities)
        if self._untraded_columns:
            panel = replace(panel, bars=panel.bars.copy())
            panel.bars["member"][:, self._untraded_columns] = False
        return panel
