"""What the commands report of a desk, as plain data."""
