"""Reading a table from a file of any format, whole or in pieces, with its values still as written."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..errors import InputError
from .containers import UNPACKING_ERRORS
from .raw_arrow import arrow_pieces
from .raw_table import NeedsWholeFile, RawTable, Request
from .raw_text import TextReader
from .suffixes import FEATHER_SUFFIXES, PARQUET_SUFFIXES


class RawReader:
    """Reads a file, up to `size` bytes if it is text. Each method raises InputError if the file is unreadable.

    Without `has_limits`, a text file may be of any length, for a caller that keeps few of its rows in memory.
    """

    def __init__(self, request: Request, size: int | None = None, has_limits: bool = True) -> None:
        self._request, self._size, self._has_limits = request, size, has_limits
        self._text: TextReader | None = None

    def pieces(self, is_whole: bool, needed: np.ndarray | None = None) -> Iterator[RawTable]:
        """Yield the rows from the first on, in pieces or all in one. There is at least one piece.

        `needed` is as in `arrow_pieces`.
        """
        path = self._request.path
        with faults_of(path):
            size = self._size or path.stat().st_size
            if not size:
                raise InputError(f"{path} is empty. Save it again, with a header and rows.")
            if path.suffix.lower() in PARQUET_SUFFIXES + FEATHER_SUFFIXES:
                yield from arrow_pieces(self._request, is_whole, needed)
            else:
                self._text = TextReader(self._request, size, self._has_limits)
                yield from self._text.pieces(is_whole)

    def appended(self, size: int) -> Iterator[RawTable]:
        """Yield the rows that a file has gained up to `size` bytes. Raise NeedsWholeFile unless it is plain text."""
        if self._text is None:
            raise NeedsWholeFile
        with faults_of(self._request.path):
            yield from self._text.appended(size)


@contextmanager
def faults_of(path: Path) -> Iterator[None]:
    """Turn what the libraries raise for a missing or damaged file into an InputError."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened ({error}). Name a file that you may read.") from None
    except (OSError, ValueError, csv.Error, *UNPACKING_ERRORS) as error:
        raise InputError(f"{path} is damaged ({str(error).strip()}). Save or download it again.") from None
