"""These definitions are in `engine`."""

from .engine import THREADS, Item, Result, in_threads  # noqa: F401
