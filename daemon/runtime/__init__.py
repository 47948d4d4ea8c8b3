"""The daemon's infrastructure: clocks, scheduling, time limits, background processes, logs and notifications."""
