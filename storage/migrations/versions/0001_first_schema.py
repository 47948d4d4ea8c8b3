"""Create the ledger's first tables."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0001", None


def upgrade() -> None:
    op.create_table(
        "account",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("agent", sa.String, nullable=False),
        sa.Column("market", sa.String, nullable=False),
        sa.Column("interval", sa.String, nullable=False),
        sa.Column("currency", sa.String, nullable=False),
        sa.Column("initial_cash", sa.Float, nullable=False),
        sa.Column("started_at", sa.Float, nullable=False),
        sa.Column("configured", sa.Boolean, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("fault", sa.String),
        sa.Column("waiting_for", sa.String),
        sa.Column("troubled", sa.Boolean, nullable=False),
        sa.Column("archived_at", sa.Float),
    )
    op.create_table(
        "desk",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("rehearsal_from", sa.String),
        sa.Column("rehearsal_to", sa.String),
    )
    op.create_table(
        "notice",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.Float, nullable=False),
        sa.Column("account", sa.String),
        sa.Column("level", sa.String, nullable=False),
        sa.Column("message", sa.String, nullable=False),
    )
    op.create_table(
        "bar",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("symbol", sa.String, primary_key=True),
        sa.Column("received_at", sa.Integer, nullable=False),
        sa.Column("open", sa.Float),
        sa.Column("high", sa.Float),
        sa.Column("low", sa.Float),
        sa.Column("close", sa.Float),
        sa.Column("volume", sa.Float),
        sa.Column("amount", sa.Float),
        sa.Column("limit_up", sa.Float),
        sa.Column("limit_down", sa.Float),
        sa.Column("split", sa.Float, nullable=False),
        sa.Column("dividend", sa.Float, nullable=False),
        sa.Column("reference", sa.Float),
        sa.Column("mark", sa.Float, nullable=False),
        sa.Column("factor", sa.Float, nullable=False),
        sa.Column("pay_day", sa.Integer, nullable=False),
        sa.Column("is_st", sa.Integer, nullable=False),
        sa.Column("fell", sa.Integer, nullable=False),
        sa.Column("implied", sa.Boolean, nullable=False),
        sa.Column("member", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "books",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("is_benchmark", sa.Boolean, primary_key=True),
        sa.Column("next_close", sa.Integer, nullable=False),
        sa.Column("totals", sa.JSON, nullable=False),
        sa.Column("agent_state", sa.JSON, nullable=False),
        sa.Column("agent_arrays", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "command",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("given_at", sa.Float, nullable=False),
        sa.Column("applied_before", sa.Integer, index=True),
    )
    op.create_table(
        "entry",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), nullable=False),
        sa.Column("bar", sa.Integer, nullable=False),
        sa.Column("symbol", sa.String, nullable=False),
        sa.Column("event", sa.String, nullable=False),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("cause", sa.String, nullable=False),
        sa.Column("wanted", sa.Float, nullable=False),
        sa.Column("quantity", sa.Float, nullable=False),
        sa.Column("price", sa.Float, nullable=False),
        sa.Column("fee", sa.Float, nullable=False),
        sa.Column("cash", sa.Float, nullable=False),
        sa.Index("entry_by_bar", "account_id", "bar"),
    )
    op.create_table(
        "position",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("is_benchmark", sa.Boolean, primary_key=True),
        sa.Column("symbol", sa.String, primary_key=True),
        sa.Column("quantity", sa.Float, nullable=False),
        sa.Column("amount", sa.Float, nullable=False),
        sa.Column("receivable", sa.Float, nullable=False),
        sa.Column("entry", sa.Float, nullable=False),
        sa.Column("fresh", sa.Float, nullable=False),
        sa.Column("accrued_borrow", sa.Float, nullable=False),
        sa.Column("pay_day", sa.Integer, nullable=False),
        sa.Column("request", sa.Integer, nullable=False),
        sa.Column("forced", sa.Integer, nullable=False),
        sa.Column("refused", sa.Integer, nullable=False),
        sa.Column("tax_lots", sa.JSON, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "reading",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("series", sa.String, primary_key=True),
        sa.Column("value", sa.Float),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "setting",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), nullable=False),
        sa.Column("since", sa.Float, nullable=False),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("model", sa.String),
        sa.Column("model_last", sa.String),
    )
    op.create_table(
        "step",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("closed_at", sa.Integer, nullable=False),
        sa.Column("decided_at", sa.Integer, nullable=False),
        sa.Column("caught_up", sa.Boolean, nullable=False),
        sa.Column("setting_id", sa.Integer, sa.ForeignKey("setting.id"), nullable=False),
        sa.Column("equity", sa.Float, nullable=False),
        sa.Column("cash", sa.Float, nullable=False),
        sa.Column("benchmark", sa.Float, nullable=False),
        sa.Column("note", sa.String, nullable=False),
        sa.Column("detail", sa.JSON),
        sqlite_with_rowid=False,
    )
