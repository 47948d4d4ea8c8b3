"""Splitting a Parquet or text file into the columns that are wanted, with their values still as written."""

import csv
import io
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from paperdesk.errors import InputError

from .columns import count_known, find_columns

PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "gb18030", "cp1252"]
SEPARATORS = ",;\t| "
HEADER_WITHIN = 50
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
# Stands among a text file's columns for whatever a row holds beyond the header's last column.
SURPLUS = "surplus value"

csv.field_size_limit(2**31 - 1)  # One enormous article must not refuse a whole news file.


@dataclass(frozen=True)
class Cells:
    """A file's wanted columns under their canonical names, indexed by line (by row for Parquet)."""

    path: Path
    frame: pd.DataFrame
    header: list[str]
    separator: str | None = None
    labels: dict[str, str] = field(default_factory=dict)  # For a column that stands in for another.

    def column(self, name: str) -> pd.Series:
        return cast(pd.Series, self.frame[name])

    def quote(self, name: str, line: object) -> str:
        """A cell as messages name it: bars.csv line 7: date 'foo'."""
        value = self.frame.at[line, name]
        place = f"{self.path} {'line' if self.separator else 'row'} {line}"
        return f"{place}: {self.labels.get(name, name)} {'' if value is pd.NA else str(value)[:60]!r}"


def read_cells(path: Path, wanted: Collection[str]) -> Cells:
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Save it again, with a header and rows.")
        read = _read_parquet if path.suffix.lower() in PARQUET_SUFFIXES else _read_text
        return read(path, wanted)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened ({error}). Name a file that you may read.") from None
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged ({str(error).strip()}). Save or download it again.") from None


def _read_parquet(path: Path, wanted: Collection[str]) -> Cells:
    schema = pq.read_schema(path)
    header = schema.names
    headings = {name: header[at] for name, at in find_columns(header, wanted, str(path)).items()}
    # As a dictionary, text costs one string per symbol rather than one per row.
    repetitive = [column.name for column in schema if column.type in TEXT_TYPES]
    with pq.ParquetFile(path, read_dictionary=repetitive) as file:
        table = file.read(list(headings.values()))
    columns = {name: pd.arrays.ArrowExtensionArray(table[heading]) for name, heading in headings.items()}
    return Cells(path, pd.DataFrame(columns, index=pd.RangeIndex(1, len(table) + 1), copy=False), header)


def _read_text(path: Path, wanted: Collection[str]) -> Cells:
    text = str(charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1).best() or "\0")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV, or as Parquet named *.parquet.")
    lines = io.BytesIO(text.replace("\r\n", "\n").replace("\r", "\n").encode())
    del text  # A big file is held as few times as possible.
    top = [line.decode() for line in islice(lines, HEADER_WITHIN)]
    if not "".join(top).strip():
        raise InputError(f"{path} is empty. Save it again, with a header and rows.")
    header_line, separator, header = _find_header(top, wanted)
    positions = find_columns(header, wanted, f"{path} line {header_line}") | {SURPLUS: len(header)}
    # A header of our own, one column wider, catches rows that a stray separator has shifted.
    wider = separator.join(map(str, range(len(header) + 1))) + "\n"
    body = "".join([wider, *top[header_line:]]).encode() + lines.read()
    lines.close()
    try:
        rows = pd.read_csv(
            io.BytesIO(body),
            sep=separator,
            usecols=[str(at) for at in set(positions.values())],
            index_col=False,
            dtype="str",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError:
        line = header_line + _first_lines(body, separator)[-1]
        raise InputError(f'{path} line {line}: a quote (") is never closed. Close or remove it.') from None
    one_line_each = body.count(b"\n", 0, -1) == len(rows)
    offsets = np.arange(1, len(rows) + 1) if one_line_each else _first_lines(body, separator)[: len(rows)]
    frame = pd.DataFrame({name: rows[str(at)].str.strip() for name, at in positions.items()})
    frame.index = header_line + offsets
    return Cells(path, frame.loc[frame.ne("").any(axis=1)], header, separator)


def _find_header(top: list[str], wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """The line and separator that yield the most known column names, and the names."""
    candidates = [
        (number, separator, next(csv.reader([line.rstrip()], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(top, 1)
        for separator in SEPARATORS
        if line.strip()
    ]
    return max(candidates, key=lambda candidate: count_known(candidate[2], wanted))


def _first_lines(body: bytes, separator: str) -> np.ndarray:
    """How far below the header each row starts, when quoted cells hold line breaks."""
    reader = csv.reader(io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True)
    return np.array([reader.line_num for _ in reader][:-1])
