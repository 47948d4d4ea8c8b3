"""These definitions are in `settings`."""

from .settings import Range, Ranges  # noqa: F401
