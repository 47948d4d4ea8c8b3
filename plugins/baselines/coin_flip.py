"""These definitions are in `simple`."""

from .simple import CoinFlip  # noqa: F401
