"""Models from other libraries, stored as plain arrays and run without those libraries.

`steps` has the few operations that they come down to, and `predictor` chains, stores and loads them. `converting` reads
a fitted model through the `from_…` modules, none of which imports its library before it is needed.
"""
