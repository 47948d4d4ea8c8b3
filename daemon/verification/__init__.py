"""Reading the ledger back: to verify it, and to report on it."""
