"""Everything that a desk keeps on disk: the SQLite ledger with all its SQL, the model registry, and backups."""
