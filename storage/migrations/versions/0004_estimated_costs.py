"""Add columns for estimated costs, stale bars and idle holdings, and save each account's books at this rule change."""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0004", "0003"

_NOTE = (
    "upgraded: from the next bar, fills pay an estimated spread and impact unless `slippage` is set, weights are sized "
    "at the close, locked, stale and misprinted bars fill nothing, margin loans bear interest, holdings that stop "
    "trading are written down, and a delisting loses 55% unless it is a known merger or `delisting_haircut` is set"
)
# These spellings were once symbols of their own, and now stand for the usual one.
_EXCHANGES = {"SSE": "SH", "SHSE": "SH", "SZSE": "SZ", "BSE": "BJ", "BJSE": "BJ"}
_PREFIXED_CODE = re.compile(rf"({'|'.join(_EXCHANGES)})[.#:_ -]?(\d{{6}})")


def upgrade() -> None:
    for name in ("half_spread", "volatility", "daily_value"):
        op.add_column("bar", sa.Column(name, sa.Float))
    for name in ("stale", "stale_open", "one_price"):
        op.add_column("bar", sa.Column(name, sa.Boolean, nullable=False, server_default="0"))
    op.add_column("bar", sa.Column("wild_open", sa.Integer, nullable=False, server_default="0"))
    for name in ("spread", "impact"):
        op.add_column("entry", sa.Column(name, sa.Float, nullable=False, server_default="0"))
    for name in ("bought_today", "sold_today", "written_down", "written_off"):
        op.add_column("position", sa.Column(name, sa.Float, nullable=False, server_default="0"))
    op.add_column("position", sa.Column("idle_days", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "rulechange",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("last_bar", sa.Integer, primary_key=True),
        sa.Column("closed_at", sa.Integer, nullable=False),
        sa.Column("note", sa.String, nullable=False),
        sa.Column("books", sa.JSON, nullable=False),
        sa.Column("agent_arrays", sa.LargeBinary),
        sa.Column("positions", sa.JSON, nullable=False),
    )
    for step in _rows("SELECT account_id, max(bar) AS bar, closed_at FROM step GROUP BY account_id"):
        _count_idle_days(step["account_id"], step["bar"])
        _respell_positions(step["account_id"])
        _record_rule_change(step["account_id"], step["bar"], step["closed_at"])


def _execute(statement: str, *values: Any) -> sa.CursorResult:
    return op.get_bind().exec_driver_sql(statement, values)


def _rows(statement: str, *values: Any) -> list[dict[str, Any]]:
    return [dict(row) for row in _execute(statement, *values).mappings()]


def _count_idle_days(account_id: int, last_bar: int) -> None:
    last_trade = (
        "SELECT bar FROM bar WHERE bar.account_id = position.account_id AND bar.symbol = position.symbol "
        "AND close > 0 AND coalesce(volume, 1) > 0 ORDER BY bar DESC LIMIT 1"
    )
    idle_days = f"coalesce((? - ({last_trade})) / 86400, 0)"
    _execute(f"UPDATE position SET idle_days = {idle_days} WHERE account_id = ? AND quantity", last_bar, account_id)


def _respell_positions(account_id: int) -> None:
    own = "account_id = ? AND account_id IN (SELECT id FROM account WHERE market = 'cn')"
    for position in _rows(f"SELECT DISTINCT symbol FROM position WHERE {own}", account_id):
        if match := _PREFIXED_CODE.fullmatch(position["symbol"]):
            symbol = f"{match[2]}.{_EXCHANGES[match[1]]}"
            _execute(
                f"UPDATE OR IGNORE position SET symbol = ? WHERE {own} AND symbol = ?", symbol, account_id, match[0]
            )


def _record_rule_change(account_id: int, last_bar: int, closed_at: int) -> None:
    books = _rows("SELECT * FROM books WHERE account_id = ? ORDER BY is_benchmark", account_id)
    arrays = [row.pop("agent_arrays") for row in books]
    positions = _rows("SELECT * FROM position WHERE account_id = ?", account_id)
    stored = json.dumps(books), next(iter(arrays), None), json.dumps(positions)
    _execute("INSERT INTO rulechange VALUES (?, ?, ?, ?, ?, ?, ?)", account_id, last_bar, closed_at, _NOTE, *stored)
