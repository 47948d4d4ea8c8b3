"""An example package with one agent and one feed, which paperdesk finds through the entry points in pyproject.toml."""
