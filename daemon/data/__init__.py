"""Market data for the accounts, from local feeds or from stores that background threads keep up to date."""
