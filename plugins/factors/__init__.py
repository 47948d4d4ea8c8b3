"""The factor miner, and the agent that trades its pool."""
