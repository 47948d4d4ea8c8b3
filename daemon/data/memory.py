"""Giving freed memory back to the system."""

import ctypes

import pyarrow as pa


def release_free_memory() -> None:
    """Return to the system the freed memory that Arrow's pool and, where it is glibc's, `malloc` still hold."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
