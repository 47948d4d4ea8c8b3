"""Writing the ledger. Rare writes go through SQLModel; a step's go straight to SQLite, several times faster."""

import sqlite3
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from sqlalchemy import exc
from sqlmodel import Session, SQLModel

from .database import DATABASE, connect, engine_for
from .tables import Notice
from .upgrade import upgrade

Row = Sequence[Any]  # plain Python values, in the order of the table's columns


class RawConnection:
    """The ledger's tables through one plain connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def close(self) -> None:
        self._connection.close()

    def insert(self, table: type[SQLModel], rows: Iterable[Row], on_conflict: str = "ABORT") -> None:
        """`on_conflict` is SQLite's: ABORT, IGNORE or REPLACE."""
        self._connection.executemany(_insertion(cast(Hashable, table), on_conflict), rows)

    def execute(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def blank_copy(self) -> "RawConnection":
        """The same tables, empty and in memory."""
        blank = RawConnection(sqlite3.connect(":memory:", isolation_level=None))
        for (creation,) in self.execute(
            "SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite*'"
        ):
            blank.execute(creation)
        return blank


class Ledger(RawConnection):
    FAILURES = sqlite3.OperationalError, exc.OperationalError  # a full disk, or a lock held too long

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / DATABASE
        upgrade(state_dir)
        super().__init__(connect(self.path))
        self._engine = engine_for(self.path, writes=True)
        self._afterwards: list[Callable[[], None]] = []

    @contextmanager
    def session(self) -> Iterator[Session]:
        with Session(self._engine, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Everything written inside is committed together, or not at all."""
        self._connection.execute("BEGIN IMMEDIATE")
        self._afterwards = []
        with self._connection:
            yield
        for action in self._afterwards:
            action()

    def after_commit(self, action: Callable[[], None]) -> None:
        """Do it now, or once the open transaction is committed. If that fails, it is never done."""
        self._afterwards.append(action) if self._connection.in_transaction else action()

    def notice(self, at: float, account: str | None, level: str, message: str) -> None:
        self.insert(Notice, [(None, at, account, level, message)])


@cache
def _insertion(table: Any, on_conflict: str) -> str:
    names, marks = ", ".join(f'"{name}"' for name in table.model_fields), ", ".join("?" * len(table.model_fields))
    return f"INSERT OR {on_conflict} INTO {table.__tablename__} ({names}) VALUES ({marks})"
