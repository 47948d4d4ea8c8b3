"""ISTG: one DQN that trades any stock daily (Han, Zhang, Zhou and Liu, 2020)."""
