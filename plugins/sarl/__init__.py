"""The sarl agent, which sets portfolio weights from prices and news."""
