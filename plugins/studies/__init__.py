"""Each source's experiments, run again through `paperdesk.api`."""
