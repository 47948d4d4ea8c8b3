"""These definitions are in `pages`."""

from .pages import write_evaluation_report  # noqa: F401
