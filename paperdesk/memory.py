"""Returning freed memory to the operating system, so that it stops counting against the process."""

import ctypes
import gc


def release_memory() -> None:
    """Collect garbage, and have glibc give back the free pages that it would otherwise keep for later requests."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
