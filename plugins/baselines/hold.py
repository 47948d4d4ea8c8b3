"""These definitions are in `simple`."""

from .simple import Hold  # noqa: F401
