"""Policy-gradient algorithms, each generic over a network that answers states with a distribution and a value."""
