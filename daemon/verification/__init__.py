"""The work behind `verify`, which replays an account's recorded inputs and checks the ledger against the result."""
