"""A temporary file of arrays, which keeps large tables out of memory."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..errors import InputError

_ON_DISK = "/var/tmp"  # /tmp is often held in memory


class Place(NamedTuple):
    """Where some bytes lie in a scratch file."""

    offset: int
    size: int


class ScratchFile:
    """Holds arrays in a file without a name, which the system deletes however the process ends."""

    def __init__(self) -> None:
        is_usable = "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK)
        self._folder = _ON_DISK if is_usable else tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def write(self, arrays: Iterable[np.ndarray]) -> Place:
        """Append arrays one after another. Raise InputError if the disk is full."""
        start = self.size
        try:
            self._file.seek(start)
            for array in arrays:
                rest = memoryview(np.ascontiguousarray(array).view(np.uint8))
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            fix = "Free some space there, or set TMPDIR to another folder."
            raise InputError(f"{self._folder} cannot hold a working copy of the bars ({error}). {fix}") from None
        self.size = self._file.tell()
        return Place(start, self.size - start)

    def view(self, place: Place) -> np.ndarray:
        """Return the bytes at a place. Only those that are used take memory, and only until the array is dropped."""
        if not place.size:
            return np.empty(0, np.uint8)
        lead = place.offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), lead + place.size, access=mmap.ACCESS_READ, offset=place.offset - lead)
        return np.frombuffer(mapped, np.uint8, offset=lead)
