"""The ledger's outbox, in which each notification waits until its service has taken it."""

import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from .database import connect
from .ledger import RawConnection
from .tables import UnsentMessage


class Message(NamedTuple):
    """A notification. One with a count of `dropped` has no text, and stands for that many which were given up."""

    at: float
    title: str
    body: str
    dropped: int = 0
    id: int | None = None  # none unless it is in the ledger


def add_message(ledger: RawConnection, services: Iterable[str], message: Message) -> None:
    """Store a message for each of the services, in the caller's transaction."""
    ledger.insert(UnsentMessage, [(None, service, *message[:4]) for service in services])


def drop_for_other_services(ledger: RawConnection, services: Collection[str], before: float) -> int:
    """Delete the messages from before a time that wait for none of these services, and return their number."""
    condition = f"at < ? AND service NOT IN ({', '.join('?' * len(services))})"
    ((count,),) = ledger.execute(f"SELECT total(max(dropped, 1)) FROM outbox WHERE {condition}", before, *services)
    if count:
        ledger.execute(f"DELETE FROM outbox WHERE {condition}", before, *services)
    return int(count)


class Outbox:
    """One service's messages. Each call has a connection of its own, so any thread may make it."""

    FAILURES = (sqlite3.DatabaseError,)

    def __init__(self, path: Path, service: str) -> None:
        self._path, self._service = path, service

    def messages(self) -> list[Message]:
        """List the waiting messages, oldest first."""
        with self._connection() as ledger:
            query = "SELECT at, title, body, dropped, id FROM outbox WHERE service = ? ORDER BY at, id"
            return [Message(*row) for row in ledger.execute(query, self._service)]

    def replace(self, old: Collection[Message], new: Collection[Message] = ()) -> None:
        """Delete the `old` messages and store the `new` ones, in one transaction."""
        with self._connection() as ledger:
            ledger.execute("BEGIN IMMEDIATE")
            for message in old:
                ledger.execute("DELETE FROM outbox WHERE id = ?", message.id)
            for message in new:
                add_message(ledger, [self._service], message)
            ledger.execute("COMMIT")

    def _connection(self) -> closing[RawConnection]:
        return closing(RawConnection(connect(self._path)))
