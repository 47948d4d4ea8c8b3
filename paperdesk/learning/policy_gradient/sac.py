"""These definitions are in `algorithms`."""

from .algorithms import DiscreteSAC  # noqa: F401
