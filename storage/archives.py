"""The .tar.gz file in which a backup is kept."""

import gzip
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

BYTES_AT_ONCE = 1 << 20
ARCHIVE_ERRORS = tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile  # what reading a damaged one may raise


@contextmanager
def new_archive(file: Path, on_progress: Callable[[], None] = lambda: None) -> Iterator[tarfile.TarFile]:
    """Yield an empty archive, which is afterwards on disk at `file`, and readable only by its owner.

    `on_progress` is called before each write.
    """
    with file.open("wb") as output:
        watched: Any = _WatchedFile(output, on_progress)
        with (
            gzip.GzipFile(fileobj=watched, mode="wb", compresslevel=1) as compressed,
            tarfile.TarFile(fileobj=compressed, mode="w", copybufsize=BYTES_AT_ONCE) as archive,
        ):
            yield archive
        output.flush()
        os.fsync(output.fileno())
    file.chmod(0o600)


class _WatchedFile:
    """A file open for writing that calls a function before each write."""

    def __init__(self, file: BinaryIO, on_write: Callable[[], None]) -> None:
        self._file, self._on_write = file, on_write

    def write(self, content: bytes) -> int:
        self._on_write()
        return self._file.write(content)
