"""These definitions are in `pages`."""

from .pages import write_backtest_report, write_per_symbol_report, write_training_report  # noqa: F401
