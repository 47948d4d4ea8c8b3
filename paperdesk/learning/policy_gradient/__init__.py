"""Policy-gradient algorithms, for any network that maps states to an action distribution and a value."""
