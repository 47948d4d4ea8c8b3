"""Add challengers, shadow accounts, and what `verify` needs to know of each step."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0003", "0002"


def upgrade() -> None:
    op.add_column("account", sa.Column("shadow_of", sa.Integer))
    op.add_column("account", sa.Column("trial_ends", sa.Float))
    op.add_column("setting", sa.Column("origin", sa.String, nullable=False, server_default="config"))
    op.add_column("setting", sa.Column("configured_model", sa.String))
    op.execute("UPDATE setting SET configured_model = model WHERE json_extract(config, '$.model') IS NOT NULL")
    op.add_column("step", sa.Column("inputs", sa.Integer))
    op.create_table(
        "challenge",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), nullable=False),
        sa.Column("origin", sa.String, nullable=False),
        sa.Column("asked_at", sa.Float, nullable=False),
        sa.Column("champion", sa.String),
        sa.Column("model", sa.String),
        sa.Column("model_last", sa.String),
        sa.Column("verdict", sa.String),
        sa.Column("reason", sa.String, nullable=False),
        sa.Column("judged_until", sa.String),
        sa.Column("figures", sa.JSON),
    )
    op.create_table(
        "seating",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("account.id"), primary_key=True),
        sa.Column("bar", sa.Integer, primary_key=True),
        sa.Column("layout", sa.JSON, nullable=False),
        sa.Column("fingerprints", sa.JSON, nullable=False),
    )
