"""Reading the wanted columns of a delimited text file, some lines at a time, and then the lines that it gains."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

import numpy as np
import pandas as pd

from ..errors import InputError
from . import limits
from .columns import extra_headings, find_columns
from .containers import TOO_LARGE, open_text_bytes
from .infer.csv_dialect import MAX_HEADER_LINE, CsvDialect, allow_huge_cells, find_dialect
from .infer.values import TEXT, is_filled, trimmed
from .limits import require_within
from .raw_cells import Cells, split_cells
from .raw_table import FIELD, OTHER, SURPLUS, NeedsWholeFile, RawTable, Request
from .suffixes import TEXT_SUFFIXES

ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "gb18030", "cp1252"]
MAX_HEADER_CHARS = 200_000
PIECE_BYTES = 4_000_000


def decode_text(raw: bytes) -> tuple[str, str | None]:
    """Return a file's text and its encoding, or a NUL character and None if it is no text."""
    if b"\0" not in raw:
        with suppress(UnicodeDecodeError):  # UTF-8 is tried first, as its accents are valid GBK
            return raw.decode("utf-8-sig"), "utf-8-sig"
    import charset_normalizer  # it is slow to import, and few files need it

    best = charset_normalizer.from_bytes(raw, cp_isolation=ENCODINGS, threshold=1).best()
    return (str(best), best.encoding) if best else ("\0", None)


class TextReader:
    """Reads a text file up to `size` bytes. Without `has_limits`, a plain file may be of any length."""

    def __init__(self, request: Request, size: int, has_limits: bool) -> None:
        self._request, self._path, self._size = request, request.path, size
        self._is_plain = request.path.suffix.lower() in TEXT_SUFFIXES
        self._has_limits = has_limits or not self._is_plain
        self._encoding: str | None = None  # until a byte is not ASCII
        self._lines = 0  # how many have been read
        self._can_grow = self._is_plain
        self._dialect: CsvDialect

    def pieces(self, is_whole: bool) -> Iterator[RawTable]:
        """Yield the file's rows in pieces, or all in one. There is at least one piece."""
        if self._has_limits or is_whole:
            require_within(self._path, self._size, limits.MAX_TEXT_BYTES, "bytes", TOO_LARGE)
        with open_text_bytes(self._path, self._request.wanted) as stream:
            yield from self._tables(self._chunks(stream, self._size if self._is_plain else None, is_whole))

    def appended(self, size: int) -> Iterator[RawTable]:
        """Yield the rows that follow those read, up to `size` bytes. Raise NeedsWholeFile if a line was continued."""
        if not self._can_grow:
            raise NeedsWholeFile
        with self._path.open("rb") as stream:
            stream.seek(self._size - 1)
            joint = stream.read(3)
            # The line break may have come before the new bytes, or with them, or half with each.
            if not (line_break := re.match(rb"[^\r\n]?(?:\r\n|\r|\n)", joint[: size - self._size + 1])):
                raise NeedsWholeFile
            start = stream.seek(self._size - 1 + line_break.end())
            self._size = size
            yield from self._tables(self._chunks(stream, size - start, is_whole=False))

    def _chunks(self, stream: IO[bytes], size: int | None, is_whole: bool) -> Iterator[tuple[bytes, bool]]:
        """Yield whole lines in UTF-8 that end in line feeds, each time with whether they are the last."""
        held = bytearray()
        total = 0
        while more := stream.read(PIECE_BYTES if size is None else min(PIECE_BYTES, size - total)):
            total += len(more)
            if size is None:
                require_within(self._path, total, limits.MAX_TEXT_BYTES, "bytes once unpacked", TOO_LARGE)
            is_whole = is_whole or b"\0" in more  # in UTF-16, a byte like a line feed may be half of another letter
            # A short remainder stays with the lines before it, among which a footer can be told from a row.
            if not is_whole and len(more) == PIECE_BYTES and (end := held.rfind(b"\n") + 1):
                yield self._recoded(bytes(memoryview(held)[:end])), False
                del held[:end]
            held += more
        last = self._recoded(bytes(held))
        del held  # A big file is held as few times as possible.
        yield last, True

    def _recoded(self, raw: bytes) -> bytes:
        if not raw.isascii() or b"\0" in raw:
            text = self._decoded(raw)
            if "\0" in text:
                raise InputError(f"{self._path} is not a text file. Save it as CSV, or as Parquet named *.parquet.")
            self._can_grow &= b"\0" not in raw
            raw = text.encode()
        return raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in raw else raw

    def _decoded(self, raw: bytes) -> str:
        if self._encoding:
            try:
                return raw.decode(self._encoding)
            except UnicodeDecodeError:
                raise NeedsWholeFile from None
        text, self._encoding = decode_text(raw)
        return text

    def _tables(self, chunks: Iterator[tuple[bytes, bool]]) -> Iterator[RawTable]:
        lines = b""
        tried = 0  # bytes that ended within a quoted cell
        has_dialect = hasattr(self, "_dialect")
        for chunk, is_last in chunks:
            lines += chunk
            if not is_last and (len(lines) < 2 * tried or not (has_dialect or lines.count(b"\n") > MAX_HEADER_LINE)):
                continue
            if not has_dialect:
                lines, has_dialect = self._below_header(lines), True
            # A header of our own, one column wider, catches rows that a stray separator has shifted.
            wider = self._dialect.separator.join(map(str, range(len(self._dialect.header) + 1))) + "\n"
            body = wider.encode() + lines
            if is_last:
                length, body, lines = len(body), _without_footer(body, self._dialect), b""
                self._can_grow &= len(body) == length
            try:
                table = self._table(body)
            except pd.errors.ParserError:
                if is_last:
                    line = self._lines + _first_lines(body, self._dialect.separator)[-1]
                    fault = 'a quote (") is never closed. Close or remove it.'
                    raise InputError(f"{self._path} line {line}: {fault}") from None
                tried = len(lines)
            else:
                lines, tried = b"", 0
                yield table

    def _below_header(self, text: bytes) -> bytes:
        """Find the dialect in a file's first lines, and return the rest of them."""
        lines = io.BytesIO(text)
        top = [line.decode() for line in islice(lines, MAX_HEADER_LINE)]
        if not "".join(top).strip():
            raise InputError(f"{self._path} is empty. Save it again, with a header and rows.")
        request = self._request
        dialect = self._dialect = find_dialect([line[:MAX_HEADER_CHARS] for line in top], request.wanted, request.hints)
        header = dialect.header
        require_within(self._path, len(header), limits.MAX_COLUMNS, "columns")
        groups = self._groups = _positions(dialect, request.wanted, f"{self._path} line {dialect.header_line}")
        others = request.other_positions(header, groups[""]) if "" in groups else {}
        self._labels = {name: header[at] for name, at in others.items()}
        known = {at for group in groups.values() for at in group.values()}
        self._extras = tuple(dict.fromkeys(extra_headings(header, known)))
        for symbol, positions in groups.items():
            # Where the header has a line of symbols, a field belongs to the symbol that stands over it.
            headings = [name if not symbol or dialect.symbols[at] == symbol else "" for at, name in enumerate(header)]
            positions |= request.field_positions(headings, positions) | others
        self._lines = dialect.lines_above
        return "".join(top[dialect.lines_above :]).encode() + lines.read()

    def _table(self, body: bytes) -> RawTable:
        """Split lines below a header of numbers into a table."""
        path, dialect = self._path, self._dialect
        count = body.count(b"\n", 0, -1)
        counted = count + (self._lines - dialect.lines_above if self._has_limits else 0)
        require_within(path, counted, limits.MAX_ROWS, "rows")
        require_within(path, counted * len(dialect.header), limits.MAX_TEXT_CELLS, "cells")
        cells = split_cells(body, dialect.separator, {at for group in self._groups.values() for at in group.values()})
        rows = len(cells[len(dialect.header)])
        offsets = np.arange(1, count + 1) if count == rows else _first_lines(body, dialect.separator)[:rows]
        lines = pd.Index(self._lines + offsets)
        self._lines += count
        frames = [_symbol_frame(cells, lines, symbol, positions) for symbol, positions in self._groups.items()]
        frame = pd.concat(frames).fillna("") if len(frames) > 1 else frames[0]
        return RawTable(path, frame, dialect.header, dialect, self._request.hints, self._labels, self._extras)


def _symbol_frame(cells: Cells, lines: pd.Index, symbol: str, positions: dict[str, int]) -> pd.DataFrame:
    # In Arrow, since pandas takes longer for each call than for the few rows that a growing file gains.
    columns = {name: trimmed(cells[at]) for name, at in positions.items()}
    # Beside other symbols, one that has no bar at some time leaves all its cells empty but the shared time.
    shared = ("date", "time") if symbol else ()
    names = [name for name in positions if name not in shared and not name.startswith((FIELD, OTHER))]
    filled = np.zeros(len(lines), bool)
    for name in names:
        if not filled.all():
            filled |= is_filled(columns[name])
    frame = pd.DataFrame({name: pd.array(text, TEXT) for name, text in columns.items()}, lines, copy=False)
    frame = frame if filled.all() else frame.loc[filled]
    return frame.assign(symbol=symbol) if symbol else frame


def _positions(dialect: CsvDialect, wanted: Collection[str], place: str) -> dict[str, dict[str, int]]:
    """Return the wanted columns' positions for each symbol in the header, or under "" if the header names none."""
    groups: dict[str, list[int]] = {}
    for at in range(1, len(dialect.header)):
        groups.setdefault(dialect.symbols[at] if dialect.symbols else "", [0]).append(at)
    positions = {}
    for symbol, columns in (groups or {"": [0]}).items():
        found = find_columns([dialect.header[at] for at in columns], wanted, place)
        positions[symbol] = {name: columns[at] for name, at in found.items()} | {SURPLUS: len(dialect.header)}
    return positions


def _without_footer(body: bytes, dialect: CsvDialect) -> bytes:
    """Return a CSV body without its last line, if that line is one cell of words, such as the name of the source."""
    above, _, last = body[-1_000:].rstrip().rpartition(b"\n")
    is_words = re.fullmatch(rf'[^\d"][^{dialect.separator}"]*{re.escape(dialect.separator)}*'.encode(), last)
    return body[: body.rindex(last)] if b"\n" in above and is_words and len(dialect.header) > 2 else body


@allow_huge_cells()
def _first_lines(body: bytes, separator: str) -> np.ndarray:
    """Return an array of how many lines below the header each CSV row starts, as quoted cells may span lines."""
    reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True)
    return np.array([reader.line_num for _ in reader][:-1])
