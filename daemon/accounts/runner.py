"""Stepping one account through every bar that has closed, with one ledger transaction for each."""

import math
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from paperdesk.broker.enums import Event, display_name
from paperdesk.errors import InputError
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY, HOUR
from paperdesk.memory import release_memory
from paperdesk.redaction import redact_with_urls

from ...storage import accounts
from ...storage.books import held_symbols
from ...storage.inputs import recorded_window
from ...storage.steps import JournalRow, StepRow, append_step
from ...storage.tables import Command, SettingsVersion
from ..context import DaemonContext
from ..data.panel_cache import PanelCache, Pending, absences_of
from ..data.revisions import OVERLAP_BARS, Revisions, find_revisions, has_new_history, missed_actions, vanished_members
from ..runtime.guard import AgentFault
from ..settings import AccountSettings
from .loader import AgentLoader, LoadedAgent
from .scores import ScoreFollower
from .session import RecordedSession
from .warm_up import record_large_warm_up

BEHIND = -math.inf  # what `work` returns when its turn is over and closed bars still wait
# While catching up, a turn steps this many bars, whose features are computed together.
_BARS_IN_TURN, _CELLS_IN_TURN = 512, 4_000
_SECONDS_IN_TURN = 2.0  # or fewer, if the agent is slow


class AccountRunner:
    """Trades one account in the daemon. Its state in memory comes from the ledger, and is reloaded after a failure."""

    def __init__(self, context: DaemonContext, account_id: int, configured: AccountSettings, end: float) -> None:
        self._context, self._ledger, self._id, self._end = context, context.ledger, account_id, end
        self.configured = configured  # the settings in the config file now, which may not be in force yet
        self.loader = AgentLoader(context, configured)
        self._known_revisions = Revisions({}, frozenset())  # found at the last step, and already reported
        self.reload()
        self.name = self.account.name  # a reset renames the account in the ledger

    def reload(self) -> None:
        """Discard the agent and all other state in memory, and read the account from the ledger again."""
        with self._ledger.session() as db:
            self.account = accounts.get_account(db, self._id)
            last_step = accounts.newest_step(db, self._id)
            # The version in force comes first: missed bars are stepped with the settings and model of their time.
            self._versions = accounts.settings_versions(db, self._id, last_step.setting_id if last_step else 0)
        self.closed_at: float = last_step.closed_at if last_step else self.account.started_at
        self._loaded: LoadedAgent | None = None
        self._session: RecordedSession | None = None
        self._warm_up: tuple[LoadedAgent, Iterator[None]] | None = None  # a large one that is being recorded
        self._last_panel: Panel | None = None  # the feed's panel at the last step, or when the session started
        self._compared_panel: Panel | None = None  # the same, once it has been compared with the ledger
        self._absences_panel: weakref.ref[Panel] | None = None  # the one whose absent symbols were last reported
        self._decided_at = last_step.decided_at if last_step else math.inf
        self._has_had_turn = False

    @property
    def loaded(self) -> LoadedAgent | None:
        return self._loaded

    @property
    def newest_version(self) -> SettingsVersion:
        """Return the newest version of the account's settings, which may not be in force yet."""
        return self._versions[-1]

    def load_new_settings(self) -> None:
        """Queue new settings versions, such as a promotion's. Each applies from the first close after it was made."""
        with self._ledger.session() as db:
            self._versions += accounts.settings_versions(db, self._id, self.newest_version.id + 1)

    def work(self, now: float, commands: list[Command]) -> float:
        """Take one turn at the bars closed by `now`.

        Return BEHIND if more of them wait, or else the next bar's closing time, inf if none is due, or `now` on a stop.
        """
        self._has_had_turn = False
        if self._context.is_live and now >= self.closed_at:
            self._fix_future_timestamps(now, commands)
        while not self._context.stop.is_set():
            try:
                due = self._advance(now, commands)
            except Pending as pending:
                self._set_waiting(str(pending), troubled=False)
                if self._context.is_live:  # a rehearsal's clock waits instead
                    return math.inf
                self._context.heartbeat()
            except AgentFault as fault:
                self.fail(fault)
            except (InputError, OSError) as error:
                if not self._skip_unloadable_version():
                    self._set_waiting(str(error), troubled=True)
                    return math.inf
            else:
                if due is not None:
                    return due
        return now

    def fail(self, fault: AgentFault) -> None:
        """Record a fault and stop asking the agent. If it never loaded and newer settings wait, use those instead."""
        if not self._skip_unloadable_version():
            self.halt(str(fault))

    def hold(self, cause: str) -> None:
        """Record a failure that is not the agent's, for which the account waits."""
        self._set_waiting(cause, troubled=True)

    def halt(self, cause: str) -> None:
        """Record the agent's fault, and stop asking it. An account that is halted already keeps its first cause."""
        self._loaded = self._session = None
        if self.account.fault:
            return
        cause = redact_with_urls(cause)
        with self._ledger.transaction():
            self._ledger.update(self.account, fault=cause)
            self._context.notice(self.name, "error", f"halted, as the agent failed: {cause}", alert=True)

    def _fix_future_timestamps(self, now: float, commands: list[Command]) -> None:
        """Date back to `now` the settings and commands that a wrong clock dated over a day ahead, lest they wait."""
        for version in self._versions[1:]:
            if version.since > now + DAY:
                self._ledger.update(version, since=now)
        for command in commands:
            if command.given_at > now + DAY:
                self._ledger.update(command, given_at=now)

    def _advance(self, now: float, commands: list[Command]) -> float | None:
        """Step some closed bars or switch settings, and return None. Return what `work` does once the turn is over."""
        is_live = self._context.is_live
        self._loaded = loaded = self._loaded or self.loader.load(self.account, self._versions[0], self.closed_at, now)
        cache = loaded.cache
        cache.ensure_loaded(self.closed_at, now, is_live)
        if self._session is None and cache.next_close(self.closed_at, False) <= now:  # a new session needs its warm-up
            cache.load_with_warm_up(self.closed_at, loaded.agent.declared.history, now)
        first, stop = cache.closing_after(self.closed_at), cache.closing_after(min(now, self._end))
        self._report_absences(cache, now)
        # After a restart the session starts ahead of the next bar, whose step is then as quick as any.
        starts_early = self._session is None and is_live and self._decided_at + 1 <= now and len(self._versions) == 1
        if first >= stop and not starts_early:
            due = cache.next_close(self.closed_at, is_live)
            trouble = cache.trouble(due, now)
            self._set_waiting(trouble, troubled=bool(trouble))
            return due if due <= self._end else math.inf
        if self._has_had_turn:
            return BEHIND

        if len(self._versions) > 1:
            stop = min(stop, cache.closing_after(self._versions[1].since))
        if loaded.scores and first < stop:
            stop = self._stop_for_scores(loaded.scores, cache, range(first, stop), now)
        if first >= stop and not starts_early:
            self._switch_to_next_version()
        elif self._session is None:
            self._start_session(loaded, now)
        elif not self._session.fits(cache.panel) or has_new_history(self._last_panel, cache.panel, first):
            self._loaded = self._session = None
        else:
            count = min(_BARS_IN_TURN, _CELLS_IN_TURN // len(cache.panel.securities) + 1)
            self._take_steps(self._session, loaded, range(first, min(stop, first + count)), commands)
            self._has_had_turn = True
        return None

    def _stop_for_scores(self, scores: ScoreFollower, cache: PanelCache, rows: range, now: float) -> int:
        """Take up the file's newest scores, and return where the `rows` end whose steps need not wait for more.

        Scores are made after the close, so a live step waits for them while no order could fill anyway.
        """
        label, deadline = cache.panel.clock["time"].item(rows[-1]), 0.0
        if self._context.is_live and not (self.account.paused or self.account.fault):
            deadline = scores.deadline(cache.closes.item(rows[-1]), cache.calendar)
        waits = now < deadline and scores.is_being_written(now)
        if not waits or len(rows) > 1:
            scores.refresh(cache.panel)
            waits = waits or (now < deadline and scores.awaits(label))
        if waits and len(rows) == 1:
            raise Pending(scores.describe_wait(label, deadline))
        for warning in scores.new_warnings(self._ledger, self._id, cache.panel, self._versions[0].since):
            self._context.notice(self.name, "warning", warning, alert=True)
        return rows.stop - waits

    def _start_session(self, loaded: LoadedAgent, now: float) -> None:
        """Start a session from the ledger, or use up the turn on a slice of a large warm-up."""
        context, cache = self._context, loaded.cache
        if not cache.load_with_warm_up(self.closed_at, loaded.agent.declared.history, now):
            previous, self._warm_up = self._warm_up, None  # after an error it begins again
            if previous and previous[0] is loaded:
                turns = previous[1]
            else:
                turns = record_large_warm_up(self._ledger, self._id, loaded, self.closed_at, context.clock.now)
            for _ in turns:
                self._warm_up, self._has_had_turn = (loaded, turns), True
                return
            context.market_data.release_unused()
            release_memory()  # the window is about to take the place of the warm-up's slices
        past = cache.panel[: cache.closing_after(self.closed_at)]
        version, pool = self._versions[0], context.market_data.windows
        self._session = RecordedSession(self._ledger, self._id, version, loaded, past, context.clock.now(), pool)
        self._last_panel, self._compared_panel = cache.panel, None

    def _report_absences(self, cache: PanelCache, now: float) -> None:
        reported = self._absences_panel and self._absences_panel()
        if cache.panel is not reported and cache.reader.absences() is not None:
            held = held_symbols(self._ledger, self._id)
            self._context.market_data.new_absences[self._id] = absences_of(cache, held, now, self._context.is_live)
            self._absences_panel = weakref.ref(cache.panel)

    def _take_steps(self, session: RecordedSession, loaded: LoadedAgent, rows: range, commands: list[Command]) -> None:
        """Step the rows of one turn, and have the memory that stays afterwards counted against the agent."""
        leaks, name = self._context.guard.leaks, self.account.name
        revisions = self._find_revisions(loaded.cache, rows.start)
        earlier_panel = self._last_panel  # freeing it during the steps would hide a leak of its size
        leaks.begin(name, self.configured.memory_gb)
        try:
            self._step_through(session, loaded, rows, revisions, commands)
            session.end_turn()
        finally:
            leaks.end(name)
        del earlier_panel

    def _step_through(
        self, session: RecordedSession, loaded: LoadedAgent, rows: range, revisions: Revisions, commands: list[Command]
    ) -> None:
        panel, calendar = loaded.cache.panel, loaded.cache.calendar
        session.append_bars(revisions.applied_to(panel[rows.start : rows.stop]))
        warnings = revisions.warnings(self._known_revisions.changed)
        deadline = math.inf
        for row in rows:
            label = panel.clock[row].item()[0]
            closed_at = loaded.cache.closes.item(row)
            while commands:
                # `flatten` fills at the first open after it was given; the others take effect at the first close.
                cutoff = calendar.opens(label, panel.interval) if commands[0].action == "flatten" else closed_at - 1
                if commands[0].given_at > cutoff:
                    break
                self._apply_command(session, commands.pop(0), label, closed_at)
                if self._session is None:
                    return
            self._step(session, loaded, label, closed_at, warnings if row == rows.start else [])
            self._known_revisions = revisions.lasting()
            self._context.heartbeat()
            deadline = min(deadline, time.monotonic() + _SECONDS_IN_TURN)  # the features' time does not count
            if self._context.stop.is_set() or time.monotonic() > deadline:
                return

    def _find_revisions(self, cache: PanelCache, next_row: int) -> Revisions:
        """Return how the feed's bars before `next_row` differ from the ledger's. A store never changes a used bar."""
        panel = cache.panel
        if panel is self._compared_panel:
            return self._known_revisions
        like = replace(panel[:0], series={}, news=None, fields={})
        is_direct = self._context.market_data.is_direct(self.configured)
        recorded = recorded_window(self._ledger, self._id, like, OVERLAP_BARS if is_direct else 1)
        revisions = find_revisions(recorded, panel, next_row) if is_direct else self._known_revisions
        read_alone = partial(self._context.market_data.read_one_symbol, self.configured, cache.want)
        missed = missed_actions(self._ledger, self._id, recorded, panel, next_row, read_alone)
        return replace(revisions, missed=missed, vanished=vanished_members(recorded, panel))

    def _step(
        self, session: RecordedSession, loaded: LoadedAgent, label: int, closed_at: int, warnings: list[str]
    ) -> None:
        """Take one bar's step, and commit its inputs, decision, fills, books and agent state in one transaction."""
        context, account = self._context, self.account
        calendar, interval = loaded.cache.calendar, loaded.cache.want.interval
        result = session.step(partial(loaded.ask, label), failed=bool(account.fault), paused=account.paused)

        now = context.clock.now()
        caught_up = now > calendar.next_open(closed_at) + min(interval, HOUR)
        version_id = self._versions[0].id
        step = StepRow(self._id, label, closed_at, int(now), caught_up, version_id, *result)
        with self._ledger.transaction():
            entries = session.save_step(int(now), calendar.next_close(closed_at, interval))
            append_step(self._ledger, step)
            delistings = _delisting_warnings(entries) if context.is_live else []
            for warning in warnings + delistings:
                context.notice(account.name, "warning", warning, alert=True)
        self.closed_at = closed_at
        self._last_panel = self._compared_panel = loaded.cache.panel
        self._decided_at = now
        for entry in entries:
            context.log_entry(account.name, entry, interval)

    def _apply_command(self, session: RecordedSession, command: Command, label: int, next_close: int) -> None:
        clears_fault = command.action == "resume" and bool(self.account.fault)
        session.apply_command(command.action)
        with self._ledger.transaction():
            session.save_books(next_close)
            self._ledger.update(command, applied_before=label)
            if command.action == "resume":
                self._ledger.update(self.account, paused=False, fault=None)
            elif command.action != "flatten":
                self._ledger.update(self.account, paused=True)
            self._context.notice(self.name, "info", f"{command.action} took effect", alert=clears_fault)
        if clears_fault:
            self._loaded = self._session = None

    def _switch_to_next_version(self) -> None:
        del self._versions[0]
        self._loaded = self._session = None
        self._ledger.update(self.account, fault=None)  # a failed agent may work under the new settings

    def _skip_unloadable_version(self) -> bool:
        """Switch early to the next settings version, if there is one and no agent is loaded. Return whether it did."""
        skips = self._loaded is None and len(self._versions) > 1
        if skips:
            self._switch_to_next_version()
        return skips

    def _set_waiting(self, cause: str | None, troubled: bool) -> None:
        """Record and log what the account waits for, or None. A `troubled` wait alerts only at its start and end."""
        cause = cause and redact_with_urls(cause)
        if cause == self.account.waiting_for:
            return
        was_troubled = self.account.troubled
        ready = "recovered" if was_troubled else "ready to trade"
        message = f"waiting: {cause}" if cause else ready
        with self._ledger.transaction():
            self._ledger.update(self.account, waiting_for=cause, troubled=troubled)
            if not (troubled and was_troubled):
                self._context.notice(self.name, "error" if troubled else "info", message, troubled or was_troubled)


def _delisting_warnings(entries: list[JournalRow]) -> list[str]:
    return [
        f"{entry.symbol} is delisted, so the position of {-entry.quantity:,.10g} was closed at {entry.price:,.10g}"
        for entry in entries
        if entry.event == display_name(Event.DELISTING)
    ]
