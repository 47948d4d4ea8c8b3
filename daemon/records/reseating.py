"""Seating an account again as its record says that it was, with books of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from functools import cache
from typing import Any

from paperdesk.agent import Agent
from paperdesk.errors import InputError, blame
from paperdesk.market.panel import Panel, Security
from paperdesk.step import bars_kept

from ...storage.books import held_symbols
from ...storage.inputs import recorded_window
from ...storage.ledger import Rows
from ...storage.registry import Registry
from ...storage.tables import Seating, Setting
from ..accounts.engagement import Engagement
from ..accounts.seat import Seat
from ..accounts.seating import Layout, fingerprints
from ..settings import AccountSettings, Config
from ..supply.supplies import Sources


class Unusable(Exception):
    """The `part` (model, settings or code) no longer loads."""

    def __init__(self, part: str, error: BaseException) -> None:
        super().__init__(blame(error))
        self.part = part


class Reseater:
    def __init__(self, config: Config, current: AccountSettings | None, record: Rows, account_id: int) -> None:
        self._config, self._current, self._record, self._id = config, current, record, account_id
        self._model = cache(Registry(config.state_dir).get)
        self.books = record.blank_copy()
        self.changes: dict[str, list[str]] = {}  # of data, model, settings and code, the parts that differ so far

    def seat(self, seating: Seating, setting: Setting) -> tuple[Seat, Panel]:
        """Also returns a panel without rows, which has the seat's symbols and series."""
        with _using("model"):
            model = self._model(setting.model) if setting.model else None
        with _using("settings"):
            engagement = Engagement.recorded(setting, self._current, self._config.folder, model)
        with _using("code"):
            agent = Agent() if seating.layout.get("stand_in") else engagement.hire()
        layout = Layout(**seating.layout) if seating.layout else self._guess_layout(engagement, agent, seating.bar)
        blank = layout.blank_panel(engagement)
        window = recorded_window(self._record, self._id, blank, layout.warm_up, seating.bar, layout.received_by)

        today = fingerprints(setting, agent, window)
        for kind, parts in seating.fingerprints.items():
            for part in [part for part, then in parts.items() if today[kind].get(part) != then]:
                self.note_change(kind, part)
        with _using("code"):
            if layout.prepared:
                agent.prepare(blank.market, blank.interval, tuple(layout.prepared))
            return Seat(self.books, self._id, engagement, agent, window, layout.visible), blank

    def note_change(self, kind: str, part: str) -> None:
        if part not in self.changes.setdefault(kind, []):
            self.changes[kind].append(part)

    def _guess_layout(self, engagement: Engagement, agent: Agent, bar: int) -> Layout:
        """Ledgers before format 0003 did not note it, nor the facts of securities, which the feed may still have."""
        recorded = self._record.execute("SELECT DISTINCT symbol FROM bar WHERE account_id = ? ORDER BY 1", self._id)
        want, held = engagement.want(()), held_symbols(self.books, self._id)
        securities = {name: Security(name) for name in want.symbols or [name for (name,) in recorded]}
        with suppress(InputError, KeyError):
            source = Sources(self._config).past(engagement.settings, want)
            source.cover(bar, bar)
            securities = dict(zip(source.panel.symbols, source.panel.securities, strict=True))
        own = list(engagement.settings.chosen_symbols or securities)
        securities |= {name: Security(name) for name in sorted({*held[0], *held[1]} - set(securities))}
        layout: dict[str, Any] = {
            "securities": [astuple(security) for security in securities.values()],
            "prepared": own,
            "visible": [*own, *(name for name in held[0] if name not in own)],
            "series": list(agent.series),
            "news": agent.reads_news,
        }
        return Layout(**layout, stand_in=False, warm_up=bars_kept(agent), received_by=float("inf"))


@contextmanager
def _using(part: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Unusable(part, error) from error
