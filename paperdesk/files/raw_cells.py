"""Splitting the lines of a delimited text file into cells."""

import io
from collections.abc import Collection
from contextlib import suppress

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from . import limits
from .infer.values import TEXT, arrow_of

Cells = dict[int, pa.ChunkedArray]  # the text of some columns, by their position

_BLOCK_BYTES = 2**23  # enough for a piece of a file, whose columns then come in one array each


def split_cells(body: bytes, separator: str, positions: Collection[int]) -> Cells:
    """Return some columns of the lines below a header of numbers. A line that ends early has empty cells.

    Spaces around a cell may be left. Raise pandas' ParserError if a quote is never closed.
    """
    if separator != " " and b'"' not in body:
        with suppress(pa.ArrowInvalid):  # Most files have lines of one width, which Arrow splits five times as fast.
            return _split_even_lines(body, separator, positions)
    rows = pd.read_csv(
        io.BytesIO(body),
        sep=separator,
        usecols=list(map(str, positions)),
        index_col=False,
        dtype=TEXT,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    return {int(str(name)): arrow_of(column) for name, column in rows.items()}


def _split_even_lines(body: bytes, separator: str, positions: Collection[int]) -> Cells:
    """Do as `split_cells` for lines without quotes. Raise ArrowInvalid unless they have equally many cells."""
    lines = io.BytesIO(body)
    start, first = len(lines.readline()), lines.readline()
    if (width := first.count(separator.encode()) + 1) > limits.MAX_COLUMNS:
        raise pa.ArrowInvalid
    names = list(map(str, range(width)))
    types = {name: pa.large_string() for name in ("0", *map(str, positions)) if int(name) < width}
    table = arrow_csv.read_csv(
        pa.BufferReader(pa.py_buffer(body)[start:]),
        arrow_csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=names),
        arrow_csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=list(types)),
    )
    empty = pa.chunked_array([pa.repeat(pa.scalar("", pa.large_string()), len(table))])
    return {at: table[str(at)] if at < width else empty for at in positions}
