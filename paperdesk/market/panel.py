"""The Panel, which holds a market's bars and related data as arrays of time × symbol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from hashlib import sha256
from typing import Literal

import numpy as np

from ..errors import InputError, suggest
from ..memory import discard
from .bars import BAR_FIELDS, blank_bars, derive_fields
from .checks.hindsight import Hindsight
from .news import News
from .securities import Security
from .symbols import canonical_symbol
from .times import day_number, label_text
from .venues import Market

_ROWS_AT_ONCE = 64  # when columns are copied, so that the copy in between stays small


@dataclass(frozen=True)
class Panel:
    """A market's history, with a row for each bar time and a column for each symbol. `panel[a:b]` slices its rows."""

    market: Market
    interval: int  # the length of a bar, in seconds
    securities: tuple[Security, ...]  # one for each column
    clock: np.ndarray  # a CLOCK record for each row, with its label as `time` and its session as `day`
    bars: np.ndarray  # rows × symbols of BAR records, so `bars["close"]` has the closes as traded
    series: Mapping[str, np.ndarray] = field(default_factory=dict)  # macro and index values, as known at each close
    defects: tuple[str, ...] = ()  # a line for each row of the data that was set aside, with its fault
    news: News | None = None  # loaded only for an agent that reads news
    warm_up: int = 0  # the number of first rows, on which the agent will not decide and needs no features
    guesses: tuple[str, ...] = ()  # a line for each thing that had to be inferred about the price files
    hindsight: Hindsight | None = None  # evidence that the symbols were chosen with knowledge of later years
    inconsistencies: tuple[str, ...] = ()  # a line for each contradiction in the data, and what was done about it
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)  # the user's own columns, as known at each close
    offered: tuple[str, ...] = ()  # the names of all the data's extra columns and series, loaded or not, for messages
    history: int | None = None  # of the agent that is given this panel: a row's features may read only so many bars

    def __len__(self) -> int:
        return len(self.clock)

    def __getitem__(self, rows: slice) -> "Panel":
        return Panel(
            self.market,
            self.interval,
            self.securities,
            self.clock[rows],
            self.bars[rows],
            series={name: values[rows] for name, values in self.series.items()},
            news=self.news and self.news[rows],
            hindsight=self.hindsight,
            fields={name: values[rows] for name, values in self.fields.items()},
            offered=self.offered,
        )

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The symbols, in the order of the panel's columns."""
        return tuple(security.symbol for security in self.securities)

    @cached_property
    def columns(self) -> dict[str, int]:
        return {symbol: column for column, symbol in enumerate(self.symbols)}

    def column(self, symbol: str) -> int:
        """Return the column of a symbol in any accepted spelling. Raise InputError if the panel lacks it."""
        column = self.columns.get(symbol)
        if column is None:
            column = self.columns.get(canonical_symbol(symbol, self.market))
        if column is None:
            raise InputError(f"{symbol!r} is not among the symbols. {suggest(symbol, self.symbols)}")
        return column

    def field(self, name: str) -> np.ndarray:
        """Return a field as rows × symbols. One that the panel lacks is all NaN and read-only, and takes no memory."""
        if name in self.fields:
            return self.fields[name]
        return np.broadcast_to(np.nan, (len(self), len(self.securities)))

    def only(self, symbols: Sequence[str]) -> "Panel":
        """Return a panel with only these symbols, in this order."""
        if tuple(symbols) == self.symbols:
            return self
        columns = [self.column(symbol) for symbol in symbols]
        securities = tuple(self.securities[column] for column in columns)
        fields = {name: values.take(columns, axis=1) for name, values in self.fields.items()}
        return replace(self, securities=securities, bars=self.bars.take(columns, axis=1), fields=fields)

    def read_only(self) -> "Panel":
        """Return a panel that shares these arrays but refuses writes, to be given to an agent or the broker."""
        series = {name: read_only(values) for name, values in self.series.items()}
        fields = {name: read_only(values) for name, values in self.fields.items()}
        return replace(self, clock=read_only(self.clock), bars=read_only(self.bars), series=series, fields=fields)

    def listed(self) -> "Panel":
        """Return the panel without the symbols that have not traded by its last row, unless none has."""
        return self.only([self.symbols[column] for column in self._listed_columns()])

    def with_notes_of(self, other: "Panel") -> "Panel":
        """Return the panel with another's defects, guesses and inconsistencies, which a slice leaves out."""
        return replace(self, defects=other.defects, guesses=other.guesses, inconsistencies=other.inconsistencies)

    def reduced_to_listed(self) -> "Panel":
        """Return the same as `listed`, and free this panel on the way, which is lost."""
        columns = self._listed_columns()
        if len(columns) == len(self.securities):
            return self
        return replace(
            self,
            securities=tuple(self.securities[column] for column in columns),
            bars=_move(self.bars, columns),
            fields={name: _move(values, columns) for name, values in self.fields.items()},
        )

    def _listed_columns(self) -> np.ndarray:
        traded = np.flatnonzero(self.bars["mark"][-1] > 0)
        return traded if len(traded) else np.arange(len(self.symbols))

    def aligned(self, securities: tuple[Security, ...]) -> "Panel":
        """Return a panel with exactly these securities as its columns. One that this panel lacks has blank bars."""
        if securities == self.securities:
            return self
        bars = blank_bars(len(self), len(securities))
        bars["member"] = False
        fields = {name: np.full(bars.shape, np.nan) for name in self.fields}
        new = [column for column, security in enumerate(securities) if security.symbol in self.columns]
        old = [self.columns[securities[column].symbol] for column in new]
        for row in range(0, len(self), _ROWS_AT_ONCE):
            rows = slice(row, row + _ROWS_AT_ONCE)
            _raw(bars)[rows, new] = _raw(self.bars)[rows, old]
        for name, values in self.fields.items():
            fields[name][:, new] = values[:, old]
        return replace(self, securities=securities, bars=bars, fields=fields)

    def extended(self, later: "Panel") -> "Panel":
        """Return the panel with `later`'s rows appended, their marks and adjustment factors continuing from its own."""
        clock, bars = _concatenate_records(self.clock, later.clock), _concatenate_records(self.bars, later.bars)
        derive_fields(bars, clock, len(self) or len(clock))
        series = {name: _joined_series([self, later], name) for name in {**self.series, **later.series}}
        news = self.news and later.news and self.news + later.news
        names = {**self.fields, **later.fields}
        fields = {name: np.concatenate([self.field(name), later.field(name)]) for name in names}
        return Panel(self.market, self.interval, self.securities, clock, bars, series, news=news, fields=fields)

    def hindsight_from(self, row: int = 0) -> Hindsight | None:
        """Return the evidence that later years chose the symbols, if it affects results from this row, or None."""
        return self.hindsight if self.hindsight and self.clock["day"][row] < self.hindsight.until else None

    def label(self, row: int) -> str:
        """Return a row's label as text: a date for daily bars, or else the bar's opening time in UTC."""
        return label_text(int(self.clock["time"][row]), self.interval)

    def rows(self, first: date | None = None, last: date | None = None) -> range:
        """Return the rows from `first` to `last` inclusive, and raise InputError if they have no bars.

        A date selects whole sessions, and a datetime is compared with the bars' labels.
        """
        rows = rows_between(self.clock, first, last)
        closes = self.bars["close"][rows.start : rows.stop]
        if np.isnan(closes[:1]).all() and np.isnan(closes).all():  # the first row nearly always settles it
            raise empty_span_error(first, last, self.label(0), self.label(-1))
        return rows

    def adjusted(self, price: str = "mark") -> np.ndarray:
        """Return one price field as rows × symbols, adjusted for splits and dividends. Only its ratios are meaningful.

        `mark` is the last good close, so it has no gaps once a symbol has traded.
        """
        return self.bars[price] * self.bars["factor"]

    def fingerprint(self) -> str:
        """Return a short hash of the panel's data, which shows whether two results had the same inputs."""
        digest = sha256(repr((self.market, self.symbols)).encode() + self.clock["time"].tobytes())
        for values in (*(self.bars[name] for name in BAR_FIELDS), *self.series.values(), *self.fields.values()):
            digest.update(values.tobytes())
        if self.news:
            digest.update(repr(self.news.about(self.symbols)).encode())
        return digest.hexdigest()[:16]


def rows_between(clock: np.ndarray, first: date | None, last: date | None) -> range:
    """Return the rows of a clock from `first` to `last` inclusive, as `Panel.rows` does, even if there are none."""

    def find(when: date, side: Literal["left", "right"]) -> int:
        if isinstance(when, datetime):
            return int(clock["time"].searchsorted(when.timestamp(), side))
        return int(clock["day"].searchsorted(day_number(when), side))

    return range(find(first, "left") if first else 0, find(last, "right") if last else len(clock))


def empty_span_error(first: date | None, last: date | None, data_from: str, data_to: str) -> InputError:
    return InputError(
        f"There are no bars from {first or 'the start'} to {last or 'the end'}. The data runs from "
        f"{data_from} to {data_to}: choose --from and --to within that, in that order."
    )


def read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def join_panels(parts: list[Panel]) -> Panel:
    """Return a new panel with the rows of all `parts` as they are, in the columns of the last.

    The list is emptied on the way, so that the memory of a part is free once it has been copied.
    """
    last = parts[-1]
    clock = np.concatenate([part.clock for part in parts])
    bars = np.empty((len(clock), len(last.securities)), last.bars.dtype)
    series = {name: _joined_series(parts, name) for name in last.series}
    news = last.news and replace(last.news, rows=[row for part in parts if part.news for row in part.news.rows])
    fields = {name: np.empty(bars.shape) for name in last.fields}
    stop = len(clock)
    while parts:
        part = parts.pop().aligned(last.securities)
        rows = slice(stop - len(part), stop)
        _raw(bars)[rows] = _raw(part.bars)
        for name, values in fields.items():
            values[rows] = part.field(name)
        stop = rows.start
    return replace(last, clock=clock, bars=bars, series=series, news=news, fields=fields)


def _move(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a copy of these columns, and give back the memory of `values` on the way."""
    moved = np.empty((len(values), len(columns)), values.dtype)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        _raw(moved)[rows] = _raw(values)[rows].take(columns, axis=1)
        discard(values[rows])
    return moved


def _joined_series(parts: Sequence[Panel], name: str) -> np.ndarray:
    """Return a series through all the parts, with NaN in those that lack it."""
    return np.concatenate([part.series[name] if name in part.series else np.full(len(part), np.nan) for part in parts])


def copy_records(records: np.ndarray) -> np.ndarray:
    """Return a copy of a structured array. It is made as raw bytes, since numpy would copy one field at a time."""
    return _raw(records).copy().view(records.dtype)


def _raw(records: np.ndarray) -> np.ndarray:
    """Return a view of a structured array without its fields, since numpy would copy them one at a time."""
    return records.view(f"V{records.itemsize}")


def _concatenate_records(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Concatenate two structured arrays as raw bytes, since numpy would copy them one field at a time."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
