"""Seating an account from its feed, and recording all that `verify` needs to seat it alike."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from importlib.metadata import version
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
from ...storage.ledger import Ledger, Row
from ...storage.state import to_json
from ...storage.tables import SessionStart, SettingsVersion
from .loader import LoadedAgent
from .session import TradingSession
from .spec import AccountSpec


@dataclass(frozen=True)
class SessionLayout:
    securities: list[Any]  # each one's fields
    prepared: list[str]  # the symbols that the agent was told of; none if it had failed
    visible: list[str]
    series: list[str]
    news: bool
    stand_in: bool  # the agent could not be built, and the books were kept without it
    warm_up: int  # rows
    received_by: float  # a later seating may have added bars to these rows
    fields: Sequence[str] = ()
    hindsight: str | None = None  # the warning, if a rehearsal's symbols were chosen with knowledge of later years

    def blank_panel(self, spec: AccountSpec) -> Panel:
        securities = tuple(Security(*fields) for fields in self.securities)
        rows = np.empty(0, CLOCK), blank_bars(0, len(securities)), {name: np.empty(0) for name in self.series}
        news = News([]) if self.news else None
        fields = {name: np.empty((0, len(securities))) for name in self.fields}
        return Panel(spec.settings.market, spec.interval, securities, *rows, news=news, fields=fields)


def fingerprints(setting: SettingsVersion, agent: Agent, window: Panel) -> dict[str, dict[str, Any]]:
    """For each thing that may change, a fingerprint of each of its parts."""
    files = {name: path for name, path in agent.params if isinstance(path, Path) and path.is_file()}
    return {
        "data": {
            "the recorded warm-up": window.fingerprint(),
            **{f"the file of params.{name}": crc32(path.read_bytes()) for name, path in files.items()},
        },
        "model": {"the recorded digest": setting.model},
        "settings": {key: crc32(json.dumps(value, sort_keys=True).encode()) for key, value in setting.config.items()},
        "code": {"the agent": agent_fingerprint(type(agent)), "paperdesk": library_fingerprint(), **_libraries()},
    }


@cache
def _libraries() -> dict[str, str]:
    return {name: version(name) for name in ("numpy", "numba", "torch")}


class RecordedSession(TradingSession):
    def __init__(
        self, ledger: Ledger, account_id: int, setting: SettingsVersion, loaded: LoadedAgent, past: Panel, now: float
    ) -> None:
        """`past` is what the feed has before the next bar. It only fills what the account's own record lacks."""
        self._ledger, self._account_id, agent = ledger, account_id, loaded.agent
        self.offered = past.securities
        own, held = loaded.spec.own_symbols(past), held_symbols(ledger, account_id)
        vanished = sorted({symbol for symbols in held for symbol in symbols} - set(past.symbols))
        self._securities = (*past.securities, *map(Security, vanished))
        self._outsiders = [n for n, security in enumerate(self._securities) if security.symbol not in own]
        # The agent sees what it still holds, so that it can sell it, but not the benchmark's symbol.
        visible = [*own, *(symbol for symbol in held[0] if symbol not in own)]

        record_warm_up(ledger, account_id, self._as_seen(past[-bars_kept(agent) :]), int(now))
        window = recorded_window(ledger, account_id, self._as_seen(past[:0]), bars_kept(agent))
        super().__init__(ledger, account_id, loaded.spec, agent, window, visible)

        hindsight = loaded.source.panel.hindsight_from(len(past))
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
        self._unrecorded: tuple[str, ...] = to_json(vars(layout)), to_json(fingerprints(setting, agent, window))

    def append_bars(self, bars: Panel) -> None:
        super().append_bars(self._as_seen(bars))

    def checksum(self) -> int:
        """Of the stepped bar's inputs."""
        return checksum(self._window, self._row - 1)

    def save_step(self, received_at: int, next_close: int) -> list[Row]:
        """Write the stepped bar, and all that it changed, into the open transaction. Returns the new entries."""
        if self._unrecorded:
            label = self._window.clock[self._row - 1].item()[0]
            self._ledger.insert(SessionStart, [(self._account_id, label, *self._unrecorded)])
            self._unrecorded = ()
        record_inputs(self._ledger, self._account_id, self._window, self._row - 1, received_at)
        return self.save_books(next_close)

    def _as_seen(self, panel: Panel) -> Panel:
        panel = panel.aligned(self._securities)
        if self._outsiders:
            panel = replace(panel, bars=panel.bars.copy())
            panel.bars["member"][:, self._outsiders] = False
        return panel
