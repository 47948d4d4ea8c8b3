"""These definitions are in `simple`."""

from .simple import Momentum  # noqa: F401
