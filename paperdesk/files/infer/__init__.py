"""Inferring what a file does not state: its separator, date order, time zone, units and column roles."""
