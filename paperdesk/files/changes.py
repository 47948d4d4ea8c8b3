"""Telling whether a file has changed since it was read, and whether it has only grown."""

import os
import zlib
from pathlib import Path
from typing import IO, NamedTuple

from .qlib import CALENDAR
from .suffixes import TEXT_SUFFIXES

_LINE_ENDS = (b"\n", b"\r", b"\n\0", b"\r\0")  # the last two are UTF-16's
_BLOCK_BYTES = 1 << 16
_NEWEST_BLOCKS = 8
_BLOCKS_IN_A_CHECK = 512
_CHECKS_FOR_ALL = 64  # every block of a growing file is compared within this many checks


class FileState(NamedTuple):
    """What the file system shows of a file, which differs after any write."""

    inode: int
    size: int
    modified: int
    changed: int  # unlike `modified`, this cannot be set back by a program that copies files


def state_of(path: Path) -> FileState:
    """Return the state of a file, or zeros if it has gone. A Qlib folder has that of its calendar."""
    try:
        stat = (path / CALENDAR if (path / CALENDAR).is_file() else path).stat()
    except OSError:
        return FileState(0, 0, 0, 0)
    return FileState(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def ends_a_line(path: Path, size: int | None = None) -> bool | None:
    """Return whether a text file, or its first `size` bytes, ends with a line break, or None if it has no text."""
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return None
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END) if size is None else size
            file.seek(max(size - 2, 0))
            return file.read(min(size, 2)).endswith(_LINE_ENDS) if size else None
    except OSError:  # reading it will name the fault
        return None


class Checksums:
    """The checksums of the blocks that have been read from a file, which show whether they are still the same."""

    def __init__(self, path: Path, state: FileState) -> None:
        self._path = path
        self._state = state._replace(size=0)
        self._sums: list[int] = []
        self._next = 0  # the block at which the next check of older blocks begins
        self.extend(state)

    def extend(self, state: FileState) -> None:
        """Add the checksums of what the file has gained, up to the size in `state`."""
        kept = self._state.size // _BLOCK_BYTES
        self._state = state
        with self._path.open("rb") as file:
            self._sums[kept:] = [self._sum(file, block) for block in range(kept, -(-state.size // _BLOCK_BYTES))]

    def has_only_grown(self, state: FileState, files: int) -> bool:
        """Return whether the file is longer, and still begins with what was read.

        Comparing all of a large file at each change would be as slow as the file is long. So while it stays the same
        file, its first and newest blocks are compared, and in turn its share of the others, among so many `files`.
        """
        count = len(self._sums)
        if state.size <= self._state.size or not count:
            return False
        blocks = set(range(count))
        if state.inode == self._state.inode:
            share = max(_BLOCKS_IN_A_CHECK // files, count // _CHECKS_FOR_ALL + 1)
            turn = range(self._next, self._next + min(share, count))
            self._next = turn.stop % count
            blocks = {block % count for block in (0, *range(-_NEWEST_BLOCKS, 0), *turn)}
        with self._path.open("rb") as file:
            return all(self._sum(file, block) == self._sums[block] for block in sorted(blocks))

    def _sum(self, file: IO[bytes], block: int) -> int:
        offset = file.seek(block * _BLOCK_BYTES)
        return zlib.crc32(file.read(min(_BLOCK_BYTES, self._state.size - offset)))
