"""Portfolio weights from prices and news."""
