"""The `files` feed, which reads local files that another program may be writing."""

import os
import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from paperdesk.feed import Feed, Want
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.changes import state_of
from paperdesk.files.dataset import Dataset, DatasetReader
from paperdesk.files.dataset_layout import find_files
from paperdesk.files.qlib import is_qlib
from paperdesk.files.suffixes import TEXT_SUFFIXES

_READ_ATTEMPTS = 3
_MAX_READERS = 64  # each has a working copy of its symbols on disk
_LINE_ENDS = (b"\n", b"\r", b"\n\0", b"\r\0")  # the last two are UTF-16's


class FilesFeed(Feed):
    """Reads spans of a dataset, a price file or a folder of price files, and follows the files as they change."""

    class Params(Feed.Params):
        path: Path

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._lines = PartialWriteDetector()
        self._reader_for = lru_cache(_MAX_READERS)(self._make_reader)
        self._lock = threading.Lock()  # a store's updater may ask from a thread of its own

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        with self._lock:
            reader = self._reader_for(replace(want, interval=0, series=()))  # these two do not change what is read
            for _ in range(_READ_ATTEMPTS):
                version = self.version()
                prices, tables = find_files(self.params.path, news=False)
                self._lines.check([*filter(reader.needs, prices), *tables.values()])
                dataset = reader.read_span(start, end)
                if self.version() == version:
                    return dataset
        raise Unavailable(f"{self.params.path} keeps changing while it is read. Write a copy, and then rename it.")

    def version(self) -> object:
        path: Path = self.params.path
        files = sorted(path.iterdir()) if path.is_dir() else []
        return [state_of(file) for file in ([path] if is_qlib(path) or not files else []) + files]

    def is_unfinished(self) -> bool:
        prices, _ = find_files(self.params.path, news=False)
        return not all(map(_ends_a_line, filter(_is_text, prices)))

    def _make_reader(self, want: Want) -> DatasetReader:
        return DatasetReader(
            self.params.path, want.market, want.symbols, want.universe, want.news, fields=want.fields, is_lenient=True
        )


class PartialWriteDetector:
    """Detects text files that another program has written only up to the middle of a line."""

    def __init__(self) -> None:
        self._ended_cleanly: set[Path] = set()  # only these must end with a line break, since many files never do

    def check(self, files: Iterable[Path]) -> None:
        """Raise Unavailable if a file that used to end with a line break no longer does."""
        for file in filter(_is_text, files):
            if _ends_a_line(file):
                self._ended_cleanly.add(file)
            elif file in self._ended_cleanly:
                raise Unavailable(
                    f"{file} stops in the middle of a line. If that line is whole, end it with a line break."
                )


def _is_text(file: Path) -> bool:
    return file.suffix.lower() in TEXT_SUFFIXES and file.is_file()


def _ends_a_line(file: Path) -> bool:
    with file.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - 2, 0))
        return stream.read().endswith(_LINE_ENDS)
