"""The hash of each step, which covers the hash of the step before and everything that the ledger has of this one.

A hash is always computed from the rows as they are read back, so the daemon, the migration and `verify` cannot differ.
"""

import json
import re
from bisect import bisect_left
from hashlib import sha256
from sqlite3 import Connection
from typing import Any, NamedTuple

BEFORE_FIRST_STEP = -(2**62)  # stands for a bar's label where the account has no step yet

_STEPS = """SELECT hash, bar, setting_id, closed_at, decided_at, caught_up, equity, cash, benchmark, note, detail
    FROM step WHERE account_id = ? AND bar > ? ORDER BY bar LIMIT ?"""
_FIXED_FACTS = """SELECT name, agent, market, interval, currency, initial_cash, started_at, shadow_of,
    (SELECT rehearsal_from FROM desk) FROM account WHERE id = ?"""
_SETTINGS = """SELECT id, since, origin, configured_model, config, model, model_last FROM setting
    WHERE account_id = ? AND id BETWEEN ? AND ? ORDER BY id"""
_INPUT_COLUMNS = {  # each table's key within a bar, and its other columns
    "inputs": ("field, number", "received_at, digest"),
    "reading": ("series", "value"),
    "story": ("number", "symbol, published, headline, body"),
}
_ENTRY_COLUMNS = "symbol, event, reason, cause, wanted, quantity, price, fee, cash, spread, impact"


def _at_steps(table: str, key: str, columns: str, order: str, condition: str = "1") -> str:
    """Return a query for rows that each belong to the first step whose bar is their `key` or later."""
    return f"""SELECT {key}, {columns} FROM {table}
        WHERE account_id = ?1 AND {key} > ?2 AND {key} <= ?3 AND {condition} ORDER BY {key}, {order}"""


def _between_steps(table: str, key: str, columns: str, order: str) -> str:
    """Return a query for rows that each belong to the first step whose bar is later than their `key`."""
    return f"""SELECT {key} + 1, {columns} FROM {table}
        WHERE account_id = ?1 AND {key} >= ?2 AND {key} < ?3 ORDER BY {key}, {order}"""


# These are only ever committed together with their step.
_WITH_STEP = {
    "entry": _at_steps("entry", "bar", _ENTRY_COLUMNS, "id"),
    "seating": _at_steps("seating", "bar", "layout, fingerprints", "bar"),
    **{
        table: _at_steps(table, "bar", f"{key}, {others}", key, "after_step ISNULL")
        for table, (key, others) in _INPUT_COLUMNS.items()
    },
}
_PARTS = {
    **_WITH_STEP,
    **{
        f"warm-up {table}": _between_steps(
            f"{table} INDEXED BY {table}_of_warm_up", "after_step", f"bar, {key}, {others}", f"bar, {key}"
        )
        for table, (key, others) in _INPUT_COLUMNS.items()
    },
    "command": _at_steps("command", "applied_before", "action, given_at", "id"),
    "rulechange": _between_steps(
        "rulechange", "last_bar", "closed_at, note, books, agent_arrays, positions", "last_bar"
    ),
}
_ARCHIVED_SUFFIX = re.compile(r"(@\d{4}-\d\d-\d\d\.\d+)+$")
_NO_MODEL = re.compile(r'"the recorded digest": ?null')
_to_json = json.JSONEncoder(separators=(",", ":"), default=bytes.hex, check_circular=False).encode


class Link(NamedTuple):
    """A step's place in its account's chain of hashes."""

    bar: int
    setting_id: int
    hash: bytes
    stored_hash: bytes | None = None  # what the ledger has in place of the computed `hash`


def first_link(connection: Connection, account_id: int) -> Link:
    """Return the link before an account's first step, whose hash covers the facts that are fixed when it opens."""
    name, agent, *facts = connection.execute(_FIXED_FACTS, (account_id,)).fetchone()
    # A reset adds a suffix to the name, and the daemon brings the spelling of an agent into its usual form.
    return Link(BEFORE_FIRST_STEP, 0, _hash([_ARCHIVED_SUFFIX.sub("", str(name)), str(agent).strip().lower(), *facts]))


def links_after(connection: Connection, account_id: int, previous: Link, limit: int) -> list[Link]:
    """Compute the links of up to `limit` steps that follow the link `previous`."""
    steps = connection.execute(_STEPS, (account_id, previous.bar, limit)).fetchall()
    if not steps:
        return []
    labels = [step[1] for step in steps]
    parts: list[dict[str, list[Any]]] = [{} for _ in steps]
    for name, query in _PARTS.items():
        for row in connection.execute(query, (account_id, previous.bar, labels[-1])):
            parts[bisect_left(labels, row[0])].setdefault(name, []).append(row)

    links = []
    for (stored_hash, bar, setting_id, *step), rows in zip(steps, parts, strict=True):
        if setting_id != previous.setting_id or "seating" in rows:
            rows["setting"] = _settings(
                connection, account_id, previous.setting_id, setting_id, rows.get("seating", [])
            )
        previous = Link(bar, setting_id, _hash([previous.hash, bar, setting_id, step, rows]), stored_hash)
        links.append(previous)
    return links


def store_hashes(connection: Connection, account_id: int, links: list[Link]) -> None:
    rows = [(link.hash, account_id, link.bar) for link in links]
    connection.executemany("UPDATE step SET hash = ? WHERE account_id = ? AND bar = ?", rows)


def next_recorded_bar(connection: Connection, account_id: int, last: Link) -> int | None:
    """Return the first bar after the `last` link of which the ledger has a part of a step, or None if there is none."""
    span = account_id, last.bar, -BEFORE_FIRST_STEP
    rows = (connection.execute(query, span).fetchone() for query in _WITH_STEP.values())
    return min((row[0] for row in rows if row), default=None)


def _settings(connection: Connection, account_id: int, first_id: int, last_id: int, seatings: list[Any]) -> list[Any]:
    """Return an account's versions of its settings in a range of ids, of which the last is in force, and its model.

    A session that began without a model leaves that out, since a first model is later written into the same version.
    """
    versions = connection.execute(_SETTINGS, (account_id, first_id, last_id)).fetchall()
    has_model = not any(_NO_MODEL.search(str(fingerprints)) for _, _, fingerprints in seatings)
    models = [version[-2:] for version in versions[-1:] if has_model]
    return [*(version[:-2] for version in versions), *models]


def _hash(content: list[Any]) -> bytes:
    return sha256(_to_json(content).encode()).digest()
