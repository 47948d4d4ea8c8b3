"""The daemon's infrastructure: scheduling, time limits on agents, monitoring, and chores between steps."""
