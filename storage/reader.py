"""Queries on the ledger, which work whether or not the daemon is up. They import neither numpy nor pandas."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path

from sqlalchemy import ColumnElement
from sqlalchemy.exc import NoResultFound
from sqlmodel import Session, and_, col, func, or_, select

from paperdesk.errors import InputError, suggest
from paperdesk.market.times import DAY

from .access import open_session
from .accounts import desk_info, newest_step, settings_versions
from .database import DATABASE, damaged, revision_of
from .tables import (
    Account,
    Bar,
    Books,
    Command,
    DeskInfo,
    JournalEntry,
    Notice,
    Position,
    RuleChange,
    SeriesValue,
    SessionStart,
    SettingsVersion,
    Step,
)


@dataclass(frozen=True)
class AccountSnapshot:
    """The stored state of one account as of its newest step."""

    account: Account
    version: SettingsVersion
    step: Step | None
    books: Books | None
    positions: Sequence[tuple[Position, float]]  # each with its last price
    commands: Sequence[Command]  # given, but not yet in effect
    in_sample: bool  # it traded some bar with a model that had been trained on that bar
    stale_series: Sequence[str]  # series that the agent reads, and that had no current value
    lacks_benchmark: bool  # the benchmark is a symbol that could never be bought
    hindsight: str | None  # a warning, if a rehearsal's symbols were chosen with knowledge of later years


class Reader:
    """Queries the ledger inside one transaction, so that all its answers describe the same moment."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.desk = desk_info(session) or DeskInfo()

    def accounts(self, name: str | None = None, with_archived: bool = False) -> Sequence[Account]:
        """List the accounts, archived ones only `with_archived`, or just `name`. Raise InputError if it is unknown."""
        accounts = self.session.exec(select(Account).order_by(col(Account.id))).all()
        if name is None:
            return [account for account in accounts if with_archived or account.archived_at is None]
        if named := [account for account in accounts if account.name == name]:
            return named
        raise InputError(f"There is no account {name!r}. {suggest(name, (account.name for account in accounts))}")

    def account(self, name: str) -> Account:
        return self.accounts(name)[0]

    def now(self) -> float:
        """Return the desk's current time: the wall clock, or for a rehearsal the time of its newest decision."""
        if not self.desk.rehearsal_from:
            return time.time()
        newest = ((account, self.step(account)) for account in self.accounts())
        return max((step.decided_at if step else account.started_at for account, step in newest), default=0)

    def step(self, account: Account, until: int | None = None) -> Step | None:
        return newest_step(self.session, account.id, until)

    def count_steps(self, accounts: Sequence[Account]) -> int:
        of_accounts = col(Step.account_id).in_([account.id for account in accounts])
        return self.session.exec(select(func.count()).select_from(Step).where(of_accounts)).one()

    def step_after(self, step: Step) -> Step | None:
        later = select(Step).where(Step.account_id == step.account_id, Step.bar > step.bar)
        return self.session.exec(later.order_by(col(Step.bar)).limit(1)).first()

    def snapshot(self, account: Account) -> AccountSnapshot:
        session = self.session
        step = self.step(account)
        bar = step.bar if step else 0
        settings = self.settings(account)
        priced = and_(Bar.account_id == account.id, Bar.bar == bar, Bar.symbol == Position.symbol)
        held = Position.account_id == account.id, col(Position.is_benchmark).is_(False)
        positions = select(Position, Bar.mark).join(Bar, priced, isouter=True).where(*held)
        commands = select(Command).where(Command.account_id == account.id, col(Command.applied_before).is_(None))
        no_value = SeriesValue.account_id == account.id, SeriesValue.bar == bar, col(SeriesValue.value).is_(None)
        return AccountSnapshot(
            account=account,
            version=settings[-1],
            step=step,
            books=session.get(Books, (account.id, False)),
            positions=[(position, mark or 0.0) for position, mark in session.exec(positions)],
            commands=session.exec(commands.order_by(col(Command.id))).all(),
            in_sample=any(self._decided_in_sample(account, version) for version in settings),
            stale_series=session.exec(select(SeriesValue.series).where(*no_value).order_by(SeriesValue.series)).all(),
            lacks_benchmark=bool(step and settings[-1].config["benchmark"] and not self._has_benchmark(account, step)),
            hindsight=self._hindsight(account),
        )

    def _hindsight(self, account: Account) -> str | None:
        warning = func.json_extract(SessionStart.layout, "$.hindsight")
        conditions = SessionStart.account_id == account.id, func.json_valid(SessionStart.layout), warning.is_not(None)
        return self.session.exec(select(warning).where(*conditions).limit(1)).first()

    def _has_benchmark(self, account: Account, step: Step) -> bool:
        books = self.session.get(Books, (account.id, True))
        requested = Position.account_id == account.id, col(Position.is_benchmark), Position.request != 0
        priced = and_(Bar.account_id == account.id, Bar.bar == step.bar, Bar.symbol == Position.symbol)
        about_to_buy = select(Position.symbol).join(Bar, priced).where(*requested)
        return bool(books and books.all_totals()["fills"]) or self.session.exec(about_to_buy).first() is not None

    def settings(self, account: Account) -> Sequence[SettingsVersion]:
        return settings_versions(self.session, account.id)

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

    def trades(self, accounts: Sequence[Account], filled_only: bool, limit: int | None) -> list[JournalEntry]:
        """Return the accounts' last `limit` orders, oldest first. `filled_only` leaves out the refused ones."""
        entries = select(JournalEntry).where(_entry_in(accounts), JournalEntry.event == "trade")
        entries = entries.where(JournalEntry.quantity != 0) if filled_only else entries
        return list(self.session.exec(entries.order_by(col(JournalEntry.id).desc()).limit(limit)))[::-1]

    def notices(self, name: str | None, limit: int | None) -> list[Notice]:
        """Return the last `limit` log lines, oldest first. With `name`, other accounts' lines are left out."""
        notices = select(Notice)
        notices = notices.where(or_(Notice.account == name, col(Notice.account).is_(None))) if name else notices
        return list(self.session.exec(notices.order_by(col(Notice.id).desc()).limit(limit)))[::-1]

    def last_notice_time(self) -> float | None:
        return self.session.exec(select(func.max(Notice.at))).one()

    def rule_changes(self, accounts: Sequence[Account]) -> Sequence[RuleChange]:
        """Return the points at which a new release changed the broker's rules for these accounts, oldest first."""
        changes = select(RuleChange).where(col(RuleChange.account_id).in_([account.id for account in accounts]))
        return self.session.exec(changes.order_by(col(RuleChange.last_bar))).all()

    def non_trade_entries(self, accounts: Sequence[Account], limit: int | None) -> Sequence[tuple[JournalEntry, int]]:
        """Return the last `limit` dividends, splits and charges, newest first, each with its bar's closing time."""
        stepped = and_(Step.account_id == JournalEntry.account_id, Step.bar == JournalEntry.bar)
        entries = select(JournalEntry, Step.closed_at).join(Step, stepped)
        entries = entries.where(_entry_in(accounts), col(JournalEntry.event).not_in(["trade", "halt"]))
        return self.session.exec(entries.order_by(col(JournalEntry.id).desc()).limit(limit)).all()


def _entry_in(accounts: Sequence[Account]) -> ColumnElement[bool]:
    return col(JournalEntry.account_id).in_([account.id for account in accounts])


def has_ledger(state_dir: Path) -> bool:
    return revision_of(state_dir / DATABASE) is not None


@contextmanager
def open_reader(state_dir: Path, writes: bool = False) -> Iterator[Reader]:
    """Open a desk's ledger for one transaction, upgrading an older format first. `writes` takes the write lock."""
    with open_session(state_dir, writes) as session:
        try:
            yield Reader(session)
        except (JSONDecodeError, NoResultFound) as error:  # damage that SQLite's own checks do not see
            raise damaged(state_dir / DATABASE, error) from None
