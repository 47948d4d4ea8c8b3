"""The hash of each step: that of format 0008, hashed once more with the step's record of waiting orders, if any.

A step without such a record keeps the hash of format 0008, so the upgrade changes none that a user has noted.
"""

import json
from bisect import bisect_left
from hashlib import sha256
from sqlite3 import Connection
from typing import Any

from ..format8 import chain as format8
from ..format8.chain import Link

# `halted` is left out, since `flatten` sets it between two steps. The hash covers that command itself.
_WAITING = """SELECT symbol, id, "group", quantity, filled, "limit", stop, trail, trail_amount, day, kind, side, valid,
        refused, has_begun, triggered, reduce_only, is_exit, covers_position
    FROM waiting WHERE account_id = ? ORDER BY id"""
_SPAN = "account_id = ?1 AND bar > ?2 AND bar <= ?3"
# Each row begins with its bar and an id that orders the rows of that bar.
_ORDER_ROWS = f"""SELECT bar, id, symbol, reason, "order", kind, "limit", stop, "left" FROM entry
    WHERE {_SPAN} AND ("order" OR kind != '' OR "limit" OR stop OR "left")
    UNION ALL SELECT bar, 0, last_id, digest, NULL, NULL, NULL, NULL, NULL FROM orderdigest WHERE {_SPAN}"""
_LABELS = "SELECT bar FROM step WHERE account_id = ? AND bar > ? ORDER BY bar LIMIT ?"
_NEWEST_DIGEST = "SELECT bar, digest FROM orderdigest WHERE account_id = ? ORDER BY bar DESC LIMIT 1"
_to_json = json.JSONEncoder(separators=(",", ":"), default=bytes.hex, check_circular=False).encode


def waiting_digest(connection: Connection, account_id: int) -> bytes:
    """Return the SHA-256 of the account's waiting orders as the ledger has them now."""
    return _hash(connection.execute(_WAITING, (account_id,)).fetchall())


def are_waiting_orders_intact(connection: Connection, account_id: int) -> bool:
    """Return whether the account's waiting orders are those that the last step to change them left."""
    _, digest = connection.execute(_NEWEST_DIGEST, (account_id,)).fetchone() or (None, _hash([]))
    return digest == waiting_digest(connection, account_id)


def links_after(connection: Connection, account_id: int, previous: Link, limit: int) -> list[Link]:
    """Compute the links of up to `limit` steps that follow the link `previous`."""
    labels = [label for (label,) in connection.execute(_LABELS, (account_id, previous.bar, limit))]
    if not labels:
        return []
    parts = _order_rows(connection, account_id, previous.bar, labels)
    links: list[Link] = []
    for index in sorted({*parts, len(labels) - 1}):
        links += format8.links_after(connection, account_id, previous, index + 1 - len(links))
        previous = links[-1] = _with_orders(links[-1], parts.get(index))
    return links


def next_link(connection: Connection, account_id: int, previous: Link) -> Link:
    """Compute the link of the one step that follows `previous`, with a query less than `links_after` takes."""
    (link,) = format8.links_after(connection, account_id, previous, 1)
    return _with_orders(link, _order_rows(connection, account_id, previous.bar, [link.bar]).get(0))


def next_recorded_bar(connection: Connection, account_id: int, last: Link) -> int | None:
    """Return the first bar after the `last` link of which the ledger has a part of a step, or None if there is none."""
    digests = connection.execute(
        "SELECT min(bar) FROM orderdigest WHERE account_id = ? AND bar > ?", (account_id, last.bar)
    )
    bars = format8.next_recorded_bar(connection, account_id, last), digests.fetchone()[0]
    return min((bar for bar in bars if bar is not None), default=None)


def _order_rows(connection: Connection, account_id: int, after: int, labels: list[int]) -> dict[int, list[Any]]:
    """Return the rows about waiting orders, by the place of their step among the `labels`."""
    parts: dict[int, list[Any]] = {}
    for bar, _, *values in sorted(connection.execute(_ORDER_ROWS, (account_id, after, labels[-1]))):
        parts.setdefault(bisect_left(labels, bar), []).append([bar, *values])
    return parts


def _with_orders(link: Link, rows: list[Any] | None) -> Link:
    return link._replace(hash=_hash([link.hash, rows])) if rows else link


def _hash(content: list[Any]) -> bytes:
    return sha256(_to_json(content).encode()).digest()
