"""Reading a file into a frame with the columns and types of a schema, and writing tables as Parquet."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError, join_names
from ..fileio import write_atomically
from ..market.venues import Market
from .infer.datetimes import read_datetimes
from .infer.hints import Hints, ask_for
from .infer.values import (
    arrow_of,
    as_text,
    decimal_mark,
    is_blank,
    is_filled,
    read_flags,
    read_numbers,
    read_ratios,
    read_text,
)
from .raw_reader import RawReader
from .raw_table import SURPLUS, KeepsOthers, RawTable, Request

Kind = Literal["text", "number", "date", "time", "flag"]
TimeLayout = Literal["time", "date", "date and hhmm", "date and hhmmss"]

FIXES: dict[Kind, str] = {
    "text": "is empty. Fill it in, or remove the row.",
    "number": "is not a number. Write it like 1234.5.",
    "date": "is not a date. Write it like 2024-01-31.",
    "time": "is not a date or time. Write it like 2024-01-31 or 2024-01-31 14:30:00+00:00.",
    "flag": "is not a yes or no. Write 1 or 0.",
}
_ABBREVIATED = ("volume", "amount", "quantity")  # only these may be written like 65.59K, too coarse for a price
SURPLUS_FIX = "lies beyond the header's last column. Remove it, or quote the value that holds a separator."
_VALUES_AT_ONCE = 10_000_000


@dataclass(frozen=True)
class Schema:
    """The columns that a table must and may have. Required text, dates and times may not be empty."""

    required: dict[str, Kind]
    optional: dict[str, Kind] = field(default_factory=dict)
    keeps_others: KeepsOthers | None = None  # says whether a file's unrecognised columns are read too

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.required | self.optional

    @property
    def numbers(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == "number"]


def typed_table(table: RawTable, schema: Schema, market: Market | None) -> pd.DataFrame:
    """Convert a raw table's columns to the schema's types. With a market, dates are those of its sessions."""
    if (shifted := shifted_rows(table)).any():
        raise InputError(f"{table.quote(SURPLUS, table.frame.index[shifted][0])} {SURPLUS_FIX}")
    kinds: dict[str, Kind] = {name: kind for name, kind in schema.kinds.items() if name in table.frame}
    frame = read_columns(table, kinds, decimal_mark(table, schema.numbers), market)
    for name, kind in kinds.items():
        missing = table.column(name).loc[frame[name] == "" if kind == "text" else frame[name].isna()]
        if name in schema.optional or kind in ("number", "flag"):
            missing = missing.loc[~is_blank(missing)]
        if len(missing):
            raise InputError(f"{table.quote(name, missing.index[0])} {FIXES[kind]}")
    return frame


def open_table(path: Path, schema: Schema, hints: Hints | None = None, fields: Sequence[str] = ()) -> RawTable:
    """Read a schema's columns from a file, unparsed. Raise InputError if a required column is missing."""
    [table] = RawReader(request_for(path, schema, hints, fields)).pieces(is_whole=True)
    return with_columns_of(schema, table, time_layout(table, schema))


def request_for(path: Path, schema: Schema, hints: Hints | None, fields: Sequence[str]) -> Request:
    timing = schema.kinds.keys() & {"date", "time"}
    wanted = [*schema.kinds, *({"date", "time"} - timing)] if timing else list(schema.kinds)
    return Request(path, wanted, hints, schema.keeps_others, fields)


def with_columns_of(schema: Schema, table: RawTable, layout: TimeLayout) -> RawTable:
    """Return the table with its date or time under the schema's name. Raise InputError if it lacks a column."""
    path, hints = table.path, table.hints
    if len(timing := schema.kinds.keys() & {"date", "time"}) == 1:
        table = _with_one_time_column(table, timing.pop(), layout)
    if absent := [name for name in schema.required if name not in table.frame]:
        names = ", ".join("date or time" if name == "time" else name for name in absent)
        fix = "Add or rename columns, so that one header line names them all."
        if hints:
            fix += f" Or else: {ask_for('--columns date,open,high,low,close,volume in their order')}"
        header = join_names(heading[:30] for heading in table.header)
        raise InputError(f"{path} has no column for {names}; its header reads: {header}. {fix}")
    return table


def read_columns(table: RawTable, kinds: dict[str, Kind], mark: str, market: Market | None = None) -> pd.DataFrame:
    """Convert the named columns of a raw table to their types, with NaN or NaT for a blank or unreadable cell."""
    columns = {name: read_column(table, name, kind, mark, market) for name, kind in kinds.items()}
    return pd.DataFrame(columns, index=table.frame.index, copy=False)


def shifted_rows(table: RawTable) -> np.ndarray:
    """Return a mask of the rows with a value beyond the header's last column, whose cells cannot be trusted."""
    if SURPLUS not in table.frame:
        return np.zeros(len(table.frame), bool)
    return is_filled(arrow_of(table.column(SURPLUS)))


def read_column(table: RawTable, name: str, kind: Kind, mark: str, market: Market | None) -> np.ndarray | pd.Series:
    match kind:
        case "text":
            return read_text(table.column(name))
        case "number" if name == "split":
            return read_ratios(table.column(name), mark)
        case "number":
            return read_numbers(table.column(name), mark, name in _ABBREVIATED)
        case "flag":
            return read_flags(table.column(name))
        case "date":
            datetimes = read_datetimes(table, name)
            return (datetimes.session_dates(market) if market else datetimes.dates)[datetimes.codes]
        case "time":
            datetimes = read_datetimes(table, name)
            return datetimes.utc[datetimes.codes]


def time_layout(table: RawTable, schema: Schema) -> TimeLayout:
    """Return how a table that has both a `date` and a `time` column gives the schema's one time."""
    if "date" in schema.kinds or "time" not in schema.kinds or not {"date", "time"} <= set(table.frame.columns):
        return "time"
    time_of_day = as_text(table.column("time"))
    if time_of_day.head(1).str.fullmatch(r"\d(?:[.,]\d{1,5})?E\+\d+").any():  # an epoch that a spreadsheet has rounded
        return "date"
    if time_of_day.str.fullmatch(r"(?i)\d{0,6}|\d\d?(?::\d\d.*| ?[ap]m)").mean() <= 0.5:
        return "time"  # which already holds dates too
    return "date and hhmmss" if time_of_day.str.fullmatch(r"\d{5,6}").any() else "date and hhmm"


def _with_one_time_column(table: RawTable, wanted: str, layout: TimeLayout) -> RawTable:
    """Return the table with the `wanted` column, `date` or `time`, renamed from the other or joined from both."""
    frame = table.frame
    other = "date" if wanted == "time" else "time"
    if wanted not in frame:
        return replace(table, frame=frame.rename(columns={other: wanted}), labels=table.labels | {wanted: other})
    if layout == "time":
        return table
    if layout == "date":
        return replace(table, frame=frame.assign(time=frame["date"]), labels=table.labels | {"time": "date"})
    time_of_day = as_text(table.column("time"))
    # Spreadsheets turn 093000 into 93000, and 0930 into 930.
    padded = time_of_day.str.zfill(6 if layout == "date and hhmmss" else 4)
    with_colons = padded.str.replace(r"^(\d\d)(\d\d)(\d\d)?$", r"\1:\2:\3", regex=True).str.rstrip(":")
    day = as_text(table.column("date"))
    clock = with_colons.where(time_of_day.str.isdigit(), time_of_day)
    joined = day.str.replace(r"[ T]\d\d?:.*", "", regex=True) + " " + clock
    return replace(table, frame=frame.assign(time=joined.where(time_of_day != "", day)))


def write_table(path: Path, table: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, table.to_parquet(index=False, compression="zstd"))


class ColumnSpool:
    """Writes a wide Parquet table whose rows are computed column by column, using a scratch file to save memory."""

    def __init__(self, scratch: IO[bytes], file: IO[bytes], metadata: dict[str, str]) -> None:
        self._scratch, self._file, self._metadata = scratch, file, metadata
        self._columns: dict[str, tuple[int, np.dtype]] = {}
        self._writer: pq.ParquetWriter | None = None

    def add(self, name: str, values: np.ndarray) -> None:
        self._columns[name] = self._scratch.tell(), values.dtype
        self._scratch.write(values.tobytes())

    def write(self, keys: dict[str, np.ndarray]) -> None:
        """Append rows that have these keys, and the columns that were added since the last call."""
        count = len(next(iter(keys.values())))
        step = max(_VALUES_AT_ONCE // len(self._columns), 1)
        for start in range(0, count, step):
            part = self._rows(keys, start, min(step, count - start))
            if self._writer is None:
                schema = part.schema.with_metadata(part.schema.metadata | self._metadata)
                options: dict[str, Any] = {"use_dictionary": list(keys)}
                self._writer = pq.ParquetWriter(self._file, schema, **options)
            self._writer.write_table(part)
        self._columns.clear()
        self._scratch.seek(0)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _rows(self, keys: dict[str, np.ndarray], start: int, count: int) -> pa.Table:
        columns = {name: values[start : start + count] for name, values in keys.items()}
        for name, (offset, dtype) in self._columns.items():
            self._scratch.seek(offset + start * dtype.itemsize)
            columns[name] = np.frombuffer(self._scratch.read(count * dtype.itemsize), dtype)
        return pa.Table.from_pandas(pd.DataFrame(columns, copy=False), preserve_index=False)
