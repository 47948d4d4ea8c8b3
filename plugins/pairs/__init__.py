"""A DQN that trades the spread between two cointegrated stocks."""
