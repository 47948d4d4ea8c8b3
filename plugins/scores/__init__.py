"""The `scores` agent, which trades a formula or a file of scores."""
