"""What the learning agents share: DQN and policy-gradient learners, networks, checkpoints and model files."""
