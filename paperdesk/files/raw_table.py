"""Splitting a file into the columns that are wanted, with their values still as written."""

import csv
import io
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from . import limits
from .columns import extra_headings, find_columns, find_fields
from .containers import UNPACKING_ERRORS, feather_schema, read_feather, read_text_bytes
from .infer.csv_dialect import MAX_HEADER_LINE, CsvDialect, allow_huge_cells, find_dialect
from .infer.hints import Hints
from .limits import require_within
from .suffixes import FEATHER_SUFFIXES, PARQUET_SUFFIXES, stem_of

ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "gb18030", "cp1252"]
MAX_HEADER_CHARS = 200_000
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# The name of the column that catches whatever a text file's row holds beyond the header's last column.
SURPLUS = "surplus value"
_OTHER = "other column "  # with a position appended, this names a column whose heading is not known
_MAX_OTHERS = 40
_FIELD = "field "  # with a field's name appended, this names a column of the user's own that was asked for

# Given the wanted columns that a file has, this returns whether to keep its unrecognised columns too.
KeepsOthers = Callable[[Collection[str]], bool]


@dataclass(frozen=True)
class RawTable:
    """A file's wanted columns, unparsed, under their canonical names, and indexed by line (by row for Parquet)."""

    path: Path
    frame: pd.DataFrame
    header: list[str]
    dialect: CsvDialect | None = None  # of a text file
    hints: Hints | None = None  # of a price file
    labels: dict[str, str] = field(default_factory=dict)  # what messages call a column, if not by its name in the frame
    extra_headings: tuple[str, ...] = ()  # of all the columns that could be asked for as fields

    @property
    def fields(self) -> dict[str, str]:
        """The frame's column for each of the user's fields that was asked for and found, by the field's name."""
        return {name.removeprefix(_FIELD): name for name in self.frame.columns if name.startswith(_FIELD)}

    @property
    def others(self) -> dict[str, str]:
        """The file's heading for each unrecognised column that was kept, by its name in the frame."""
        return {name: heading for name, heading in self.labels.items() if name.startswith(_OTHER)}

    @property
    def is_dataset_bars(self) -> bool:
        """Whether the file is a dataset's `bars` table, in which times are by default UTC and mark a bar's open."""
        return stem_of(self.path).lower() == "bars"

    @property
    def is_stored(self) -> bool:
        """Whether the file is a dataset's `bars.parquet`, which is in UTC and in shares, so that nothing is guessed."""
        return self.is_dataset_bars and self.path.suffix.lower() in PARQUET_SUFFIXES

    def column(self, name: str) -> pd.Series:
        return cast(pd.Series, self.frame[name])

    def quote(self, name: str, line: object) -> str:
        """Return a cell's place and value for an error message, as in: bars.csv line 7: date 'foo'."""
        value = self.frame.at[line, name]
        value = value.iloc[0] if isinstance(value, pd.Series) else value  # a line may hold several symbols' bars
        place = f"{self.path} {'line' if self.dialect else 'row'} {line}"
        return f"{place}: {self.labels.get(name, name)} {'' if value is pd.NA else str(value)[:60]!r}"


def read_raw_table(
    path: Path, wanted: Collection[str], hints: Hints | None, keeps_others: KeepsOthers | None, fields: Sequence[str]
) -> RawTable:
    """Read the `wanted` columns and the user's `fields` from a file. Raise InputError if the file is unreadable."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Save it again, with a header and rows.")
        read = _read_arrow if path.suffix.lower() in PARQUET_SUFFIXES + FEATHER_SUFFIXES else _read_text
        return read(path, wanted, hints, keeps_others, fields)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened ({error}). Name a file that you may read.") from None
    except (OSError, ValueError, csv.Error, *UNPACKING_ERRORS) as error:
        raise InputError(f"{path} is damaged ({str(error).strip()}). Save or download it again.") from None


def _read_arrow(
    path: Path, wanted: Collection[str], hints: Hints | None, keeps_others: KeepsOthers | None, fields: Sequence[str]
) -> RawTable:
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    schema = pq.read_schema(path) if is_parquet else feather_schema(path)
    header = schema.names
    named = hints.columns[: len(header)] if hints and hints.columns else header
    found = find_columns(named, wanted, str(path))
    others = {name: at for name, at in _others(named, found, keeps_others).items() if header.count(header[at]) == 1}
    headings = {name: header[at] for name, at in (found | others | _fields(named, found, fields)).items()}
    read = list(dict.fromkeys(headings.values()))
    table = _read_parquet(path, schema, read) if is_parquet else read_feather(path, read)
    table.validate(full=True)
    require_within(path, sum(map(_text_bytes, table.columns)), limits.MAX_TEXT_BYTES, "bytes of text once unpacked")
    columns = {name: pd.arrays.ArrowExtensionArray(table[heading]) for name, heading in headings.items()}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(1, len(table) + 1), copy=False)
    labels = {name: header[at] for name, at in others.items()}
    return RawTable(path, frame, header, None, hints, labels, tuple(extra_headings(named, found.values())))


def _fields(header: Sequence[str], found: dict[str, int], names: Sequence[str]) -> dict[str, int]:
    return {_FIELD + name: at for name, at in find_fields(header, set(found.values()), names).items()}


def _others(header: Sequence[str], found: dict[str, int], keeps_others: KeepsOthers | None) -> dict[str, int]:
    """Return the header position of each unrecognised column by a made-up name, if `keeps_others` asks for them."""
    if not (keeps_others and keeps_others(found)):
        return {}
    rest = [at for at, heading in enumerate(header) if heading.strip() not in ("", "-") and at not in found.values()]
    return {f"{_OTHER}{at}": at for at in rest[:_MAX_OTHERS]}


def _read_parquet(path: Path, schema: pa.Schema, headings: Collection[str]) -> pa.Table:
    """Read columns of a Parquet file, unless they would unpack past the limits, as a few kilobytes can."""
    # As a dictionary, text costs one string per symbol rather than one per row.
    repetitive = [column.name for column in schema if column.type in TEXT_TYPES]
    with pq.ParquetFile(path, read_dictionary=repetitive) as file:
        metadata = file.metadata
        require_within(path, metadata.num_rows, limits.MAX_ROWS, "rows")
        read = [at for at in range(metadata.num_columns) if metadata.schema.column(at).path.split(".")[0] in headings]
        chunks = [metadata.row_group(group).column(at) for group in range(metadata.num_row_groups) for at in read]
        size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
        require_within(path, size, limits.MAX_UNPACKED_BYTES, "bytes once unpacked")
        return file.read(list(headings))


def _text_bytes(column: pa.ChunkedArray) -> int:
    """Return the bytes of text that a dictionary-encoded column expands to, or 0 for any other column."""
    if not (pa.types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES):
        return 0
    lengths = (pc.call_function("binary_length", [part.dictionary]).take(part.indices) for part in column.chunks)
    return sum(chunk.sum().as_py() or 0 for chunk in lengths)


def _read_text(
    path: Path, wanted: Collection[str], hints: Hints | None, keeps_others: KeepsOthers | None, fields: Sequence[str]
) -> RawTable:
    text = _decoded(read_text_bytes(path, wanted))
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV, or as Parquet named *.parquet.")
    lines = io.BytesIO(text.replace("\r\n", "\n").replace("\r", "\n").encode())
    del text  # A big file is held as few times as possible.
    top = [line.decode() for line in islice(lines, MAX_HEADER_LINE)]
    if not "".join(top).strip():
        raise InputError(f"{path} is empty. Save it again, with a header and rows.")
    dialect = find_dialect([line[:MAX_HEADER_CHARS] for line in top], wanted, hints)
    header = dialect.header
    require_within(path, len(header), limits.MAX_COLUMNS, "columns")
    groups = _positions(dialect, wanted, f"{path} line {dialect.header_line}")
    others = _others(header, groups[""], keeps_others) if "" in groups else {}
    extras = dict.fromkeys(extra_headings(header, {at for group in groups.values() for at in group.values()}))
    for symbol, positions in groups.items():
        # Where the header has a line of symbols, a field belongs to the symbol that stands over it.
        headings = [name if not symbol or dialect.symbols[at] == symbol else "" for at, name in enumerate(header)]
        positions |= _fields(headings, positions, fields) | others
    # A header of our own, one column wider, catches rows that a stray separator has shifted.
    wider = dialect.separator.join(map(str, range(len(header) + 1))) + "\n"
    body = "".join([wider, *top[dialect.lines_above :]]).encode() + lines.read()
    lines.close()
    needed = {at for group in groups.values() for at in group.values()}
    rows = _split_rows(path, _without_footer(body, dialect), dialect, needed)
    frames = [_symbol_frame(rows, symbol, positions) for symbol, positions in groups.items()]
    frame = pd.concat(frames).fillna("") if len(frames) > 1 else frames[0]
    labels = {name: header[at] for name, at in others.items()}
    return RawTable(path, frame, header, dialect, hints, labels, tuple(extras))


def _symbol_frame(rows: pd.DataFrame, symbol: str, positions: dict[str, int]) -> pd.DataFrame:
    frame = pd.DataFrame({name: rows[str(at)].str.strip() for name, at in positions.items()}, copy=False)
    # Beside other symbols, one that has no bar at some time leaves all its cells empty but the shared time.
    shared = ("date", "time") if symbol else ()
    names = [name for name in positions if name not in shared and not name.startswith((_FIELD, _OTHER))]
    filled = np.logical_or.reduce([np.asarray(frame[name].array != "") for name in names])
    frame = frame if filled.all() else frame.loc[filled]
    return frame.assign(symbol=symbol) if symbol else frame


def _decoded(raw: bytes) -> str:
    """Return a file's text, or a NUL character if it has none. UTF-8 is tried first, as its accents are valid GBK."""
    if b"\0" not in raw:
        with suppress(UnicodeDecodeError):
            return raw.decode("utf-8-sig")
    return str(charset_normalizer.from_bytes(raw, cp_isolation=ENCODINGS, threshold=1).best() or "\0")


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


def _split_rows(path: Path, body: bytes, dialect: CsvDialect, positions: set[int]) -> pd.DataFrame:
    count = body.count(b"\n", 0, -1)
    require_within(path, count, limits.MAX_ROWS, "rows")
    require_within(path, count * len(dialect.header), limits.MAX_TEXT_CELLS, "cells")
    try:
        rows = pd.read_csv(
            io.BytesIO(body),
            sep=dialect.separator,
            usecols=[str(at) for at in positions],
            index_col=False,
            dtype="str",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError:
        line = dialect.lines_above + _first_lines(body, dialect.separator)[-1]
        raise InputError(f'{path} line {line}: a quote (") is never closed. Close or remove it.') from None
    offsets = np.arange(1, count + 1) if count == len(rows) else _first_lines(body, dialect.separator)[: len(rows)]
    return rows.set_axis(dialect.lines_above + offsets)


@allow_huge_cells()
def _first_lines(body: bytes, separator: str) -> np.ndarray:
    """Return an array of how many lines below the header each CSV row starts, as quoted cells may span lines."""
    reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True)
    return np.array([reader.line_num for _ in reader][:-1])
