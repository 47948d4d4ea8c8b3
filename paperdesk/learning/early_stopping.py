"""These definitions are in `checkpoint`."""

from .checkpoint import STOPPED_EARLY, EarlyStopping  # noqa: F401
