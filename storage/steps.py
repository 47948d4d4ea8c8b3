"""An account's steps and journal as plain tuples, for code that handles too many of them to use the ORM."""

import json
import math
from collections import namedtuple
from collections.abc import Iterator
from typing import Any

from safetensors import SafetensorError
from sqlalchemy.exc import NoResultFound

from .format8.chain import Link, first_link, store_hashes
from .format8.errors import DamagedInputs
from .format10.chain import next_link
from .ledger import RawConnection
from .recorded_values import RecordedValues
from .tables import JournalEntry, Step, StoredOrder

# What a damaged or hand-edited row raises when it is read or decoded.
UNREADABLE_ROW_ERRORS = ValueError, TypeError, LookupError, NoResultFound, SafetensorError, DamagedInputs

# Rows of the tables `Step` and `JournalEntry`. A step has no `hash`, and its `detail` is still JSON text. An entry's
# `id` is None: SQLite assigns it, and it is not read back, so that a replayed entry equals the stored one.
StepRow = namedtuple("StepRow", [name for name in Step.model_fields if name != "hash"])
JournalRow = namedtuple("JournalRow", list(JournalEntry.model_fields))

_NO_HASH_YET = bytes(32)


def append_step(ledger: RawConnection, step: StepRow) -> None:
    """Write an account's next step with its hash. All else that the step records must have been written before."""
    connection, account_id = ledger.connection, step.account_id
    newest = ledger.execute(
        "SELECT bar, setting_id, hash FROM step WHERE account_id = ? ORDER BY bar DESC LIMIT 1", account_id
    )
    previous = Link(*newest[0]) if newest else first_link(connection, account_id)
    ledger.insert(Step, [(*step, _NO_HASH_YET)])
    store_hashes(connection, account_id, [next_link(connection, account_id, previous)])


class RecordedAccount:
    """Reads what the ledger holds of one account's past. Bars are given by their labels."""

    def __init__(self, ledger: RawConnection, account_id: int) -> None:
        self._ledger, self._account_id = ledger, account_id

    def steps(self, start: float, end: float, limit: int) -> list[StepRow]:
        """Return the first `limit` steps from the bar `start` up to, but not including, the bar `end`."""
        columns = ", ".join(StepRow._fields)
        rows = self._select(columns, "step", "AND bar >= ? AND bar < ? ORDER BY bar LIMIT ?", start, end, limit)
        return list(map(StepRow._make, rows))

    def last_bar(self) -> int | None:
        return self._select("max(bar)", "step")[0][0]

    def balances(self, until: int) -> Iterator[tuple[int, float, float]]:
        """Yield (bar, equity, cash) for each step up to and including the bar `until`, oldest first."""
        query = "SELECT bar, equity, cash FROM step WHERE account_id = ? AND bar <= ? ORDER BY bar"
        return self._ledger.connection.execute(query, (self._account_id, until))

    def prices(self, bar: int) -> dict[str, tuple[float, float]]:
        """Map each symbol recorded at one bar to its last good close and the dividend per share on that bar."""
        return RecordedValues(self._ledger, self._account_id).prices(bar)

    def bar_with_hash(self, prefix: str) -> int | None:
        """Return the bar of the step whose hash starts with these hexadecimal digits, or None if there is none."""
        found = self._select("bar", "step", "AND hex(hash) LIKE ? LIMIT 1", f"{prefix}%")
        return found[0][0] if found else None

    def first_bar_without_step(self, start: float) -> float:
        """Return the first recorded bar from `start` on that has no step, or infinity if all have one."""
        query = """SELECT bar FROM inputs WHERE account_id = ?1 AND bar >= ?2 AND field = ''
            AND NOT EXISTS (SELECT 1 FROM step WHERE account_id = ?1 AND step.bar = inputs.bar) ORDER BY bar LIMIT 1"""
        return min((bar for (bar,) in self._ledger.execute(query, self._account_id, start)), default=math.inf)

    def journal(self, after: float, until: float) -> list[JournalRow]:
        """Return the journal's entries after the bar `after`, up to and including the bar `until`, oldest first."""
        columns = ", ".join(("NULL", *(f'"{name}"' for name in JournalRow._fields[1:])))
        rows = self._select(columns, "entry", "AND bar > ? AND bar <= ? ORDER BY bar, id", after, until)
        return list(map(JournalRow._make, rows))

    def applied_commands(self) -> list[tuple[int, str]]:
        """Return (bar, action) for each applied pause, resume or flatten, oldest first. It preceded that bar's step."""
        return self._select("applied_before, action", "command", "AND applied_before NOTNULL ORDER BY id")

    def books(self) -> dict[str, Any]:
        """Return the latest totals by name and positions by symbol. The benchmark's keys start with "benchmark "."""
        books = {}
        for is_benchmark, totals in self._select("is_benchmark, totals", "books"):
            prefix = "benchmark " if is_benchmark else ""
            books |= {prefix + name: value for name, value in json.loads(totals).items()}
        for _, is_benchmark, symbol, *state in self._select("*", "position"):
            books[f"benchmark {symbol}" if is_benchmark else symbol] = state
        return books

    def waiting_orders(self) -> dict[int, dict[str, Any]]:
        """Return the fields of each waiting order, by its id."""
        rows = (dict(zip(StoredOrder.model_fields, row, strict=True)) for row in self._select("*", "waiting"))
        return {row["id"]: row for row in rows}

    def agent_state(self) -> tuple[str, bytes | None]:
        """Return the agent's latest state as stored: JSON, and the safetensors of any arrays."""
        return self._select("agent_state, agent_arrays", "books", "AND NOT is_benchmark")[0]

    def _select(self, columns: str, table: str, clauses: str = "", *values: Any) -> list[Any]:
        query = f"SELECT {columns} FROM {table} WHERE account_id = ? {clauses}"
        return self._ledger.execute(query, self._account_id, *values)
