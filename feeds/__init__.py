"""The built-in sources of market data."""
