"""The built-in agents, and the studies that reproduce their source papers."""
