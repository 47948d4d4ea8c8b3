"""Reading users' own numeric columns, from a price file or from the `fields` table."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from ..market.bars import seconds_of
from ..market.symbols import canonical_symbol
from ..market.venues import VENUES, Market
from .columns import ALL_FIELDS, MAX_FIELDS
from .extent import LATEST_CLOSE
from .infer.datetimes import read_datetimes
from .infer.values import arrow_of, decimal_mark, is_blank, read_flags, read_numbers
from .limits import require_within
from .raw_reader import RawReader
from .raw_table import RawTable
from .tables import FIXES, Schema, request_for, typed_table, with_columns_of

FIELDS = Schema({"symbol": "text", "known_at": "time"}, {"period_end": "date"})
_DATE_RANGE = np.array(["1900", "2200"], "M8[s]")  # vendors write 9999-12-31 for "not yet"


class FieldsTable(NamedTuple):
    """The columns of a `fields` table that were asked for, and the headings of all that it has."""

    rows: pd.DataFrame
    headings: tuple[str, ...]


def read_fields_table(path: Path, market: Market, names: Sequence[str]) -> FieldsTable:
    """Read the named fields from a `fields` table, with each row's `known_at` in UTC."""
    [table] = RawReader(request_for(path, FIELDS, None, names)).pieces(is_whole=True)
    if not table.fields and names != ALL_FIELDS:  # faults in a table that is not needed must stop nothing
        no_rows = pd.DataFrame({"symbol": pd.Series(dtype="str"), "known_at": np.empty(0, "M8[s]")})
        return FieldsTable(no_rows, table.extra_headings)
    table = with_columns_of(FIELDS, table, "time")
    rows = typed_table(table, FIELDS, market)
    rows["symbol"] = rows["symbol"].map(cache(lambda symbol: canonical_symbol(symbol, market)))
    rows["known_at"] = _latest_known_at(table, market)
    values = read_field_values(table, decimal_mark(table, table.fields.values()), names, max_unreadable=0)
    return FieldsTable(pd.concat([rows, values], axis=1), table.extra_headings)


def releases_of(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows of a `fields` table that give a field a new value, in the order in which they became known."""
    rows = rows.filter([*FIELDS.kinds, name]).dropna(subset=[name, "known_at"]).sort_values("known_at", kind="stable")
    if "period_end" not in rows:
        return rows
    # A restatement of an old period does not replace a newer period.
    return rows.loc[~(rows["period_end"] < rows.groupby("symbol")["period_end"].cummax())]


def fields_within(rows: pd.DataFrame, since: int | None, until: int | None) -> pd.DataFrame:
    """Return the rows of a `fields` table that give the bars from `since` to `until` their values."""
    if since is None and until is None:
        return rows
    rows = rows.reset_index(drop=True)
    known_at = seconds_of(rows["known_at"])
    is_earlier = known_at < (-np.inf if since is None else since)
    is_kept = ~is_earlier & (known_at <= (np.inf if until is None else until + LATEST_CLOSE))
    is_kept |= ~rows["symbol"].duplicated().to_numpy()  # so that a span shows which symbols the table has
    for name in rows.columns.difference(list(FIELDS.kinds)):
        releases = releases_of(rows.loc[is_earlier], name)
        for candidates in (releases, releases.dropna()):  # the newest value, and the newest period
            is_kept[candidates.drop_duplicates("symbol", keep="last").index] = True
    return rows.loc[is_kept]


def read_field_values(table: RawTable, mark: str, names: Sequence[str], max_unreadable: float) -> pd.DataFrame:
    """Return a table's fields as numbers. `max_unreadable` is the share of a column that may be other than numbers.

    A column with more raises InputError, unless all fields were asked for and it is mostly text: then it is left out.
    """
    require_within(table.path, len(table.fields), MAX_FIELDS, "extra columns", "Remove those that you do not need.")
    values = {}
    for name, label in table.fields.items():
        column = table.column(label)
        numbers = read_numbers(column, mark, abbreviated=True)
        if np.isnan(numbers).all():
            numbers = read_flags(column)
        missing = column.loc[np.isnan(numbers)]
        unreadable = missing.index[~is_blank(missing)]
        filled = len(column) - len(missing) + len(unreadable)
        if len(unreadable) <= max_unreadable * filled:
            values[name] = numbers
        elif names != ALL_FIELDS or 2 * len(unreadable) <= filled:
            raise InputError(f"{table.quote(label, unreadable[0])} {FIXES['number']}")
    return pd.DataFrame(values, index=table.frame.index, copy=False)


def _latest_known_at(table: RawTable, market: Market) -> np.ndarray:
    """Return `known_at` in UTC, as the latest instant that it can mean, so that no value is seen early.

    A date means the end of that day. A time that is written without a zone may be in UTC or on the exchange's clock.
    """
    datetimes = read_datetimes(table, "known_at")
    has_zone = ~np.isnat(datetimes.offsets)
    is_date = ~has_zone & (datetimes.written == datetimes.dates)
    ends = datetimes.written + is_date * np.timedelta64(1, "D")
    written = pd.DatetimeIndex(ends.clip(*_DATE_RANGE))
    zoned = written.tz_localize(VENUES[market].zone, ambiguous=False, nonexistent="shift_forward")
    on_exchange_clock = zoned.tz_convert(None).to_numpy("M8[s]")
    is_utc = has_zone | pa.types.is_timestamp(arrow_of(table.column("known_at")).type)
    timed = np.where(is_utc, datetimes.utc, np.maximum(datetimes.utc, on_exchange_clock))
    return np.where(is_date, on_exchange_clock, timed)[datetimes.codes]
