"""One file as a typed frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, join_names
from paperdesk.market.venues import Market

from ..fileio import write_atomically
from .infer.datetimes import read_datetimes
from .infer.hints import Hints, ask_for
from .infer.values import as_text, decimal_mark, is_blank, read_flags, read_numbers, read_ratios, read_text
from .raw_table import SURPLUS, KeepsOthers, RawTable, read_raw_table

Kind = Literal["text", "number", "date", "time", "flag"]

FIXES: dict[Kind, str] = {
    "text": "is empty. Fill it in, or remove the row.",
    "number": "is not a number. Write it like 1234.5.",
    "date": "is not a date. Write it like 2024-01-31.",
    "time": "is not a date or time. Write it like 2024-01-31 or 2024-01-31 14:30:00+00:00.",
    "flag": "is not a yes or no. Write 1 or 0.",
}
_ABBREVIATED = ("volume", "amount", "quantity")  # 65.59K is too coarse to be a price
SURPLUS_FIX = "lies beyond the header's last column. Remove it, or quote the value that holds a separator."


@dataclass(frozen=True)
class Schema:
    """The columns that a table must and may have. Required text, dates and times may not be empty."""

    required: dict[str, Kind]
    optional: dict[str, Kind] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.required | self.optional

    @property
    def numbers(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == "number"]


def read_table(path: Path, schema: Schema, market: Market | None = None) -> pd.DataFrame:
    """The schema's columns, indexed by line number (row number for Parquet). Any bad value is an error."""
    return typed_table(open_table(path, schema), schema, market)


def typed_table(cells: RawTable, schema: Schema, market: Market | None) -> pd.DataFrame:
    """Return the schema's columns of an opened file. With a market, dates are those of its sessions."""
    if (shifted := shifted_rows(cells)).any():
        raise InputError(f"{cells.quote(SURPLUS, cells.frame.index[shifted][0])} {SURPLUS_FIX}")
    kinds: dict[str, Kind] = {name: kind for name, kind in schema.kinds.items() if name in cells.frame}
    table = read_columns(cells, kinds, decimal_mark(cells, schema.numbers), market)
    for name, kind in kinds.items():
        missing = cells.column(name).loc[table[name] == "" if kind == "text" else table[name].isna()]
        if name in schema.optional or kind in ("number", "flag"):
            missing = missing.loc[~is_blank(missing)]
        if len(missing):
            raise InputError(f"{cells.quote(name, missing.index[0])} {FIXES[kind]}")
    return table


def open_table(
    path: Path,
    schema: Schema,
    hints: Hints | None = None,
    keeps_others: KeepsOthers | None = None,
    fields: Sequence[str] = (),
) -> RawTable:
    """The file's cells, once it is known to have the required columns."""
    timing = schema.kinds.keys() & {"date", "time"}
    cells = read_raw_table(
        path, [*schema.kinds, *({"date", "time"} - timing if timing else [])], hints, keeps_others, fields
    )
    if len(timing) == 1:
        cells = _merge_timing(cells, *timing)
    if absent := [name for name in schema.required if name not in cells.frame]:
        names = ", ".join("date or time" if name == "time" else name for name in absent)
        raise InputError(
            f"{path} has no column for {names}; its header reads: {join_names(h[:30] for h in cells.header)}. "
            "Add or rename columns, so that one header line names them all."
            + f" Or else: {ask_for('--columns date,open,high,low,close,volume in their order')}"
            * bool(hints)
        )
    return cells


def read_columns(cells: RawTable, kinds: dict[str, Kind], mark: str, market: Market | None = None) -> pd.DataFrame:
    """Typed columns, with NaN or NaT for whatever is blank or unreadable."""
    columns = {name: _read_column(cells, name, kind, mark, market) for name, kind in kinds.items()}
    return pd.DataFrame(columns, index=cells.frame.index, copy=False)


def shifted_rows(cells: RawTable) -> np.ndarray:
    """Rows with more values than the header has names, so that none of them can be trusted."""
    if SURPLUS not in cells.frame:
        return np.zeros(len(cells.frame), bool)
    return cells.column(SURPLUS).ne("").to_numpy()


def _read_column(cells: RawTable, name: str, kind: Kind, mark: str, market: Market | None) -> np.ndarray | pd.Series:
    match kind:
        case "text":
            return read_text(cells.column(name))
        case "number" if name == "split":
            return read_ratios(cells.column(name), mark)
        case "number":
            return read_numbers(cells.column(name), mark, name in _ABBREVIATED)
        case "flag":
            return read_flags(cells.column(name))
        case "date":
            moments = read_datetimes(cells, name)
            return (moments.session_dates(market) if market else moments.dates)[moments.codes]
        case "time":
            moments = read_datetimes(cells, name)
            return moments.utc[moments.codes]


def _merge_timing(cells: RawTable, wanted: str) -> RawTable:
    """Lets `date` and `time` stand in for each other, and joins a date to a time of day."""
    frame, other = cells.frame, "date" if wanted == "time" else "time"
    if wanted not in frame:
        return replace(cells, frame=frame.rename(columns={other: wanted}), labels=cells.labels | {wanted: other})
    if wanted == "date" or "date" not in frame:
        return cells
    clock = as_text(cells.column("time"))
    if clock.head(1).str.fullmatch(r"\d(?:[.,]\d{1,5})?E\+\d+").any():  # an epoch that a spreadsheet has rounded
        return replace(cells, frame=frame.assign(time=frame["date"]), labels=cells.labels | {"time": "date"})
    if clock.str.fullmatch(r"(?i)\d{0,6}|\d\d?(?::\d\d.*| ?[ap]m)").mean() <= 0.5:
        return cells  # The time column holds whole moments.
    # Spreadsheets turn 093000 into 93000, and 0930 into 930.
    padded = clock.str.zfill(6 if clock.str.fullmatch(r"\d{5,6}").any() else 4)
    spelled = padded.str.replace(r"^(\d\d)(\d\d)(\d\d)?$", r"\1:\2:\3", regex=True).str.rstrip(":")
    day = as_text(cells.column("date"))
    joined = day.str.replace(r"[ T]\d\d?:.*", "", regex=True) + " " + spelled.where(clock.str.isdigit(), clock)
    return replace(cells, frame=frame.assign(time=joined.where(clock != "", day)))


def write_table(path: Path, table: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, table.to_parquet(index=False, compression="zstd"))
