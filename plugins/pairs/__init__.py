"""A DQN that trades the spreads between cointegrated stocks: a book of pairs, or a single one."""
