"""Everything that a desk keeps on disk: the SQLite ledger with all its SQL, the model registry, and backups."""

BACKUPS = "backups"  # the folder in the state folder for those that the user did not ask for
