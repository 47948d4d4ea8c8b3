"""Checking an account's ledger by replaying its recorded inputs through its recorded models and settings."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise, zip_longest
from typing import Any

import safetensors.numpy

from paperdesk.agent import Agent
from paperdesk.errors import InputError, describe_exception
from paperdesk.market.panel import Panel
from paperdesk.market.scores import ScoreFile
from paperdesk.reporting.text import bar_label

from ...storage import accounts
from ...storage.books import restore_books
from ...storage.inputs import recorded_rows, recorded_window
from ...storage.ledger import RawConnection
from ...storage.reader import Reader, open_reader
from ...storage.registry import Registry
from ...storage.steps import UNREADABLE_ROW_ERRORS, JournalRow, RecordedAccount, StepRow
from ...storage.tables import Account, JournalEntry, RuleChange, SessionStart, SettingsVersion
from ..accounts.scores import find_revision
from ..accounts.session import AGENT_FAILED, Decide, SessionLayout, StepResult, TradingSession, fingerprints
from ..accounts.spec import AccountSpec
from ..runtime.guard import AgentFault, PluginGuard, load_call
from ..settings import AccountSettings, Config
from ..supervision.protocol import REPLAY, PluginCall
from .reconciliation import Mismatch, Reconciler
from .tampering import find_hash, first_edit, missing_account_ids, parse_hash

_CELLS_AT_ONCE, _MAX_BARS_AT_ONCE = 250_000, 4_096
_TOLERANCE = 1e-9  # a feature that is computed for many bars at once may differ in its last bits


def verify_desk(
    config: Config,
    name: str | None,
    progress: Callable[[int, int, str], None],
    hashes: Sequence[str] = (),
    guard: PluginGuard | None = None,
) -> dict[str, Any]:
    """Verify the account `name`, or all, and look for steps with these `hashes`, which were noted earlier.

    Return a report on each account and hash, and `ok` if all accounts pass and all hashes are found.
    """
    guard = guard or PluginGuard()
    prefixes = list(map(parse_hash, hashes))
    with open_reader(config.state_dir) as reader:
        accounts = reader.accounts(name, with_archived=True)
        total = reader.count_steps(accounts)
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            progress(done, total, "")

        results = {
            account.name: guard.once(account.name, LedgerVerifier(config, reader, account, advance, guard).run)
            for account in accounts
        }
        places = {prefix: find_hash(RawConnection.of(reader.session), accounts, prefix) for prefix in prefixes}
        missing = [] if name else missing_account_ids(accounts)
    ok = all(result["ok"] for result in results.values()) and all(places.values()) and not missing
    return {"ok": ok, "accounts": results, "hashes": places, "missing_accounts": missing}


class LedgerVerifier:
    """Replays one account from its recorded inputs, and compares each decision, fill and balance with the ledger.

    `on_progress` is called with the number of steps in each batch that has been checked.
    """

    def __init__(
        self,
        config: Config,
        reader: Reader,
        account: Account,
        on_progress: Callable[[int], None],
        guard: PluginGuard | None = None,
    ) -> None:
        self._reader, self._account, self._on_progress = reader, account, on_progress
        self._ledger = RawConnection.of(reader.session)
        name = accounts.get_account(reader.session, account.shadow_of or account.id).name
        configured = config.settings.accounts.get(name) or config.settings.accounts.get(name.rpartition("@")[0])
        # Features are computed for thousands of bars at once here, so a step gets the time that loading does.
        call = load_call(account.name, configured) if configured else PluginCall("account", account.name, REPLAY)
        self._guarded = partial((guard or PluginGuard()).call, call=call._replace(stage=REPLAY))
        self._rebuilder = SessionRebuilder(config, configured, reader, account.id, self._guarded)
        self._recorded = RecordedAccount(self._ledger, account.id)
        self._replayed = RecordedAccount(self._rebuilder.scratch_ledger, account.id)
        self._commands = deque(self._recorded.applied_commands())
        self._paused = False
        self._journal_checked_to = -math.inf
        self._last_good_bar = int(account.started_at)
        self._counts = {"decisions": 0, "fills": 0, "summed_steps": 0}

    def run(self) -> dict[str, Any]:
        """Verify the account, and return a dict of `ok`, the counts checked and its newest step's `hash`.

        It also has the first place that was `edited`, and the replay's first `difference` or else that edit, or None.
        `scores` is a sentence if the agent's file of scores no longer agrees with the record, and else None.
        """
        edited = first_edit(self._ledger, self._account)
        difference = self._first_difference()
        if edited and edited["what"] == "inputs":
            self._rebuilder.note_change("data", f"the recorded inputs of {edited['time']}")
        if edited and not difference:
            difference = edited | {"what": "hash", "recorded": "a hash that the record no longer has", "replayed": None}
        if difference:
            difference["changed"] = self._rebuilder.changes
        newest = self._reader.newest_hash(self._account)
        findings = {"edited": edited, "difference": difference, "scores": None if difference else self._score_remark()}
        return {"ok": not difference, **self._counts, "hash": newest, **findings}

    def _score_remark(self) -> str | None:
        """Compare the recorded scores with the file of the newest settings. The replay itself needs no file."""
        if self._rebuilder.score_file is None:
            return None
        file, spec, since = self._rebuilder.score_file
        try:
            table = file.read(spec.settings.market, spec.interval)
        except InputError as error:
            return f"its recorded scores could not be compared with their file. {error}"
        revision = find_revision(self._ledger, self._account.id, table, since)
        return revision and revision.describe(file, spec.interval)

    def _first_difference(self) -> dict[str, Any] | None:
        try:
            self._replay()
        except Mismatch as error:
            mismatch = error
        except UNREADABLE_ROW_ERRORS as error:
            cause = f"unreadable, here or later: {describe_exception(error)}"
            mismatch = Mismatch(self._last_good_bar, "record", cause, "nothing")
        else:
            return None
        place = {"time": bar_label(mismatch.bar, self._account.interval), "what": mismatch.what}
        return place | {"recorded": mismatch.recorded, "replayed": mismatch.computed}

    def _replay(self) -> None:
        if rule_changes := self._reader.rule_changes([self._account]):
            self._reconcile(rule_changes[-1])
        starts = self._session_starts()
        first_bars = [*(step.bar for step in self._recorded.steps(-math.inf, math.inf, 1)), *starts[:1]]
        # After the warm-up, a bar is only ever recorded together with its step.
        lost_step = self._recorded.first_bar_without_step(min(first_bars, default=math.inf))
        session = None
        for start, next_start in pairwise([*starts, math.inf]):
            end = min(next_start, lost_step)
            for first in self._recorded.steps(start, end, 1):
                version = accounts.get_settings(self._reader.session, first.setting_id)
                set_up = accounts.get_session_start(self._reader.session, self._account.id, int(start))
                session = None  # frees its window before the next is read
                session, blank = self._rebuilder.rebuild(set_up, version, first)
                self._replay_session(session, blank, start, end)
        if lost_step < math.inf:
            raise Mismatch(int(lost_step), "decision", "none, though its bar is recorded", "one for each bar")
        if session is None:
            self._compare_journal([], math.inf)
            counted = {"steps": self._recorded.books().get("steps", 0)}
            _compare(self._last_good_bar, "books", counted, {"steps": self._counts["summed_steps"]})
            if self._counts["summed_steps"] and not self._commands:  # a command may have changed the books since
                _compare(self._last_good_bar, "books", self._recorded.books(), self._replayed.books())
        else:
            self._apply_commands(session, math.inf)
            self._compare_journal(session.save_books(0), math.inf)
            self._compare_final_state(session)

    def _reconcile(self, change: RuleChange) -> None:
        """Check that the journal adds up until the broker's rules changed, and start the replay from the books then."""
        reconciler = Reconciler(self._recorded, self._account, change)
        reconciler.run()
        self._counts.update(summed_steps=reconciler.steps, fills=reconciler.fills)
        self._on_progress(reconciler.steps)
        restore_books(self._rebuilder.scratch_ledger, change)
        self._journal_checked_to = self._last_good_bar = change.last_bar
        self._apply_commands(None, change.last_bar)

    def _session_starts(self) -> Sequence[int]:
        """Return each session's first bar since the broker's rules last changed. Raise Mismatch for a step before."""
        starts = accounts.session_start_bars(self._reader.session, self._account.id, self._journal_checked_to)
        for step in self._recorded.steps(self._journal_checked_to + 1, starts[0] if starts else math.inf, 1):
            raise Mismatch(step.bar, "record", "a step, but not how the account was set up for it", "nothing")
        return starts

    def _batches(self, blank: Panel, start: float, end: float) -> Iterator[tuple[list[StepRow], Panel]]:
        """Yield batches of the steps from the bar `start` to before `end`, each with a panel of what they saw."""
        limit = min(_CELLS_AT_ONCE // len(blank.symbols) + 1, _MAX_BARS_AT_ONCE)
        while steps := self._recorded.steps(start, end, limit):
            received_by = {step.bar: step.decided_at for step in steps}
            yield steps, recorded_rows(self._ledger, self._account.id, blank, received_by)
            start = steps[-1].bar + 1

    def _replay_session(self, session: TradingSession, blank: Panel, start: float, end: float) -> None:
        for steps, bars in self._batches(blank, start, end):
            session.append_bars(bars)
            step = steps[0]
            try:
                for step in steps:
                    self._step(session, step)
            finally:  # a fill comes before the close's balance and decision, so its difference goes first
                self._compare_journal(session.save_books(0), step.bar)
            self._last_good_bar = step.bar
            self._on_progress(len(steps))

    def _step(self, session: TradingSession, step: StepRow) -> None:
        self._apply_commands(session, step.bar)
        # A recorded failure is taken as an input, since a hang need not repeat.
        result = session.step(
            partial(_decide, step, self._guarded), failed=step.note == AGENT_FAILED, paused=self._paused
        )
        if result != (step.equity, step.cash, step.benchmark, step.note, step.detail):
            _compare(step.bar, "balance", _balances(step), _balances(result))
            _compare(step.bar, "decision", _decision(step), _decision(result), _TOLERANCE)
        self._counts["decisions"] += 1

    def _apply_commands(self, session: TradingSession | None, bar: float) -> None:
        """Apply the user's recorded commands up to a bar. Without a session, only keep track of pauses."""
        while self._commands and self._commands[0][0] <= bar:
            _, action = self._commands.popleft()
            if session:
                session.apply_command(action)
            if action != "flatten":
                self._paused = action == "pause"

    def _compare_journal(self, entries: list[JournalRow], last_bar: float) -> None:
        recorded_entries = self._recorded.journal(self._journal_checked_to, last_bar)
        self._journal_checked_to = last_bar
        self._rebuilder.scratch_ledger.clear(JournalEntry)
        for recorded, replayed in zip_longest(recorded_entries, entries):
            if recorded != replayed:
                bar = min(entry.bar for entry in (recorded, replayed) if entry)
                raise Mismatch(bar, "fill", _entry_at(bar, recorded), _entry_at(bar, replayed))
            if recorded.event == "trade" and recorded.quantity != 0:
                self._counts["fills"] += 1

    def _compare_final_state(self, session: TradingSession) -> None:
        bar = self._last_good_bar
        _compare(bar, "books", self._recorded.books(), self._replayed.books())
        self._compare_waiting_orders(bar)
        opening_cash = session.trader.account.initial_cash
        _compare(bar, "books", {"opening": self._account.initial_cash}, {"opening": opening_cash})
        recorded, replayed = self._recorded.agent_state(), self._replayed.agent_state()
        if recorded != replayed and "code" not in self._rebuilder.changes:  # new code may lay out its state differently
            _compare(bar, "agent's state", _state(*recorded), _state(*replayed), _TOLERANCE)

    def _compare_waiting_orders(self, bar: int) -> None:
        recorded, replayed = self._recorded.waiting_orders(), self._replayed.waiting_orders()
        for number in recorded | replayed:
            _compare(bar, f"waiting order {number}", recorded.get(number, {}), replayed.get(number, {}))


class SessionRebuilder:
    """Rebuilds an account's past trading sessions, and notes which data, model, settings or code have changed since."""

    def __init__(
        self, config: Config, configured: AccountSettings | None, reader: Reader, account_id: int, guarded: Any
    ) -> None:
        self._guarded = guarded  # runs an agent's code
        ledger = RawConnection.of(reader.session)
        self._config, self._configured, self._ledger, self._id = config, configured, ledger, account_id
        self._model = cache(Registry(reader.folder).get)
        self.scratch_ledger = ledger.blank_copy()  # in which the rebuilt sessions keep their books
        self.changes: dict[str, list[str]] = {}  # by category (data, model, settings, code), the parts that differ
        # The last session's file of scores, if it has one, with its settings and the time from which they applied.
        self.score_file: tuple[ScoreFile, AccountSpec, float] | None = None

    def rebuild(self, start: SessionStart, version: SettingsVersion, first: StepRow) -> tuple[TradingSession, Panel]:
        """Return the trading session as it was before its `first` step, and an empty panel with its columns."""
        with self._loading("model", first):
            model = self._model(version.model) if version.model else None
        with self._loading("settings", first):
            spec = AccountSpec.from_ledger(version, self._configured, self._config.folder, model)
        layout = SessionLayout(**start.layout)
        with self._loading("code", first):
            agent = Agent() if layout.stand_in else self._guarded(spec.make_agent)
        blank = layout.blank_panel(spec)
        window = recorded_window(self._ledger, self._id, blank, layout.warm_up, start.bar, layout.received_by)

        current = fingerprints(version, agent, window)
        for category, parts in start.fingerprints.items():
            for part, recorded in parts.items():
                if current[category].get(part) != recorded:
                    self.note_change(category, part)
        with self._loading("code", first):
            if layout.prepared:
                self._guarded(partial(agent.prepare, blank.market, blank.interval, tuple(layout.prepared)))
            self._guarded(lambda: agent.declared)
            file = self._guarded(lambda: agent.score_file)
            self.score_file = file and (file, spec, version.since)
            return TradingSession(self.scratch_ledger, self._id, spec, agent, window, layout.visible), blank

    def note_change(self, category: str, part: str) -> None:
        if part not in self.changes.setdefault(category, []):
            self.changes[category].append(part)

    @contextmanager
    def _loading(self, category: str, step: StepRow) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.note_change(category, str(error) if isinstance(error, AgentFault) else describe_exception(error))
            raise Mismatch(step.bar, "decision", step.note, "none, as it no longer loads") from None


def _decide(step: StepRow, guarded: Callable[[Decide], Any], decide: Decide) -> tuple[str, str | None]:
    try:
        return guarded(decide)
    except AgentFault as fault:
        raise Mismatch(step.bar, "decision", step.note, f"none: {fault}") from None


def _balances(step: StepRow | StepResult) -> dict[str, float]:
    return {"equity": step.equity, "cash": step.cash, "benchmark": step.benchmark}


def _decision(step: StepRow | StepResult) -> dict[str, Any]:
    try:
        return {"note": step.note, **json.loads(step.detail or "{}")}
    except (ValueError, TypeError):
        return {"note": step.note, "detail": step.detail}


def _entry_at(bar: int, entry: JournalRow | None) -> dict[str, Any] | None:
    if entry is None or entry.bar != bar:
        return None
    return {name: value for name, value in entry._asdict().items() if name not in ("id", "account_id", "bar")}


def _state(values: str, arrays: bytes | None) -> dict[str, Any]:
    loaded = safetensors.numpy.load(arrays) if arrays else {}
    return json.loads(values) | {f"array {name}": array.tolist() for name, array in loaded.items()}


def _compare(bar: int, what: str, recorded: dict[str, Any], replayed: dict[str, Any], tolerance: float = 0) -> None:
    if keys := [key for key in recorded | replayed if not _agree(recorded.get(key), replayed.get(key), tolerance)]:
        raise Mismatch(bar, what, {key: recorded.get(key) for key in keys}, {key: replayed.get(key) for key in keys})


def _agree(first: Any, second: Any, tolerance: float) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key], tolerance) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(_agree(*pair, tolerance) for pair in zip(first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        close = math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance / 1_000)
        return close or (math.isnan(first) and math.isnan(second))
    return first == second
