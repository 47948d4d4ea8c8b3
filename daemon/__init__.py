"""Settings, the scheduler and its jobs, the command line and the terminal views."""
