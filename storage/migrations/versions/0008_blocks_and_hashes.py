"""Move each account's bars and field values into shared, compressed blocks, and give each step a hash."""

from collections import defaultdict
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import cast

import numpy as np
import sqlalchemy as sa
from alembic import op

# Alembic loads this file by its path, so it has no package for a relative import.
_blocks = import_module("paperdesk.storage.format8.blocks")
_chain = import_module("paperdesk.storage.format8.chain")

revision, down_revision = "0008", "0007"

_STEPS_AT_ONCE = 100
_STEP_COLUMNS = "account_id, bar, closed_at, decided_at, caught_up, setting_id, equity, cash, benchmark, note, detail"


def upgrade() -> None:
    _create_input_tables()
    _recreate_steps()
    _create_indexes()
    connection = cast(Connection, op.get_bind().connection.driver_connection)
    for (account_id,) in connection.execute("SELECT id FROM account").fetchall():
        _move_inputs(connection, account_id)
        links = [_chain.first_link(connection, account_id)]
        while links := _chain.links_after(connection, account_id, links[-1], _STEPS_AT_ONCE):
            _chain.store_hashes(connection, account_id, links)
    op.drop_table("bar")
    op.drop_table("fieldvalue")


def _create_input_tables() -> None:
    op.create_table(
        "chunk",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False, unique=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "block",
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("field", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("symbols_id", "fast_id", "slow_id")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "inputs",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("field", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("received_at", sa.Integer, nullable=False),
        sa.Column("after_step", sa.Integer),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("symbols_id", sa.Integer, nullable=False),
        sa.Column("own_id", sa.Integer),
        sa.Column("inline", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    for table in ("reading", "story"):
        op.add_column(table, sa.Column("after_step", sa.Integer))


def _recreate_steps() -> None:
    """Replace each step's checksum of its inputs by room for its hash."""
    op.execute("PRAGMA defer_foreign_keys = ON")  # a step whose settings were lost is copied too, for `verify` to find
    op.rename_table("step", "old_step")
    op.create_table(
        "step",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("closed_at", sa.Integer, nullable=False),
        sa.Column("decided_at", sa.Integer, nullable=False),
        sa.Column("caught_up", sa.Boolean, nullable=False),
        sa.Column("setting_id", sa.Integer, sa.ForeignKey("setting.id"), nullable=False),
        *(sa.Column(name, sa.Float, nullable=False) for name in ("equity", "cash", "benchmark")),
        sa.Column("note", sa.String, nullable=False),
        sa.Column("detail", sa.JSON),
        sa.Column("hash", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(f"INSERT INTO step SELECT {_STEP_COLUMNS}, zeroblob(32) FROM old_step")
    op.drop_table("old_step")
    op.execute("PRAGMA defer_foreign_keys = OFF")


def _create_indexes() -> None:
    for table in ("inputs", "reading", "story"):
        of_warm_up = sa.text("after_step IS NOT NULL")
        op.create_index(f"{table}_of_warm_up", table, ["account_id", "after_step"], sqlite_where=of_warm_up)
    no_trade = sa.text("event NOT IN ('trade', 'halt')")
    op.create_index("entry_without_trade", "entry", ["account_id", "bar"], sqlite_where=no_trade)
    warns = sa.text("CASE WHEN json_valid(layout) THEN json_extract(layout, '$.hindsight') END IS NOT NULL")
    op.create_index("seating_with_hindsight", "seating", ["account_id", "bar"], sqlite_where=warns)


def _move_inputs(connection: Connection, account_id: int) -> None:
    """Store an account's inputs in the new tables, one bar time after another. Those before any step are a warm-up."""
    first_step = "SELECT coalesce(min(bar), ?) FROM step WHERE account_id = ?"
    (first_bar,) = connection.execute(first_step, (-_chain.BEFORE_FIRST_STEP, account_id)).fetchone()
    for table in ("reading", "story"):
        mark_warm_up = f"UPDATE {table} SET after_step = ? WHERE account_id = ? AND bar < ?"
        connection.execute(mark_warm_up, (_chain.BEFORE_FIRST_STEP, account_id, first_bar))

    store = _blocks.BlockStore(connection)
    bars = f"SELECT bar, '', received_at, symbol, {', '.join(_blocks.STORED_BAR.names)} FROM bar"
    values = "SELECT bar, name, received_at, symbol, value FROM fieldvalue"
    for query, order, dtype in ((bars, "bar, symbol", _blocks.STORED_BAR), (values, "bar, name, symbol", "<f8")):
        cursor = connection.execute(f"{query} WHERE account_id = ? ORDER BY {order}", (account_id,))
        for (label, field), rows in groupby(cursor, itemgetter(0, 1)):
            by_receipt = defaultdict(dict)
            for row in rows:
                by_receipt[row[2]][row[3]] = row[4:]
            after_step = _chain.BEFORE_FIRST_STEP if label < first_bar else None
            for number, (received_at, by_symbol) in enumerate(sorted(by_receipt.items())):
                array = np.array(list(by_symbol.values()), dtype).ravel()  # NULL becomes NaN
                store.add((account_id, label, field, number), received_at, after_step, tuple(by_symbol), array)
