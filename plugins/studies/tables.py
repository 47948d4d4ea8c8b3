"""These definitions are in `report`."""

from .report import as_text  # noqa: F401
