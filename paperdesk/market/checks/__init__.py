"""Consistency checks that run while a panel is built. Each repairs, reports or refuses contradictory data."""
