"""Bars for the accounts, from local feeds or from stores that threads top up."""
