"""Rebuild an account from the ledger, in an in-memory database, for `verify`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from paperdesk.agent import Agent
from paperdesk.errors import describe_exception
from paperdesk.market.panel import Panel

from ...storage.inputs import recorded_window
from ...storage.ledger import RawConnection
from ...storage.registry import Registry
from ...storage.tables import SessionStart, SettingsVersion
from ..accounts.recorded_session import SessionLayout, fingerprints
from ..accounts.session import TradingSession
from ..accounts.spec import AccountSpec
from ..settings import AccountSettings, Config


class Unusable(Exception):
    """The `part` (model, settings or code) no longer loads."""

    def __init__(self, part: str, error: BaseException) -> None:
        super().__init__(describe_exception(error))
        self.part = part


class SessionRebuilder:
    """Sets an account up in memory as its record says that it was, and notes what has changed since."""

    def __init__(self, config: Config, current: AccountSettings | None, record: RawConnection, account_id: int) -> None:
        self._config, self._current, self._record, self._id = config, current, record, account_id
        self._model = cache(Registry(config.state_dir).get)
        self.books = record.blank_copy()
        self.changes: dict[str, list[str]] = {}  # of data, model, settings and code, the parts that differ so far

    def seat(self, seating: SessionStart, setting: SettingsVersion) -> tuple[TradingSession, Panel]:
        """Also returns a panel without rows, which has the seat's symbols and series."""
        with _using("model"):
            model = self._model(setting.model) if setting.model else None
        with _using("settings"):
            spec = AccountSpec.recorded(setting, self._current, self._config.folder, model)
        layout = SessionLayout(**seating.layout)
        with _using("code"):
            agent = Agent() if layout.stand_in else spec.make_agent()
        blank = layout.blank_panel(spec)
        window = recorded_window(self._record, self._id, blank, layout.warm_up, seating.bar, layout.received_by)

        today = fingerprints(setting, agent, window)
        for kind, parts in seating.fingerprints.items():
            for part in [part for part, then in parts.items() if today[kind].get(part) != then]:
                self.note_change(kind, part)
        with _using("code"):
            if layout.prepared:
                agent.prepare(blank.market, blank.interval, tuple(layout.prepared))
            return TradingSession(self.books, self._id, spec, agent, window, layout.visible), blank

    def note_change(self, kind: str, part: str) -> None:
        if part not in self.changes.setdefault(kind, []):
            self.changes[kind].append(part)


@contextmanager
def _using(part: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Unusable(part, error) from error
