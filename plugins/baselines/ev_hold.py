"""These definitions are in `simple`."""

from .simple import Accumulate  # noqa: F401
