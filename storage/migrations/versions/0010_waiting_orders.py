"""Keep the orders that wait for their price, and say in the journal which order an entry is about."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0010", "0009"


def _columns(column_type: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def upgrade() -> None:
    op.add_column("entry", sa.Column("order", sa.Integer, nullable=False, server_default="0"))
    op.add_column("entry", sa.Column("kind", sa.String, nullable=False, server_default=""))
    for name in ("limit", "stop", "left"):
        op.add_column("entry", sa.Column(name, sa.Float, nullable=False, server_default="0"))
    op.create_index("entry_by_order", "entry", ["account_id", "order"], sqlite_where=sa.text('"order" != 0'))
    op.create_table(
        "waiting",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("symbol", sa.String, nullable=False),
        sa.Column("id", sa.Integer, primary_key=True),
        *_columns(sa.Integer, "group"),
        *_columns(sa.Float, "quantity", "filled", "limit", "stop", "trail", "trail_amount"),
        *_columns(sa.Integer, "day", "kind", "side", "valid", "refused", "halted"),
        *_columns(sa.Boolean, "has_begun", "triggered", "reduce_only", "is_exit", "covers_position"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "orderdigest",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("last_id", sa.Integer, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
