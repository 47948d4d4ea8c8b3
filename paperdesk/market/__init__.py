"""The markets' rules and calendars, and their data as panels of time × symbol.

`venues` describes each market, and is where a new one goes. `build` turns a dataset into a `Panel`, and an agent sees
that panel through a `MarketView`.
"""
