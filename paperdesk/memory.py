"""Returning freed memory to the operating system, so that it stops counting against the process."""

import ctypes
import mmap
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the daemon's supervisor imports this module, and must stay small
    import numpy as np

_libc = ctypes.CDLL(None)
_LARGE_BLOCK = 31 << 20  # bytes
_PR_SET_THP_DISABLE = 41


def release_memory() -> None:
    """Have Arrow and glibc give back the free pages that they would otherwise keep for later requests."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if trim := getattr(_libc, "malloc_trim", None):  # only glibc has it
        trim(0)


def reuse_freed_memory() -> None:
    """Have glibc keep up to 64 MB of free pages, so that a loop's temporary arrays need no new ones in each pass.

    glibc keeps twice the largest block that has been freed, among those of up to 32 MB.
    """
    bytes(_LARGE_BLOCK)  # its pages are never touched


def allow_huge_pages(is_allowed: bool) -> None:
    """Tell Linux whether this process, and those that it starts, may have pages of 2 MB.

    They are quicker to take, but one small object keeps a whole page resident after the arrays around it are freed.
    """
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (not is_allowed, 0, 0, 0)))


def discard(array: "np.ndarray") -> None:
    """Give back the memory of a contiguous part of a larger array. Its values are lost, and must not be read again."""
    start = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    stop = (array.ctypes.data + array.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if array.flags.c_contiguous and start < stop:
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
