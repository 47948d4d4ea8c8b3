"""Reading the wanted columns of a Parquet or Feather file, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..threads import thread_count
from . import limits
from .columns import extra_headings, find_columns
from .limits import require_within
from .raw_table import OTHER, RawTable, Request
from .suffixes import PARQUET_SUFFIXES

PIECE_ROWS = 250_000
_MAX_WHOLE_ROWS = 2_000_000  # up to here, reading in pieces takes longer and saves little if all rows are kept
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BUFFER_BYTES = 1 << 20  # without a buffer, a column's whole row group is read at once
_KEYS = "symbol", "date", "time", "split"  # with the unrecognised columns, these show what a row is


def arrow_pieces(request: Request, is_whole: bool, needed: np.ndarray | None = None) -> Iterator[RawTable]:
    """Yield a file's rows in pieces, or all in one. There is at least one piece.

    `needed` is a mask of the rows whose values will be read. The others, and any past its end, may have only keys.
    """
    path, hints = request.path, request.hints
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    schema = pq.read_schema(path) if is_parquet else _feather_schema(path)
    header = schema.names
    named = hints.columns[: len(header)] if hints and hints.columns else header
    found = find_columns(named, request.wanted, str(path))
    others = {name: at for name, at in request.other_positions(named, found).items() if header.count(header[at]) == 1}
    headings = {name: header[at] for name, at in (found | others | request.field_positions(named, found)).items()}
    labels = {name: header[at] for name, at in others.items()}
    extras = tuple(extra_headings(named, found.values()))
    read = list(dict.fromkeys(headings.values()))
    if is_parquet:
        keys = list(dict.fromkeys(headings[name] for name in headings if name in _KEYS or name.startswith(OTHER)))
        tables = _parquet_tables(path, schema, read, is_whole, keys, needed if keys else None)
    else:
        tables = _feather_tables(path, schema, read, is_whole)
    rows = text_bytes = 0
    for table in tables:
        table.validate(full=True)
        text_bytes += sum(map(_text_bytes, table.columns))
        require_within(path, text_bytes, limits.MAX_TEXT_BYTES, "bytes of text once unpacked")
        columns = {name: pd.arrays.ArrowExtensionArray(table[heading]) for name, heading in headings.items()}
        frame = pd.DataFrame(columns, index=pd.RangeIndex(rows + 1, (rows := rows + len(table)) + 1), copy=False)
        yield RawTable(path, frame, header, None, hints, labels, extras)


def is_small_parquet(path: Path) -> bool:
    """Return whether a file is Parquet with so few rows that a caller who keeps them in memory should read it whole."""
    return path.suffix.lower() in PARQUET_SUFFIXES and pq.read_metadata(path).num_rows <= _MAX_WHOLE_ROWS


def _parquet_tables(
    path: Path, schema: pa.Schema, headings: list[str], is_whole: bool, keys: list[str], needed: np.ndarray | None
) -> Iterator[pa.Table]:
    """Yield columns of a Parquet file, unless they would unpack past the limits, as a few kilobytes can."""
    # As a dictionary, text costs one string per symbol rather than one per row.
    repetitive = [column.name for column in schema if column.type in _TEXT_TYPES]
    with pq.ParquetFile(path, read_dictionary=repetitive, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        metadata = file.metadata
        require_within(path, metadata.num_rows, limits.MAX_ROWS, "rows")
        read = [at for at in range(metadata.num_columns) if metadata.schema.column(at).path.split(".")[0] in headings]
        chunks = [metadata.row_group(group).column(at) for group in range(metadata.num_row_groups) for at in read]
        size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
        require_within(path, size, limits.MAX_UNPACKED_BYTES, "bytes once unpacked")
        if is_whole or metadata.num_rows <= PIECE_ROWS or not headings:
            yield file.read(headings)
        else:
            yield from _in_pieces(_parquet_batches(file, headings, keys, needed))


def _parquet_batches(
    file: pq.ParquetFile, headings: list[str], keys: list[str], needed: np.ndarray | None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches. After the last `needed` row of a row group, all columns but the `keys` are null."""
    schema = file.schema_arrow
    nulls = cache(lambda name: pa.nulls(PIECE_ROWS, schema.field(name).type))

    def batches(groups: list[int], columns: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in file.iter_batches(PIECE_ROWS, groups, columns, use_threads=thread_count() > 1):
            arrays = [batch[name] if name in columns else nulls(name)[: len(batch)] for name in headings]
            yield pa.RecordBatch.from_arrays(arrays, headings)

    for groups, rows in _row_groups(file.metadata):
        done = rows.start
        with_values = batches(groups, headings)
        while done < rows.stop and (needed is None or needed[done : rows.stop].any()):
            if (batch := next(with_values, None)) is None:
                raise ValueError("it has fewer rows than it states")
            done += len(batch)
            yield batch
        start = rows.start
        for batch in batches(groups, keys) if done < rows.stop else ():
            if start + len(batch) > done:
                yield batch.slice(max(done - start, 0))
            start += len(batch)


def _row_groups(metadata: pq.FileMetaData) -> Iterator[tuple[list[int], range]]:
    """Yield the numbers of consecutive row groups that make a piece or more, and their rows."""
    groups, start, stop = [], 0, 0
    for group in range(metadata.num_row_groups):
        groups.append(group)
        stop += metadata.row_group(group).num_rows
        if stop - start >= PIECE_ROWS or group == metadata.num_row_groups - 1:
            yield groups, range(start, stop)
            groups, start = [], stop


def _feather_tables(path: Path, schema: pa.Schema, headings: Sequence[str], is_whole: bool) -> Iterator[pa.Table]:
    options = pa.ipc.IpcReadOptions(included_fields=[schema.names.index(heading) for heading in headings])

    def batches(reader: pa.ipc.RecordBatchFileReader) -> Iterator[pa.RecordBatch]:
        rows = size = 0
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            rows += len(batch)
            size += batch.nbytes
            require_within(path, rows, limits.MAX_ROWS, "rows or more")
            require_within(path, size, limits.MAX_UNPACKED_BYTES, "bytes once unpacked")
            yield batch

    with pa.OSFile(str(path)) as file, pa.ipc.open_file(file, options=options) as reader:
        if is_whole or not reader.num_record_batches:
            yield pa.Table.from_batches(batches(reader), reader.schema)
        else:
            yield from _in_pieces(batches(reader))


def _in_pieces(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield batches joined into tables of a piece's size or more, since a file may store very few rows in each."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        if rows >= PIECE_ROWS:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
        held.append(batch)
        rows += len(batch)
    yield pa.Table.from_batches(held)


def _feather_schema(path: Path) -> pa.Schema:
    with pa.OSFile(str(path)) as file, pa.ipc.open_file(file) as reader:
        return reader.schema


def _text_bytes(column: pa.ChunkedArray) -> int:
    """Return the bytes of text that a dictionary-encoded column expands to, or 0 for any other column."""
    if not (pa.types.is_dictionary(column.type) and column.type.value_type in _TEXT_TYPES):
        return 0
    lengths = (pc.call_function("binary_length", [part.dictionary]).take(part.indices) for part in column.chunks)
    return sum(chunk.sum().as_py() or 0 for chunk in lengths)
