"""Working out how a price file writes its symbols, times and numbers, and turning its rows into typed bars."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import InputError
from ..market.bars import run_starts, seconds_of
from ..market.times import DAY
from ..market.venues import Market
from .action_columns import ACTION_COLUMNS, actions_in, has_train_test_column
from .columns import ALL_FIELDS
from .fields import read_field_values
from .infer.column_roles import find_symbol_column, possible_symbols
from .infer.datetimes import Datetimes, read_datetimes
from .infer.hints import Assumed, Guessed
from .infer.timezones import AS_WRITTEN, Stamping, bar_opens, infer_stamping, with_repeated_hour
from .infer.values import decimal_mark, distinct, is_blank, read_numbers
from .limits import MAX_SYMBOL_CHARS
from .price_checks import SPELLING, FaultCounts, refuse_longer_bars, refuse_perpetuals
from .price_file import BARS, STAMP
from .price_symbols import SymbolReader
from .raw_table import SURPLUS, NeedsWholeFile, RawTable
from .tables import (
    FIXES,
    SURPLUS_FIX,
    Kind,
    Schema,
    TimeLayout,
    read_column,
    shifted_rows,
    time_layout,
    with_columns_of,
)

# Some vendors add columns that say how to read the others, or that list actions.
AUXILIARY_COLUMNS: dict[str, Kind] = {
    "tick_volume": "number",
    "adjust_flag": "number",
    "is_trading": "flag",
    "funding": "number",
}
AUXILIARY_COLUMNS |= dict.fromkeys(ACTION_COLUMNS, "number")
PRICE_FILE = Schema(
    BARS.required,
    BARS.optional | AUXILIARY_COLUMNS,
    # The symbol or the amount may stand under an unknown heading.
    keeps_others=lambda found: "symbol" not in found or ("volume" in found and "amount" not in found),
)
_SYMBOL_FIX = f"is empty, or longer than {MAX_SYMBOL_CHARS} characters. Correct it, or remove the row."
_NUMBERS = (*BARS.numbers, *ACTION_COLUMNS)


class Layout:
    """The roles of a price file's columns, as its first piece shows them."""

    def __init__(self, first: RawTable) -> None:
        self._time: TimeLayout = time_layout(first, PRICE_FILE)
        self._has_labels = has_train_test_column(first)
        self._symbol: str | None = None
        table = self.arranged(first)
        self._symbol = find_symbol_column(table)
        self._possible = {} if self._symbol or "symbol" in table.frame else possible_symbols(table)
        self.assumed: dict[str, Assumed] = {}
        if self._symbol:
            self.assumed["symbol"] = Guessed(f"the column {table.others[self._symbol]!r}", "it tells the rows apart")

    def arranged(self, piece: RawTable) -> RawTable:
        """Return some rows of the file, with its columns of times and symbols renamed `time` and `symbol`."""
        table = with_columns_of(PRICE_FILE, piece, self._time)
        if self._has_labels:
            table = replace(table, frame=table.frame.drop(columns="split"))
        return replace(table, frame=table.frame.assign(symbol=table.column(self._symbol))) if self._symbol else table

    def confirm(self, piece: RawTable) -> None:
        """Raise NeedsWholeFile if a later piece may give the columns other roles."""
        if (
            (self._time == "date and hhmm" and time_layout(piece, PRICE_FILE) == "date and hhmmss")
            or (self._has_labels and not has_train_test_column(piece))
            or any(len(self._possible[name] | names) > 1 for name, names in self._possible_in(piece).items())
        ):
            raise NeedsWholeFile

    def _possible_in(self, piece: RawTable) -> dict[str, set[str]]:
        found = possible_symbols(piece) if self._possible else {}
        return {name: found.get(name, set()) for name in self._possible}


class _Times(NamedTuple):
    """How a whole price file writes its times."""

    order: str | None
    is_order_proved: bool
    stamping: Stamping | None  # None for daily bars
    clocks: np.ndarray  # the times of day at which daily bars are stamped


class RowReader:
    """Turns the pieces of one price file into typed bars of the `chosen` symbols. `survey` must see all of them first.

    `named` is the symbol that the file's name stands for.
    """

    def __init__(self, market: Market, chosen: set[str] | None, named: str, fields: Sequence[str]) -> None:
        self._chosen, self._fields = chosen, fields
        self._market: Market = market
        self.symbols = SymbolReader(market, named)
        self.assumed: dict[str, Assumed] = {}
        self.skipped: list[str] = []
        self.actions: pd.DataFrame | None = None
        self.amount_candidates: list[str] = []  # the unrecognised columns that are read as numbers
        self.cell_faults = FaultCounts()
        self._row_faults = FaultCounts()
        self._row_counts = np.zeros(0, int)  # of usable rows, by the symbol's code
        self._merged: dict[int, int] = {}
        self._chosen_rows: list[np.ndarray] = []  # a mask for each surveyed piece
        self._is_alone = True  # the file has one piece
        self._parsed: Datetimes | None = None  # the times of the next piece, if they have been read already

    @property
    def daily(self) -> bool:
        return self._times.stamping is None

    @property
    def present(self) -> list[str]:
        """The symbols that have usable rows, chosen or not."""
        return list(compress(self.symbols.dtype.categories.tolist(), self._row_counts))

    def merged_spellings(self) -> tuple[list[str], dict[int, int]]:
        """Return all spellings of symbols, and the number of rows for the code of each symbol that has several."""
        return self.symbols.spellings, {code: self._row_counts.item(code) for code in self._merged}

    def survey(self, tables: Iterable[RawTable]) -> None:
        """Find the file's symbols and its decimal mark, and infer how its times are written from the distinct ones."""
        tables = iter(tables)
        first = table = next(tables)
        is_usable = self._collect_symbols(first)
        samples = []
        for later in tables:
            samples = samples or [_distinct_times(first.column("time"), is_usable)]
            samples.append(_distinct_times(later.column("time"), self._collect_symbols(later)))
            if sum(map(len, samples)) > 3 * len(samples[0]):  # merging only then keeps the work linear
                merged = pd.concat(samples)
                samples = [_distinct_times(merged.loc[:, "time"], merged["is_usable"].to_numpy())]
        if samples:
            table, self._is_alone = replace(first, frame=pd.concat(samples)), False
            is_usable = table.column("is_usable").to_numpy()
        self._number_symbols()
        self._merged = self.symbols.merged()
        datetimes = self._datetimes(table, None)
        if self._is_alone:  # faulty rows are named before anything is inferred from them
            self._parsed = datetimes
            self._usable_rows(table, self.symbols.read(table)[0], datetimes, FaultCounts())
        self._times = self._infer_times(table, datetimes, is_usable)
        self._mark = decimal_mark(first, _NUMBERS)  # from all rows, whichever symbols are chosen
        if "volume" in first.frame and "amount" not in first.frame:
            self.amount_candidates = list(first.others)

    def take_chosen_rows(self) -> np.ndarray | None:
        """Return a mask of the surveyed rows that have a chosen symbol, and forget it. It is None if all are chosen."""
        masks, self._chosen_rows = self._chosen_rows, []
        return np.concatenate(masks) if masks else None

    def admit(self, table: RawTable) -> None:
        """Prepare for rows that were appended after the survey. Raise NeedsWholeFile if they may change its result."""
        times, self._is_alone = self._times, False
        self.symbols.collect(table)
        self._number_symbols()
        if self.symbols.merged() != self._merged:
            raise NeedsWholeFile
        datetimes = self._parsed = self._datetimes(table, times.order if times.is_order_proved else None)
        is_read = ~np.isnat(datetimes.written)
        if times.stamping is None:
            is_novel = not np.isin((datetimes.written - datetimes.dates)[is_read], times.clocks).all()
        else:
            is_novel = times.stamping.zone == AS_WRITTEN and np.isnat(datetimes.offsets[is_read]).any()
        with suppress(InputError):  # numbers that could have either mark contradict nothing
            is_novel = is_novel or (self._mark == "." and decimal_mark(table, _NUMBERS) == ",")
        if is_novel or datetimes.is_order_proved > times.is_order_proved:
            raise NeedsWholeFile

    def read(self, table: RawTable) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the next piece's bars, and the times of its usable rows whichever their symbols."""
        symbols, spellings = self.symbols.read(table)
        datetimes, self._parsed = self._parsed or self._datetimes(table, self._times.order), None
        usable, skipped = self._usable_rows(table, symbols, datetimes, self._row_faults)
        self.skipped += [table.quote(name, line).replace(str(table.path), table.path.name, 1) for line, name in skipped]
        self._row_counts += np.bincount(symbols.codes[usable], minlength=len(self._row_counts))
        in_use = _in_use(datetimes, usable)
        stamping = self._times.stamping
        market = self._market
        opens = bar_opens(datetimes, in_use, stamping, market) if stamping else datetimes.session_dates(market)

        kept = usable if self._chosen is None else usable & symbols.categories.isin(self._chosen)[symbols.codes]
        rows = slice(None) if kept.all() else kept
        table = table if kept.all() else replace(table, frame=table.frame.loc[kept])
        columns = {"symbol": symbols[rows], "time": opens[datetimes.codes[rows]], **self._read_values(table)}
        bars = pd.DataFrame(columns, table.frame.index, copy=False)
        refuse_perpetuals(table.path, bars)
        if self._merged:
            bars[SPELLING] = spellings[rows]
        if stamping and stamping.label.value == "close":
            bars[STAMP] = seconds_of(datetimes.utc)[datetimes.codes[rows]].astype(float)
        if (actions := actions_in(table, bars, self.daily, market)) is not None:
            actions = actions if self.actions is None else pd.concat([self.actions, actions])
            self.actions = actions.drop_duplicates(["symbol", "date"], keep="last", ignore_index=True)
        return bars, opens[in_use]

    def _collect_symbols(self, table: RawTable) -> np.ndarray:
        """Note a piece's symbols, and return a mask of the rows that are usable if their times are."""
        has_symbol = self.symbols.collect(table)
        if self._chosen is not None:
            self._chosen_rows.append(self.symbols.rows_of(table, self._chosen))
        return has_symbol & ~shifted_rows(table)

    def _number_symbols(self) -> None:
        self.symbols.number()
        self._row_counts = np.pad(self._row_counts, (0, len(self.symbols.dtype.categories) - len(self._row_counts)))

    def _read_values(self, table: RawTable) -> dict[str, Any]:
        """Return a table's numbers and flags, and count those that are unreadable."""
        mark = self._mark
        kinds: dict[str, Kind] = {
            name: kind for name, kind in PRICE_FILE.kinds.items() if name in table.frame and kind in ("number", "flag")
        }
        values = {name: read_column(table, name, kind, mark, None) for name, kind in kinds.items()}
        for name, kind in kinds.items():
            self.cell_faults.add(table, name, _unreadable(table, name, values[name])[0], len(table.frame), FIXES[kind])
        if self._is_alone:
            self.cell_faults.refuse_if_most()
        others = {name: read_numbers(table.column(name), mark, abbreviated=True) for name in self.amount_candidates}
        if not table.fields:
            return values | others
        fields = read_field_values(table, mark, self._fields, max_unreadable=0.5 if self._is_alone else 1)
        for name, label in table.fields.items() if self._fields != ALL_FIELDS else ():
            self.cell_faults.add(table, label, *_unreadable(table, label, fields[name]), FIXES["number"])
        return {**values, **others, **{name: fields[name].to_numpy() for name in fields}}

    def _datetimes(self, table: RawTable, order: str | None) -> Datetimes:
        datetimes = read_datetimes(table, "time", order)
        if table.hints and table.hints.zone:
            return with_repeated_hour(datetimes, self.symbols.read(table)[0].codes, table.hints.zone)
        return datetimes

    def _infer_times(self, table: RawTable, datetimes: Datetimes, is_usable: np.ndarray) -> _Times:
        in_use = _in_use(datetimes, is_usable) & ~np.isnat(datetimes.written)
        written = datetimes.written[in_use]
        if _is_daily(written):
            dates = datetimes.dates[in_use]
            if not table.is_dataset_bars:
                refuse_longer_bars(table.path, dates)
            return _Times(datetimes.order, datetimes.is_order_proved, None, np.unique(written - dates))
        stamping = infer_stamping(table, datetimes, in_use, self._market)
        self.assumed |= {"zone": stamping.zone, "label": stamping.label}
        return _Times(datetimes.order, datetimes.is_order_proved, stamping, np.empty(0))

    def _usable_rows(
        self, table: RawTable, symbols: pd.Categorical, datetimes: Datetimes, counts: FaultCounts
    ) -> tuple[np.ndarray, list[tuple[int, str]]]:
        """Return a mask of the rows with a usable symbol and time, and the line and faulty column of each other."""
        faults = [
            (SURPLUS, shifted_rows(table), SURPLUS_FIX),
            ("time", np.isnat(datetimes.written)[datetimes.codes], FIXES["time"]),
            ("symbol", symbols.codes < 0, _SYMBOL_FIX),
        ]
        skipped: dict[int, str] = {}
        for name, faulty, fix in faults:
            lines = table.frame.index[faulty]
            counts.add(table, name, lines, len(table.frame), fix)
            counts.refuse_if_most()
            skipped = {int(line): name for line in lines.to_numpy()} | skipped
        return ~np.logical_or.reduce([faulty for _, faulty, _ in faults]), sorted(skipped.items())


def _in_use(datetimes: Datetimes, usable: np.ndarray) -> np.ndarray:
    """Return a mask of the distinct datetimes that a usable row has."""
    in_use = np.zeros(len(datetimes.written), bool)
    in_use[datetimes.codes[usable]] = True
    return in_use


def _distinct_times(times: pd.Series, is_usable: np.ndarray) -> pd.DataFrame:
    """Return the first row that has each time, among the usable rows and among the others."""
    codes, values = distinct(times)
    if len(values) > len(times):  # none repeats, since the values end with a blank
        return times.to_frame().assign(is_usable=is_usable)
    firsts = np.full(2 * len(values), len(times))
    np.minimum.at(firsts, 2 * codes.astype(np.int64) + is_usable, np.arange(len(times)))
    rows = np.sort(firsts[firsts < len(times)])
    return times.iloc[rows].to_frame().assign(is_usable=is_usable[rows])


def _unreadable(table: RawTable, name: str, values: ArrayLike) -> tuple[pd.Index, int]:
    """Return the lines on which a column is neither read nor blank, and on how many it is not blank."""
    if not (is_missing := np.isnan(np.asarray(values))).any():
        return table.frame.index[:0], len(is_missing)
    written = table.column(name).loc[is_missing]
    lines = written.index[~is_blank(written)]
    return lines, len(is_missing) - len(written) + len(lines)


def _is_daily(written: np.ndarray) -> bool:
    """Return whether distinct timestamps are those of daily bars: all midnights, or mostly one a day over several."""
    seconds = seconds_of(written)
    days = seconds // DAY
    if (seconds == days * DAY).all():
        return True
    day_count = len(pd.unique(days[run_starts(days)]))
    return day_count > 1 and len(written) < 1.5 * day_count
