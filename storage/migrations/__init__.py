"""The ledger's schema, one alembic revision at a time."""
