"""A-shares with their delisted stocks and dated index members, from baostock."""
