"""The `files` feed, which reads local files that another program may be writing."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from paperdesk.errors import InputError
from paperdesk.feed import Feed, Want
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.dataset import Dataset, find_files, read_dataset, read_price_files
from paperdesk.files.fetched_layout import read_fetched, read_index
from paperdesk.files.suffixes import TEXT_SUFFIXES

_READ_ATTEMPTS = 3
_LINE_ENDS = (b"\n", b"\r", b"\n\0", b"\r\0")  # the last two are UTF-16's


class FilesFeed(Feed):
    """Reads a dataset, a price file or a folder of price files, and reads it again whenever a file changes."""

    class Params(Feed.Params):
        path: Path

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._lines = PartialWriteDetector()

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        for _ in range(_READ_ATTEMPTS):
            version = self.version()
            prices, tables = find_files(self.params.path, news=False)
            self._lines.check([*prices, *tables.values()])
            dataset = self._read(want)
            if self.version() == version:
                return dataset
        raise Unavailable(f"{self.params.path} keeps changing while it is read. Write a copy, and then rename it.")

    def version(self) -> object:
        path: Path = self.params.path
        stats = [file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.exists()]
        return [(stat.st_mtime_ns, stat.st_size) for stat in stats]

    def is_unfinished(self) -> bool:
        prices, _ = find_files(self.params.path, news=False)
        return not all(map(_ends_a_line, filter(_is_text, prices)))

    def _read(self, want: Want) -> Dataset:
        read = partial(
            read_dataset, self.params.path, want.market, universe=want.universe, news=want.news, fields=want.fields
        )
        try:
            return read(want.symbols)
        except InputError:
            present = self._available_symbols(want) if want.symbols else ()
            if present == want.symbols or not (present or want.universe):
                raise
        return read(present)

    def _available_symbols(self, want: Want) -> tuple[str, ...]:
        path = self.params.path
        if index := read_index(path):
            files = [read_fetched(path, index, want.market, ())]
        else:
            files = read_price_files(path, find_files(path, news=False)[0], want.market, set(want.symbols), None, ())
        available = {symbol for file in files for symbol in file.symbols}
        return tuple(symbol for symbol in want.symbols if symbol in available)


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
