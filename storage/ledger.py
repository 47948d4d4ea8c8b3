"""The daemon's connection to the ledger.

Rare writes go through SQLModel. Those of a trading step go straight to SQLite, which is several times faster.
"""

import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from sqlalchemy import exc
from sqlmodel import Session, SQLModel, func, select

from .backup import upgrade
from .database import DATABASE, connect, engine_for
from .tables import Account, Command, Notice, SettingsVersion

OrmSession = Session  # an open transaction, which callers only pass on to the functions of this package
Row = Sequence[Any]  # plain Python values, in the order of the table's columns


class RawConnection:
    """Reads and writes the ledger's tables as plain tuples, without the cost of the ORM."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @property
    def connection(self) -> sqlite3.Connection:
        return self._connection

    @staticmethod
    def of(session: Session) -> "RawConnection":
        return RawConnection(cast(sqlite3.Connection, session.connection().connection.driver_connection))

    def close(self) -> None:
        self._connection.close()

    def insert(self, table: type[SQLModel], rows: Iterable[Row], on_conflict: str = "ABORT") -> None:
        """Insert rows into a table. `on_conflict` is SQLite's rule for a duplicate key: ABORT, IGNORE or REPLACE."""
        self._connection.executemany(_insert_statement(cast(Hashable, table), on_conflict), rows)

    def update(self, row: Account | Command | SettingsVersion, **fields: object) -> None:
        """Set columns of a stored row, first in the ledger and then on the object."""
        assignments = ", ".join(f"{name} = ?" for name in fields)
        self.execute(f"UPDATE {row.__tablename__} SET {assignments} WHERE id = ?", *fields.values(), row.id)
        row.sqlmodel_update(fields)

    def clear(self, table: type[SQLModel]) -> None:
        self.execute(f"DELETE FROM {table.__tablename__}")

    def execute(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def blank_copy(self) -> "RawConnection":
        """Return a connection to a new in-memory database that has the same tables, all empty."""
        blank = RawConnection(sqlite3.connect(":memory:", isolation_level=None))
        for (create,) in self.execute("SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite*'"):
            blank.execute(create)
        return blank


class Ledger(RawConnection):
    """A desk's SQLite database, open for writing. Opening it creates it, or upgrades an older format."""

    FAILURES = sqlite3.OperationalError, exc.OperationalError  # a full disk, or a lock held too long

    def __init__(self, state_dir: Path, is_temporary: bool = False) -> None:
        self.path = state_dir / DATABASE
        upgrade(state_dir)
        super().__init__(connect(self.path))
        if is_temporary:  # it need not outlast a power cut, so a step does not wait for the disk
            self.execute("PRAGMA synchronous = OFF")
        self._engine = engine_for(self.path, writes=True)
        self._after_commit: list[Callable[[], None]] = []

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Open an ORM transaction, on a connection of its own, which commits when the block ends without an error."""
        with Session(self._engine, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def session_with_notices(
        self, before_commit: Callable[[RawConnection, Notice], None], on_commit: Callable[[Notice], None]
    ) -> Iterator[Session]:
        """Open an ORM transaction, and pass each notice added in it to `before_commit`, and later to `on_commit`."""
        with self.session() as session:
            newest_id = session.exec(select(func.coalesce(func.max(Notice.id), 0))).one()
            yield session
            notices = session.exec(select(Notice).where(Notice.id > newest_id)).all()
            for notice in notices:
                before_commit(RawConnection.of(session), notice)
        for notice in notices:
            on_commit(notice)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction on the raw connection: all that the block writes is committed together, or not at all."""
        self._connection.execute("BEGIN IMMEDIATE")
        self._after_commit = []
        with self._connection:
            yield
        for action in self._after_commit:
            action()

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    def after_commit(self, action: Callable[[], None]) -> None:
        """Call `action` once the open transaction commits, and never if it fails. Outside one, call it at once."""
        if self._connection.in_transaction:
            self._after_commit.append(action)
        else:
            action()

    def notice(self, at: float, account: str | None, level: str, message: str) -> None:
        self.insert(Notice, [(None, at, account, level, message)])

    def last_notice_time(self, message: str) -> float | None:
        """Return when the desk's log last got exactly this message, or None if it never did."""
        newest = "SELECT at FROM notice WHERE message = ? ORDER BY id DESC LIMIT 1"
        return next((at for (at,) in self.execute(newest, message)), None)


@cache
def _insert_statement(table: Any, on_conflict: str) -> str:
    names = ", ".join(f'"{name}"' for name in table.model_fields)
    marks = ", ".join("?" * len(table.model_fields))
    return f"INSERT OR {on_conflict} INTO {table.__tablename__} ({names}) VALUES ({marks})"
