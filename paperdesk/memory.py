"""Returning freed memory to the operating system, so that it stops counting against the process."""

import ctypes
import mmap

import numpy as np


def release_memory() -> None:
    """Have glibc give back the free pages that it would otherwise keep for later requests."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def discard(array: np.ndarray) -> None:
    """Give back the memory of a contiguous part of a larger array. Its values are lost, and must not be read again."""
    start = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    stop = (array.ctypes.data + array.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if array.flags.c_contiguous and start < stop:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
