"""`verify`: an account's recorded inputs through its recorded models and settings, against its recorded outcomes."""

import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import safetensors.numpy
from sqlalchemy.exc import NoResultFound
from sqlmodel import col, select

from paperdesk.errors import describe_exception
from paperdesk.market.panel import Panel
from paperdesk.reporting.text import bar_label

from ...storage.books import restore_books
from ...storage.inputs import checksum, recorded_rows
from ...storage.ledger import RawConnection, Row
from ...storage.reader import Reader
from ...storage.reconciliation import Mismatch, Reconciler
from ...storage.tables import Account, Entry, RuleChange, SessionStart, SettingsVersion
from ..accounts.session import AGENT_FAILED, PAUSED, TradingSession
from ..settings import Config
from .rebuilder import SessionRebuilder, Unusable

_CELLS_AT_ONCE, _MAX_BARS_AT_ONCE = 250_000, 4_096
_NINE_DIGITS = 1e-9
_BALANCE = "equity", "cash", "benchmark"
_ENTRY = list(Entry.model_fields)[2:]
_EVENT, _QUANTITY = _ENTRY.index("event"), _ENTRY.index("quantity")


class RecordedStep(NamedTuple):
    bar: int
    decided_at: int
    setting_id: int
    inputs: int | None
    equity: float
    cash: float
    benchmark: float
    note: str
    detail: str | None


class LedgerVerifier:
    """Checks one account's record, as of the reader's moment."""

    def __init__(self, config: Config, ledger: Reader, account: Account, stepped: Callable[[int], None]) -> None:
        self._ledger, self._account, self._stepped = ledger, account, stepped
        self._record = RawConnection(ledger.session.connection().connection.driver_connection)  # pyright: ignore[reportArgumentType]
        name = ledger.session.get_one(Account, account.shadow_of or account.id).name
        current = config.settings.accounts.get(name) or config.settings.accounts.get(name.rpartition("@")[0])
        self._rebuilder = SessionRebuilder(config, current, self._record, account.id)
        obeyed = (
            "SELECT applied_before, action FROM command WHERE account_id = ? AND applied_before NOTNULL ORDER BY id"
        )
        self._commands = deque(self._record.execute(obeyed, account.id))
        self._paused, self._last_bar, self._reached = False, -math.inf, int(account.started_at)
        self._counts = {"decisions": 0, "fills": 0, "summed_steps": 0}

    def run(self) -> dict[str, Any]:
        try:
            self._replay_if_readable()
            difference = None
        except Mismatch as first:
            place = {"time": bar_label(first.bar, self._account.interval), "what": first.what}
            values = {"recorded": first.recorded, "replayed": first.computed}
            difference = {**place, **values, "changed": self._rebuilder.changes}
        return {"ok": difference is None, **self._counts, "difference": difference}

    def _replay_if_readable(self) -> None:
        try:
            self._replay()
        except (ValueError, TypeError, LookupError, NoResultFound, safetensors.SafetensorError) as error:
            raise Mismatch(
                self._reached, "record", f"unreadable, here or later: {describe_exception(error)}", "nothing"
            ) from None

    def _replay(self) -> None:
        for change in self._ledger.rule_changes([self._account])[-1:]:
            self._reconcile(change)
        seatings, seat = self._seatings(), None
        starts = [step.bar for step in self._steps(-math.inf, math.inf, 1)] + [each.bar for each in seatings[:1]]
        lost = self._first_lost_step(min(starts, default=math.inf))
        for seating, following in zip_longest(seatings, seatings[1:]):
            end = min(following.bar if following else math.inf, lost)
            for first in self._steps(seating.bar, end, 1):
                try:
                    seat, blank = self._rebuilder.seat(
                        seating, self._ledger.session.get_one(SettingsVersion, first.setting_id)
                    )
                except Unusable as error:
                    self._rebuilder.note_change(error.part, str(error))
                    raise Mismatch(first.bar, "decision", first.note, "none, as it no longer loads") from None
                self._replay_seated(seat, blank, seating.bar, end)
        if lost < math.inf:
            raise Mismatch(int(lost), "decision", "none, though its bar is recorded", "one for each bar")
        if seat is None:
            self._compare_entries([], math.inf)
            if self._counts["summed_steps"] and not self._commands:  # a command may have changed the books since
                self._compare_totals()
        else:
            self._obey(seat, math.inf)
            self._compare_entries(seat.save_books(0), math.inf)
            self._compare_books(seat)

    def _reconcile(self, change: RuleChange) -> None:
        """Add up the steps that an earlier release took, and start the replay from the books that they left."""
        reconciler = Reconciler(self._record, self._account, change)
        reconciler.run()
        self._counts.update(summed_steps=reconciler.steps, fills=reconciler.fills)
        self._stepped(reconciler.steps)
        restore_books(self._rebuilder.books, change)
        self._last_bar = self._reached = change.last_bar
        self._obey(None, change.last_bar)

    def _first_lost_step(self, start: float) -> float:
        """From the first step on, a bar is only ever recorded together with its step."""
        labels = "SELECT bar FROM {} WHERE account_id = ? AND bar >= ?"
        query = f"{labels.format('bar')} EXCEPT {labels.format('step')} ORDER BY 1 LIMIT 1"
        return min((bar for (bar,) in self._record.execute(query, *(self._account.id, start) * 2)), default=math.inf)

    def _seatings(self) -> Sequence[SessionStart]:
        """Return the seatings under the present rules, which must begin with their first step."""
        own = select(SessionStart).where(SessionStart.account_id == self._account.id, SessionStart.bar > self._last_bar)
        seatings = self._ledger.session.exec(own.order_by(col(SessionStart.bar))).all()
        for step in self._steps(self._last_bar + 1, seatings[0].bar if seatings else math.inf, 1):
            raise Mismatch(step.bar, "record", "a step, but not how the account was set up for it", "nothing")
        return seatings

    def _steps(self, start: float, end: float, most: int) -> list[RecordedStep]:
        fields = ", ".join(RecordedStep._fields)
        steps = f"SELECT {fields} FROM step WHERE account_id = ? AND bar >= ? AND bar < ? ORDER BY bar LIMIT ?"
        return list(map(RecordedStep._make, self._record.execute(steps, self._account.id, start, end, most)))

    def _batches(self, blank: Panel, start: float, end: float) -> Iterator[tuple[list[RecordedStep], Panel]]:
        most = min(_CELLS_AT_ONCE // len(blank.symbols) + 1, _MAX_BARS_AT_ONCE)
        while steps := self._steps(start, end, most):
            yield steps, recorded_rows(self._record, self._account.id, blank, {s.bar: s.decided_at for s in steps})
            start = steps[-1].bar + 1

    def _replay_seated(self, seat: TradingSession, blank: Panel, start: int, end: float) -> None:
        try:
            for steps, bars in self._batches(blank, start, end):
                seat.append_bars(bars)
                step = steps[0]
                try:
                    for step in steps:
                        self._step(seat, step)
                finally:  # a fill comes before the close's balance and decision, so its difference goes first
                    self._compare_entries(seat.save_books(0), step.bar)
                self._reached = step.bar
                self._stepped(len(steps))
        except Mismatch as difference:
            for steps, bars in self._batches(blank, start, difference.bar + 1):
                if changed := [s.bar for row, s in enumerate(steps) if s.inputs not in (None, checksum(bars, row))]:
                    label = bar_label(changed[0], self._account.interval)
                    self._rebuilder.note_change("data", f"the recorded inputs of {label}")
                    break
            raise

    def _step(self, seat: TradingSession, step: RecordedStep) -> None:
        self._obey(seat, step.bar)
        benchmark = seat.step_benchmark()
        if self._paused or step.note == AGENT_FAILED:  # a failure is an input, since a hang need not repeat
            seat.trader.step_without_agent()
            decision = AGENT_FAILED if step.note == AGENT_FAILED else PAUSED, None
        else:
            try:
                decision = seat.decide()
            except (Exception, SystemExit) as error:
                raise Mismatch(step.bar, "decision", step.note, f"none: {describe_exception(error)}") from None
        books = seat.trader.account
        if (balance := (books.equity, books.cash, benchmark)) != (step.equity, step.cash, step.benchmark):
            recorded = {name: getattr(step, name) for name in _BALANCE}
            _compare(step.bar, "balance", recorded, dict(zip(_BALANCE, balance, strict=True)))
        if decision != (step.note, step.detail):
            _compare(step.bar, "decision", _decision(step.note, step.detail), _decision(*decision), _NINE_DIGITS)
        self._counts["decisions"] += 1

    def _obey(self, seat: TradingSession | None, bar: float) -> None:
        """Apply the user's commands up to a bar. Without a seat, the books have their effect already."""
        while self._commands and self._commands[0][0] <= bar:
            action = self._commands.popleft()[1]
            if seat:
                seat.apply_command(action)
            self._paused = self._paused if action == "flatten" else action == "pause"

    def _compare_entries(self, entries: list[Row], last_bar: float) -> None:
        query = f"SELECT {', '.join(_ENTRY)} FROM entry WHERE account_id = ? AND bar > ? AND bar <= ? ORDER BY bar, id"
        recorded = self._record.execute(query, self._account.id, self._last_bar, last_bar)
        self._last_bar = last_bar
        self._rebuilder.books.execute("DELETE FROM entry")
        for pair in zip_longest(recorded, (tuple(entry[2:]) for entry in entries), fillvalue=()):
            if pair[0] != pair[1]:
                bar = min(entry[0] for entry in pair if entry)
                sides = (dict(zip(_ENTRY[1:], e[1:], strict=True)) if e and e[0] == bar else None for e in pair)
                raise Mismatch(bar, "fill", *sides)
            self._counts["fills"] += pair[0][_EVENT] == "trade" and pair[0][_QUANTITY] != 0

    def _compare_totals(self) -> None:
        """Compare the final balances and positions with the ledger's."""

        def books_in(rows: RawConnection) -> dict[str, Any]:
            totals = rows.execute("SELECT is_benchmark, totals FROM books WHERE account_id = ?", self._account.id)
            positions = rows.execute("SELECT * FROM position WHERE account_id = ?", self._account.id)
            books = {"benchmark " * whose + name: v for whose, text in totals for name, v in json.loads(text).items()}
            return books | {"benchmark " * whose + symbol: state for _, whose, symbol, *state in positions}

        _compare(self._reached, "books", books_in(self._record), books_in(self._rebuilder.books))

    def _compare_books(self, seat: TradingSession) -> None:
        """Compare the final balances, positions and agent state with the ledger's."""
        self._compare_totals()
        bar = self._reached
        _compare(bar, "books", {"opening": self._account.initial_cash}, {"opening": seat.trader.account.initial_cash})
        own = "SELECT agent_state, agent_arrays FROM books WHERE account_id = ? AND NOT is_benchmark"
        states = [rows.execute(own, self._account.id)[0] for rows in (self._record, self._rebuilder.books)]
        if states[0] != states[1] and "code" not in self._rebuilder.changes:  # other code may keep it its way
            _compare(bar, "agent's state", _state(*states[0]), _state(*states[1]), _NINE_DIGITS)


def _decision(note: str, detail: str | None) -> dict[str, Any]:
    try:
        return {"note": note, **json.loads(detail or "{}")}
    except (ValueError, TypeError):
        return {"note": note, "detail": detail}


def _state(values: str, arrays: bytes | None) -> dict[str, Any]:
    loaded = safetensors.numpy.load(arrays) if arrays else {}
    return json.loads(values) | {f"array {name}": array.tolist() for name, array in loaded.items()}


def _compare(bar: int, what: str, recorded: dict[str, Any], replayed: dict[str, Any], tolerance: float = 0) -> None:
    """Names only the parts that differ."""
    if keys := [key for key in recorded | replayed if not _agree(recorded.get(key), replayed.get(key), tolerance)]:
        raise Mismatch(bar, what, *({key: side.get(key) for key in keys} for side in (recorded, replayed)))


def _agree(first: Any, second: Any, tolerance: float) -> bool:
    """A feature that is computed for many bars at once may differ in its last bits, as replay allows too."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_agree(first[key], second[key], tolerance) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(_agree(*pair, tolerance) for pair in zip(first, second, strict=True))
    if isinstance(first, float) and isinstance(second, float):
        close = math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance / 1_000)
        return close or (math.isnan(first) and math.isnan(second))
    return first == second
