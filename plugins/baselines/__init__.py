"""The baseline agents, which learn nothing and which the learning agents are measured against."""
