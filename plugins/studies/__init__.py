"""Studies, which run the experiments of each built-in agent's source paper again through `paperdesk.research`."""
