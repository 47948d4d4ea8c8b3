"""Training: the DQN family, replay memory and model files."""
