"""Keep each account's newest verdict, and the backtests that accounts are compared with."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0009", "0008"


def upgrade() -> None:
    op.create_table(
        "verdict",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("closed_at", sa.Integer, nullable=False),
        sa.Column("verdict", sa.String, nullable=False),
        sa.Column("p_value", sa.Float),
        sa.Column("on_track", sa.Boolean),
        sa.Column("days_needed", sa.Integer),
    )
    op.create_table(
        "backtest",
        sa.Column("setting_id", sa.Integer, sa.ForeignKey("setting.id"), primary_key=True),
        sa.Column("source", sa.String),
        sa.Column("description", sa.String, nullable=False),
        sa.Column("days", sa.JSON),
    )
