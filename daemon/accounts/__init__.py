"""From an account's settings to its committed steps."""
