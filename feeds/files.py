"""The `files` feed, which reads local files that another program may be writing."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from paperdesk.errors import InputError
from paperdesk.feed import Feed, Want
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.changes import ends_a_line, state_of
from paperdesk.files.dataset import Dataset, DatasetReader
from paperdesk.files.dataset_layout import find_files
from paperdesk.files.qlib import is_qlib

_READ_ATTEMPTS = 3
# Each reader keeps a working copy open, and a process may usually open 1,024 files.
_MAX_READERS = 512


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
                dataset = self._read(reader, start, end)
                if self.version() == version:
                    return dataset
        raise Unavailable(f"{self.params.path} keeps changing while it is read. Write a copy, and then rename it.")

    def version(self) -> object:
        path: Path = self.params.path
        files = sorted(path.iterdir()) if path.is_dir() else []
        return [state_of(file) for file in ([path] if is_qlib(path) or not files else []) + files]

    def is_unfinished(self) -> bool:
        prices, _ = find_files(self.params.path, news=False)
        return any(ends_a_line(file) is False for file in prices)

    def _read(self, reader: DatasetReader, start: int, end: int) -> Dataset:
        prices, tables = find_files(self.params.path, news=False)
        needed = list(filter(reader.needs, prices))
        self._lines.check(tables.values())
        self._lines.check(needed, may_be_empty=True)  # one symbol's empty file holds up only that symbol
        try:
            return reader.read_span(start, end)
        except InputError:
            self._lines.check(needed)  # a file that is being written anew is empty for a moment
            raise

    def _make_reader(self, want: Want) -> DatasetReader:
        return DatasetReader(
            self.params.path,
            want.market,
            want.symbols,
            want.universe,
            want.news,
            fields=want.all_fields,
            is_lenient=True,
        )


class PartialWriteDetector:
    """Detects text files that another program has written only up to the middle of a line."""

    def __init__(self) -> None:
        self._ended_cleanly: set[Path] = set()  # only these must end with a line break, since many files never do

    def check(self, files: Iterable[Path], may_be_empty: bool = False) -> None:
        """Raise Unavailable if a file that used to end with a line break no longer does."""
        for file in files:
            is_ended = ends_a_line(file)
            if is_ended:
                self._ended_cleanly.add(file)
            elif file in self._ended_cleanly and not (may_be_empty and is_ended is None) and file.is_file():
                raise Unavailable(
                    f"{file} stops in the middle of a line. If that line is whole, end it with a line break."
                )
