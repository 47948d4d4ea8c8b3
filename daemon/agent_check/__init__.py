"""The `check` command's tests that an agent is repeatable, does not look ahead, and survives a restart."""
