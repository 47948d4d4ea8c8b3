"""Queries on the ledger, which work whether or not the daemon is up. Those of `status` import no numpy."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from sqlalchemy.exc import NoResultFound
from sqlmodel import Session, and_, col, func, or_, select, text

from paperdesk.errors import InputError, suggest
from paperdesk.market.indices import BENCHMARK_LEVEL, BENCHMARK_SERIES
from paperdesk.market.times import DAY
from paperdesk.selection import JournalFilter

from .access import current_folder, open_session
from .accounts import desk_info, newest_step, settings_versions
from .benchmarks import RecordedExcess, benchmark_of
from .database import DATABASE, damaged, require_writable, revision_of
from .format8.symbols import unpack_symbols
from .ledger import RawConnection
from .short_rate import short_rate_drag
from .tables import (
    HINDSIGHT,
    IS_NO_TRADE,
    IS_OF_ORDER,
    Account,
    Books,
    Chunk,
    Command,
    DeskInfo,
    Inputs,
    JournalEntry,
    Notice,
    OrderDigest,
    Position,
    RuleChange,
    SeriesValue,
    SettingsVersion,
    Step,
    StoredOrder,
    Verdict,
)


@dataclass(frozen=True)
class AccountSnapshot:
    """The stored state of one account as of its newest step."""

    account: Account
    version: SettingsVersion
    step: Step | None
    books: Books | None
    positions: Sequence[Position]
    commands: Sequence[Command]  # given, but not yet in effect
    in_sample: bool  # it traded some bar with a model that had been trained on that bar
    stale_series: Sequence[str]  # series that the agent reads, and that had no current value
    has_stale_benchmark: bool  # the benchmark is a series that had no current value
    lacks_benchmark: bool  # the benchmark is a symbol that could never be bought
    verdict: Verdict | None  # none until the daemon has judged it
    short_rate_drag: float  # the total that its Sharpe ratio is net of
    hindsight: str | None  # a warning, if a rehearsal's symbols were chosen with knowledge of later years


class Reader:
    """Queries the ledger inside one transaction, so that all its answers describe the same moment."""

    def __init__(self, session: Session, folder: Path) -> None:
        self.session = session
        self.folder = folder  # which holds this ledger and the models that it names
        self.desk = desk_info(session) or DeskInfo()

    def accounts(self, name: str | None = None, with_archived: bool = False) -> Sequence[Account]:
        """List the accounts, archived ones only `with_archived`, or just `name`. Raise InputError if it is unknown."""
        accounts = self.session.exec(select(Account).order_by(col(Account.id))).all()
        if name is None:
            return [account for account in accounts if with_archived or account.archived_at is None]
        if named := [account for account in accounts if account.name == name]:
            return named
        if name.lower().endswith((".csv", ".json")):
            raise InputError(f"There is no account {name!r}. To save the output in that file, write > {name}.")
        raise InputError(f"There is no account {name!r}. {suggest(name, (account.name for account in accounts))}")

    def account(self, name: str) -> Account:
        """Return the named account. Raise InputError if it is unknown, and for None, by which `accounts` means all."""
        return self.accounts(str(name))[0]

    def now(self) -> float:
        """Return the desk's current time: the wall clock, or for a rehearsal the time of its newest decision."""
        if not self.desk.rehearsal_from:
            return time.time()
        newest = ((account, self.step(account)) for account in self.accounts())
        return max((step.decided_at if step else account.started_at for account, step in newest), default=0)

    def step(self, account: Account, until: int | None = None) -> Step | None:
        return newest_step(self.session, account.id, until)

    def newest_hash(self, account: Account) -> str | None:
        """Return the hash of the account's newest step in hexadecimal digits, or None if it has no step."""
        hashes = select(func.lower(func.hex(Step.hash))).where(Step.account_id == account.id)
        return self.session.exec(hashes.order_by(col(Step.bar).desc()).limit(1)).first()

    def count_steps(self, accounts: Sequence[Account]) -> int:
        of_accounts = col(Step.account_id).in_([account.id for account in accounts])
        return self.session.exec(select(func.count()).select_from(Step).where(of_accounts)).one()

    def step_after(self, step: Step) -> Step | None:
        later = select(Step).where(Step.account_id == step.account_id, Step.bar > step.bar)
        return self.session.exec(later.order_by(col(Step.bar)).limit(1)).first()

    def positions(self, account: Account) -> Sequence[Position]:
        own = Position.account_id == account.id, col(Position.is_benchmark).is_(False)
        return self.session.exec(select(Position).where(*own)).all()

    def books(self, account: Account) -> Books:
        """Return the books of an account that has taken a step."""
        return self.session.get_one(Books, (account.id, False))

    def waiting_orders(self, account: Account) -> Sequence[StoredOrder]:
        orders = select(StoredOrder).where(StoredOrder.account_id == account.id)
        return self.session.exec(orders.order_by(col(StoredOrder.id))).all()

    def bar_of_order(self, account: Account, number: int) -> int | None:
        """Return the label of the bar at whose close the order with this id was placed, or None if there is none."""
        bars = select(OrderDigest.bar).where(OrderDigest.account_id == account.id, OrderDigest.last_id >= number)
        return self.session.exec(bars.order_by(col(OrderDigest.bar)).limit(1)).first()

    def snapshot(self, account: Account) -> AccountSnapshot:
        session = self.session
        step = self.step(account)
        bar = step.bar if step else 0
        settings = self.settings(account)
        commands = select(Command).where(Command.account_id == account.id, col(Command.applied_before).is_(None))
        no_value = SeriesValue.account_id == account.id, SeriesValue.bar == bar, col(SeriesValue.value).is_(None)
        stale = session.exec(select(SeriesValue.series).where(*no_value).order_by(SeriesValue.series)).all()
        benchmark = benchmark_of(settings[-1])
        holds_symbol = benchmark.kind == "hold" and benchmark.name
        return AccountSnapshot(
            account=account,
            version=settings[-1],
            step=step,
            books=session.get(Books, (account.id, False)),
            positions=self.positions(account),
            commands=session.exec(commands.order_by(col(Command.id))).all(),
            in_sample=any(self._decided_in_sample(account, version) for version in settings),
            stale_series=[name for name in stale if name not in BENCHMARK_SERIES],
            has_stale_benchmark=BENCHMARK_LEVEL in stale,
            lacks_benchmark=bool(step and holds_symbol and not self._has_benchmark(account, step)),
            verdict=session.get(Verdict, account.id),
            short_rate_drag=short_rate_drag(RawConnection.of(session), account, settings[-1].config),
            hindsight=self._hindsight(account),
        )

    def excess(self, snapshot: AccountSnapshot) -> RecordedExcess:
        ledger, account = RawConnection.of(self.session), snapshot.account
        return RecordedExcess.of(ledger, account, self.settings(account), not snapshot.lacks_benchmark)

    def marks(self, step: Step) -> dict[str, float]:
        """Map each symbol that the account saw at a step to its last good close."""
        from .recorded_values import RecordedValues

        prices = RecordedValues(RawConnection.of(self.session), step.account_id).prices(step.bar)
        return {symbol: mark for symbol, (mark, _) in prices.items()}

    def _hindsight(self, account: Account) -> str | None:
        query = f"""SELECT {HINDSIGHT} FROM seating INDEXED BY seating_with_hindsight
            WHERE account_id = ? AND {HINDSIGHT} IS NOT NULL LIMIT 1"""
        return next((warning for (warning,) in RawConnection.of(self.session).execute(query, account.id)), None)

    def _has_benchmark(self, account: Account, step: Step) -> bool:
        books = self.session.get(Books, (account.id, True))
        if books and books.all_totals()["fills"]:
            return True
        requested = Position.account_id == account.id, col(Position.is_benchmark), Position.request != 0
        about_to_buy = set(self.session.exec(select(Position.symbol).where(*requested)))
        priced = Inputs.account_id == account.id, Inputs.bar == step.bar, Inputs.field == ""
        chunks = select(Chunk.data).join(Inputs, col(Inputs.symbols_id) == Chunk.id).where(*priced)
        return any(about_to_buy.intersection(unpack_symbols(chunk)) for chunk in self.session.exec(chunks))

    def settings(self, account: Account) -> Sequence[SettingsVersion]:
        if versions := settings_versions(self.session, account.id):
            return versions
        raise NoResultFound(f"the settings of {account.name} are missing")

    def model_digests(self) -> set[str]:
        return set(filter(None, self.session.exec(select(SettingsVersion.model))))

    def _decided_in_sample(self, account: Account, version: SettingsVersion) -> bool:
        until = version.trained_until(account.market)
        if until <= version.since:
            return False
        near = Step.account_id == account.id, col(Step.bar).between(version.since - 2 * DAY, until)
        steps = select(Step.bar).where(*near, Step.setting_id == version.id, Step.closed_at <= until)
        return self.session.exec(steps.limit(1)).first() is not None

    def entries_at(self, step: Step) -> Sequence[JournalEntry]:
        entries = select(JournalEntry).where(JournalEntry.account_id == step.account_id, JournalEntry.bar == step.bar)
        return self.session.exec(entries.order_by(col(JournalEntry.id))).all()

    def entries_of_order(self, account: Account, number: int) -> Sequence[JournalEntry]:
        """Return the entries about the order with this id, oldest first, less any cancellation from before it."""
        own = JournalEntry.account_id == account.id, JournalEntry.order == number, text(IS_OF_ORDER)
        entries = select(JournalEntry).where(*own, JournalEntry.reason != "unknown order")
        return self.session.exec(entries.order_by(col(JournalEntry.id))).all()

    def trades(
        self, account: Account, where: JournalFilter, filled_only: bool, limit: int | None
    ) -> Sequence[JournalEntry]:
        """Return an account's last `limit` orders, newest first. `filled_only` leaves out the refused ones."""
        entries = select(JournalEntry).where(JournalEntry.event == "trade")
        entries = entries.where(JournalEntry.quantity != 0) if filled_only else entries
        return self.session.exec(_newest(entries, account, where, limit)).all()

    def notices(
        self, name: str | None, limit: int | None, first: float = -math.inf, last: float = math.inf
    ) -> list[Notice]:
        """Return the last `limit` log lines of a span, oldest first. With `name`, other accounts' are left out."""
        notices = select(Notice).where(col(Notice.at).between(first, last))
        notices = notices.where(or_(Notice.account == name, col(Notice.account).is_(None))) if name else notices
        return list(self.session.exec(notices.order_by(col(Notice.id).desc()).limit(limit)))[::-1]

    def last_notice_time(self) -> float | None:
        return self.session.exec(select(func.max(Notice.at))).one()

    def rule_changes(self, accounts: Sequence[Account]) -> Sequence[RuleChange]:
        """Return the points at which a new release changed the broker's rules for these accounts, oldest first."""
        changes = select(RuleChange).where(col(RuleChange.account_id).in_([account.id for account in accounts]))
        return self.session.exec(changes.order_by(col(RuleChange.last_bar))).all()

    def non_trade_entries(
        self, account: Account, where: JournalFilter, limit: int | None
    ) -> Sequence[tuple[JournalEntry, int]]:
        """Return the last `limit` dividends, splits and charges, newest first, each with its bar's closing time."""
        stepped = and_(Step.account_id == JournalEntry.account_id, Step.bar == JournalEntry.bar)
        entries = select(JournalEntry, Step.closed_at).join(Step, stepped).where(text(IS_NO_TRADE))
        return self.session.exec(_newest(entries, account, where, limit)).all()


def _newest(entries: Any, account: Account, where: JournalFilter, limit: int | None) -> Any:
    """Narrow a query of the journal to an account's last `limit` entries, which an index finds without a sort."""
    entries = entries.where(
        JournalEntry.account_id == account.id, col(JournalEntry.bar).between(where.first, where.last)
    )
    entries = entries.where(col(JournalEntry.symbol).in_(where.symbols)) if where.symbols else entries
    return entries.order_by(col(JournalEntry.bar).desc(), col(JournalEntry.id).desc()).limit(limit)


def has_ledger(state_dir: Path) -> bool:
    return revision_of(state_dir / DATABASE) is not None


@contextmanager
def open_reader(state_dir: Path, writes: bool = False) -> Iterator[Reader]:
    """Open a desk's ledger for one transaction, upgrading an older format first. `writes` takes the write lock."""
    if writes:
        require_writable(state_dir)
    folder = current_folder(state_dir)
    with open_session(folder, writes) as session:
        try:
            yield Reader(session, folder)
        except (JSONDecodeError, NoResultFound) as error:  # damage that SQLite's own checks do not see
            raise damaged(state_dir / DATABASE, error) from None
