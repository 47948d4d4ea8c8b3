"""Passing on to the log, without secrets, what a worker's compiled code and child processes write."""

import os
import sys
from contextlib import suppress

from paperdesk.redaction import redact

_BYTES_AT_ONCE = 1 << 16  # all that a pipe holds


class OutputRelay:
    """A pipe that the supervisor reads, since a thread of the worker could be frozen by a plugin or die with it."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._unwritten = b""

    def fileno(self) -> int:
        return self._reader

    def read(self) -> None:
        with suppress(BlockingIOError):
            self._unwritten += os.read(self._reader, _BYTES_AT_ONCE)

    def write_whole_lines(self) -> None:
        """Write what has been read, but for an unfinished line, which may end in half of a secret."""
        end = max(self._unwritten.rfind(b"\n"), self._unwritten.rfind(b"\r")) + 1
        self._write(end if len(self._unwritten) - end < _BYTES_AT_ONCE else len(self._unwritten))

    def close(self) -> None:
        self._write(len(self._unwritten))
        os.close(self._reader)
        os.close(self.writer)

    def _write(self, length: int) -> None:
        content, self._unwritten = self._unwritten[:length], self._unwritten[length:]
        if content:
            with suppress(OSError):  # a lost log is no reason to stop supervising
                print(redact(content.decode(errors="backslashreplace")), end="", file=sys.stderr, flush=True)
