"""Deep Q-learning: the learner, its replay buffer and training loop, and the trained policy."""
