"""These definitions are in `training`."""

from .training import one_torch_thread  # noqa: F401
