"""One account's job: step through every bar that has closed, one transaction each."""

import math
from dataclasses import replace

from sqlmodel import col, select

from paperdesk.broker.enums import Event, display_name
from paperdesk.errors import InputError
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY, HOUR

from ...storage.books import held_symbols
from ...storage.inputs import recorded_window
from ...storage.ledger import Row
from ...storage.tables import Account, Command, SettingsVersion, Step
from ..context import DaemonContext
from ..data.absences import absences_of
from ..data.panel_cache import PanelCache, Pending
from ..data.revisions import OVERLAP_BARS, Revisions, compare, has_new_history, missed_actions, vanished_members
from ..runtime.guard import AgentFault
from ..settings import AccountSettings
from .loader import AgentLoader, LoadedAgent
from .recorded_session import RecordedSession
from .session import AGENT_FAILED, PAUSED

_BARS_AT_ONCE = 512  # while catching up, features are computed for this many together


class AccountRunner:
    """All that it keeps in memory comes from the ledger, and is read again after any failure."""

    def __init__(
        self, context: DaemonContext, account_id: int, current: AccountSettings, end: float = math.inf
    ) -> None:
        self._context, self._ledger, self._id, self._end = context, context.ledger, account_id, end
        self.current = current
        self.loader = AgentLoader(context, current)
        self._revised = Revisions({}, frozenset())  # what was found at the last step, of which the user has been told
        self.reload()
        self.name = self.account.name  # a reset renames the account in the ledger

    def reload(self) -> None:
        with self._ledger.session() as session:
            self.account = session.get_one(Account, self._id)
            steps = select(Step).where(Step.account_id == self._id)
            last = session.exec(steps.order_by(col(Step.bar).desc()).limit(1)).first()
            settings = session.exec(
                select(SettingsVersion).where(SettingsVersion.account_id == self._id).order_by(col(SettingsVersion.id))
            )
            # The one in force comes first: missed bars are stepped with the settings and model of their time.
            self._settings = [setting for setting in settings if not last or setting.id >= last.setting_id]
        self.closed_at: float = last.closed_at if last else self.account.started_at
        self._loaded: LoadedAgent | None = None
        self._seat: RecordedSession | None = None
        self._compared: Panel | None = None  # the feed's panel at the last step
        self._reported: Panel | None = None  # and the one whose absent symbols were last reported

    @property
    def setting(self) -> SettingsVersion:
        """The newest, which may not be in force yet."""
        return self._settings[-1]

    def read_new_settings(self) -> None:
        """Such as a promotion's. Each takes over at the first bar that closes after it was made."""
        with self._ledger.session() as session:
            newer = select(SettingsVersion).where(
                SettingsVersion.account_id == self._id, SettingsVersion.id > self.setting.id
            )
            self._settings += session.exec(newer.order_by(col(SettingsVersion.id)))

    def work(self, now: float, commands: list[Command]) -> float:
        """Step what has closed by `now`. Returns when the next bar closes, or infinity if that is unknown."""
        if self._context.is_live and now >= self.closed_at:
            self._redate(now, commands)
        while not self._context.stop.is_set():
            try:
                due = self._advance(now, commands)
            except Pending as pending:
                self._wait_for(str(pending), troubled=False)
                if self._context.is_live:  # a rehearsal's clock waits instead
                    return math.inf
                self._context.progressed()
            except AgentFault as fault:
                self.fail(fault)
            except (InputError, OSError) as error:
                if not self._skip_unloadable_settings():
                    self._wait_for(str(error), troubled=True)
                    return math.inf
            else:
                if due is not None:
                    return due
        return now

    def fail(self, fault: AgentFault) -> None:
        """The step is dropped, and taken again without the agent. Positions and risk limits stay."""
        if self._skip_unloadable_settings():
            return
        self._loaded = self._seat = None
        cause = self._context.redact(str(fault))
        with self._ledger.transaction():
            self._change(fault=cause)
            self._context.notice(self.name, "error", f"halted, as the agent failed: {cause}", alert=True)

    def _redate(self, now: float, commands: list[Command]) -> None:
        """What was stamped while the clock ran days ahead counts from now, or it would wait for that time."""
        for table, field, rows in ("setting", "since", self._settings[1:]), ("command", "given_at", commands):
            for row in [row for row in rows if getattr(row, field) > now + DAY]:
                self._ledger.execute(f"UPDATE {table} SET {field} = ? WHERE id = ?", now, row.id)
                setattr(row, field, now)

    def _advance(self, now: float, commands: list[Command]) -> float | None:
        """Step some of the closed bars. Once there are none, returns when the next one closes."""
        self._loaded = self._loaded or self.loader.make_agent(self.account, self._settings[0], self.closed_at, now)
        source, is_live = self._loaded.source, self._context.is_live
        source.ensure_loaded(self.closed_at, now, is_live)
        if self._seat is None and source.next_close(self.closed_at, False) <= now:  # a new seat needs its warm-up
            source.load_with_warm_up(self.closed_at, self._loaded.agent.history, now)
        first, stop = source.closing_after(self.closed_at), source.closing_after(min(now, self._end))
        self._report_absences(source, now)
        if first >= stop:
            due = source.next_close(self.closed_at, is_live)
            trouble = source.trouble(due, now)
            self._wait_for(trouble, troubled=bool(trouble))
            return due if due <= self._end else math.inf

        if len(self._settings) > 1:
            stop = min(stop, source.closing_after(self._settings[1].since))
        if first >= stop:
            self._next_settings()
        elif self._seat and (
            self._seat.offered != source.panel.securities or has_new_history(self._compared, source.panel, first)
        ):
            self._loaded = self._seat = None
        else:
            self._step_through(self._loaded, range(first, min(stop, first + _BARS_AT_ONCE)), commands)
        return None

    def _report_absences(self, source: PanelCache, now: float) -> None:
        if source.panel is not self._reported and source.supply.absences() is not None:
            held, _ = held_symbols(self._ledger, self._id)
            self._context.sources.new_absences[self._id] = absences_of(source, held, now, self._context.is_live)
            self._reported = source.panel

    def _step_through(self, loaded: LoadedAgent, rows: range, commands: list[Command]) -> None:
        panel, calendar = loaded.source.panel, loaded.source.calendar
        if self._seat is None:
            now = self._context.clock.now()
            self._seat = RecordedSession(self._ledger, self._id, self._settings[0], loaded, panel[: rows.start], now)
        seat = self._seat
        revisions = self._revisions(panel, rows.start)
        seat.append_bars(revisions.applied_to(panel[rows.start : rows.stop]))
        warnings = revisions.warnings(self._revised.changed)
        for row in rows:
            label, closed_at = panel.clock[row].item()[0], loaded.source.closes.item(row)
            while commands and commands[0].given_at <= (
                calendar.opens(label, panel.interval) if commands[0].action == "flatten" else closed_at - 1
            ):
                self._obey(seat, commands.pop(0), label, closed_at)
                if self._seat is None:
                    return
            self._step(seat, loaded, label, closed_at, warnings if row == rows.start else [])
            self._revised = revisions.lasting()
            self._context.progressed()
            if self._context.stop.is_set():
                return

    def _revisions(self, panel: Panel, next_row: int) -> Revisions:
        """Return how the feed's past differs from the record. A store never changes a bar that was used."""
        if panel is self._compared:
            return self._revised
        like = replace(panel[:0], series={}, news=None, fields={})
        is_direct = self._context.sources.is_direct(self.current)
        recorded = recorded_window(self._ledger, self._id, like, OVERLAP_BARS if is_direct else 1)
        revisions = compare(recorded, panel, next_row) if is_direct else self._revised
        missed = missed_actions(self._ledger, self._id, recorded, panel, next_row)
        return replace(revisions, missed=missed, vanished=vanished_members(recorded, panel))

    def _step(
        self, seat: RecordedSession, loaded: LoadedAgent, label: int, closed_at: int, warnings: list[str]
    ) -> None:
        context, account, calendar = self._context, self.account, loaded.source.calendar
        # The benchmark goes first, so that compiling the broker never counts against the agent's time.
        benchmark = seat.step_benchmark()
        if account.fault or account.paused:
            seat.trader.step_without_agent()
            note, detail = AGENT_FAILED if account.fault else PAUSED, None
        else:
            note, detail = context.guard.call(seat.decide, loaded.spec.settings.timeout)

        now, interval, books = context.clock.now(), loaded.source.want.interval, seat.trader.account
        caught_up = now > calendar.next_open(closed_at) + min(interval, HOUR)
        step = self._id, label, closed_at, int(now), caught_up, self._settings[0].id, books.equity, books.cash
        with self._ledger.transaction():
            self._ledger.insert(Step, [(*step, benchmark, note, detail, seat.checksum())])
            entries = seat.save_step(int(now), calendar.next_close(closed_at, interval))
            for warning in [*warnings, *(_payouts(entries) if context.is_live else ())]:
                context.notice(account.name, "warning", warning, alert=True)
        self.closed_at, self._compared = closed_at, loaded.source.panel
        for entry in entries:
            context.log_entry(account.name, entry, interval)

    def _obey(self, seat: RecordedSession, command: Command, label: int, next_close: int) -> None:
        """`flatten` fills at the first open after it was given; the others take effect at the first close."""
        resumes, had_failed = command.action == "resume", bool(self.account.fault)
        seat.apply_command(command.action)
        with self._ledger.transaction():
            seat.save_books(next_close)
            self._ledger.execute("UPDATE command SET applied_before = ? WHERE id = ?", label, command.id)
            if command.action != "flatten":
                self._change(paused=not resumes, fault=None if resumes else self.account.fault)
            self._context.notice(self.name, "info", f"{command.action} took effect", alert=resumes and had_failed)
        if resumes and had_failed:
            self._loaded = self._seat = None

    def _next_settings(self) -> None:
        del self._settings[0]
        self._loaded = self._seat = None
        self._change(fault=None)  # new settings are a new chance

    def _skip_unloadable_settings(self) -> bool:
        """If older settings no longer load, their successor begins early."""
        if skips := self._loaded is None and len(self._settings) > 1:
            self._next_settings()
        return skips

    def _wait_for(self, cause: str | None, troubled: bool) -> None:
        """A trouble is told once when it begins and once when it ends, however its wording changes between."""
        account, cause = self.account, cause and self._context.redact(cause)
        if cause == account.waiting_for:
            return
        was_troubled = account.troubled
        with self._ledger.transaction():
            self._change(waiting_for=cause, troubled=troubled)
            if not (troubled and was_troubled):
                message = f"waiting: {cause}" if cause else "recovered" if was_troubled else "ready to trade"
                self._context.notice(self.name, "error" if troubled else "info", message, troubled or was_troubled)

    def _change(self, **fields: object) -> None:
        assignments = ", ".join(f"{name} = ?" for name in fields)
        self._ledger.execute(f"UPDATE account SET {assignments} WHERE id = ?", *fields.values(), self._id)
        self.account.sqlmodel_update(fields)


def _payouts(entries: list[Row]) -> list[str]:
    """Return a sentence for each position that a step's entries end with a delisting."""
    return [
        f"{symbol} is delisted, so the position of {-quantity:,.10g} was closed at {price:,.10g}"
        for _, _, _, symbol, event, _, _, _, quantity, price, *_ in entries
        if event == display_name(Event.DELISTING)
    ]
