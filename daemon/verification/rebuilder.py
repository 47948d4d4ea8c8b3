"""Rebuild an account from the ledger, in an in-memory database, for `verify`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from paperdesk.agent import Agent
from paperdesk.errors import describe_exception
from paperdesk.market.panel import Panel

from ...storage.inputs import recorded_window
from ...storage.ledger import RawConnection
from ...storage.reconciliation import Mismatch
from ...storage.registry import Registry
from ...storage.steps import StepRow
from ...storage.tables import SessionStart, SettingsVersion
from ..accounts.recorded_session import SessionLayout, fingerprints
from ..accounts.session import TradingSession
from ..accounts.spec import AccountSpec
from ..settings import AccountSettings, Config


class SessionRebuilder:
    """Rebuilds an account's past trading sessions, and notes which data, model, settings or code have changed since."""

    def __init__(
        self, config: Config, configured: AccountSettings | None, ledger: RawConnection, account_id: int
    ) -> None:
        self._config, self._configured, self._ledger, self._id = config, configured, ledger, account_id
        self._model = cache(Registry(config.state_dir).get)
        self.scratch_ledger = ledger.blank_copy()  # in which the rebuilt sessions keep their books
        self.changes: dict[str, list[str]] = {}  # by category (data, model, settings, code), the parts that differ

    def rebuild(self, start: SessionStart, version: SettingsVersion, first: StepRow) -> tuple[TradingSession, Panel]:
        """Return the trading session as it was before its `first` step, and an empty panel with its columns."""
        with self._loading("model", first):
            model = self._model(version.model) if version.model else None
        with self._loading("settings", first):
            spec = AccountSpec.from_ledger(version, self._configured, self._config.folder, model)
        layout = SessionLayout(**start.layout)
        with self._loading("code", first):
            agent = Agent() if layout.stand_in else spec.make_agent()
        blank = layout.blank_panel(spec)
        window = recorded_window(self._ledger, self._id, blank, layout.warm_up, start.bar, layout.received_by)

        current = fingerprints(version, agent, window)
        for category, parts in start.fingerprints.items():
            for part, recorded in parts.items():
                if current[category].get(part) != recorded:
                    self.note_change(category, part)
        with self._loading("code", first):
            if layout.prepared:
                agent.prepare(blank.market, blank.interval, tuple(layout.prepared))
            return TradingSession(self.scratch_ledger, self._id, spec, agent, window, layout.visible), blank

    def note_change(self, category: str, part: str) -> None:
        if part not in self.changes.setdefault(category, []):
            self.changes[category].append(part)

    @contextmanager
    def _loading(self, category: str, step: StepRow) -> Iterator[None]:
        """Note an error in the block as a change in `category`, and raise it as a Mismatch at `step`."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.note_change(category, describe_exception(error))
            raise Mismatch(step.bar, "decision", step.note, "none, as it no longer loads") from None
