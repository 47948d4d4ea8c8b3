"""Temporary files of arrays and frames, which keep large tables out of memory."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError

_ON_DISK = "/var/tmp"  # /tmp is often held in memory
_BUFFER_BYTES = 1 << 25  # only the part that is filled takes memory


class DiskFull(InputError):
    """Raised when a scratch file cannot be written."""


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
        """Append arrays one after another."""
        start = self.size
        try:
            self._file.seek(start)
            for array in arrays:
                rest = np.ascontiguousarray(array).view(np.uint8).data
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            fix = "Free some space there, or set TMPDIR to another folder."
            raise DiskFull(f"{self._folder} cannot hold a working copy of the bars ({error}). {fix}") from None
        self.size = self._file.tell()
        return Place(start, self.size - start)

    def view(self, place: Place) -> np.ndarray:
        """Return the bytes at a place. Only those that are used take memory, and only until the array is dropped."""
        if not place.size:
            return np.empty(0, np.uint8)
        lead = place.offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._file.fileno(), lead + place.size, access=mmap.ACCESS_READ, offset=place.offset - lead)
        return np.frombuffer(mapped, np.uint8, offset=lead)


class FrameList:
    """A list of frames with numeric, time and categorical columns. With `on_disk`, only the first is kept in memory."""

    def __init__(self, on_disk: bool) -> None:
        self._on_disk = on_disk
        self._scratch: ScratchFile | None = None
        self._free: dict[Hashable, np.ndarray] = {}  # the unused end of each column's newest buffer
        self._frames: list[Callable[[], pd.DataFrame]] = []

    def append(self, frame: pd.DataFrame) -> None:
        if not self._frames:
            self._frames.append(lambda: frame)
            return
        stored = {}
        for name, column in frame.items():
            values = (column.cat.codes if column.dtype == "category" else column).to_numpy()
            read = self._keep_on_disk(values) if self._on_disk else self._keep_in_memory(name, values)
            stored[name] = read, values.dtype, column.dtype

        def load() -> pd.DataFrame:
            columns: dict = {}
            for name, (read, plain, dtype) in stored.items():
                values = read().view(plain)
                columns[name] = pd.Categorical.from_codes(values, dtype=dtype) if dtype == "category" else values
            return pd.DataFrame(columns, copy=False)

        self._frames.append(load)

    def _keep_on_disk(self, values: np.ndarray) -> Callable[[], np.ndarray]:
        scratch = self._scratch = self._scratch or ScratchFile()
        place = scratch.write([values])
        return lambda: scratch.view(place).copy()  # a view would keep a file descriptor open

    def _keep_in_memory(self, name: Hashable, values: np.ndarray) -> Callable[[], np.ndarray]:
        """Copy values into a large buffer, whose pages the system supplies far faster than those of small arrays."""
        free = self._free.get(name)
        if free is None or free.dtype != values.dtype or len(free) < len(values):
            free = np.empty(max(len(values), _BUFFER_BYTES // values.itemsize), values.dtype)
        kept, self._free[name] = free[: len(values)], free[len(values) :]
        kept[:] = values
        return lambda: kept

    def transform(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
        """Have a function applied to each frame whenever it is read from now on."""
        self._frames = [lambda load=load: function(load()) for load in self._frames]

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (load() for load in self._frames)
