"""These definitions are in `simple`."""

from .simple import SmaCross  # noqa: F401
