"""What the daemon runs on: time, scheduling, guarded calls, processes, logs and notices."""
