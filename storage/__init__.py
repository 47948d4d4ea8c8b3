"""The ledger in SQLite, and the models that accounts trade."""
