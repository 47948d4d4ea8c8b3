"""The commands. Each imports what it needs when it runs, so that `status` and `--help` start quickly."""
