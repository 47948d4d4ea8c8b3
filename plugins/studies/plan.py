"""These definitions are in `framework`."""

from .framework import TRADING, VERDICT, Experiment, ExperimentResult, Split, Study, Table, spread  # noqa: F401
