"""Running one account: validating its settings, loading its agent, and committing a step for each bar."""
