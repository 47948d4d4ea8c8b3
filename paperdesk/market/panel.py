"""Bars laid out as time × symbol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from hashlib import sha256
from typing import Literal

import numpy as np

from ..errors import InputError, suggest
from .bars import BAR_FIELDS, blank_bars, derive_fields
from .checks.hindsight import Hindsight
from .news import News
from .symbols import canonical_symbol
from .times import day_number, label_text
from .venues import Market


@dataclass(frozen=True)
class Security:
    """What is known of a symbol apart from its bars. Dates are day numbers."""

    symbol: str
    industry: str | None = None
    listed: int | None = None
    delisted: int | None = None
    merged_into: str | None = None
    merge_ratio: float | None = None
    step: float | None = None
    min_notional: float | None = None
    tick: float | None = None
    taker_fee: float | None = None
    borrow_fee: float | None = None  # a year
    half_spread_bps: float | None = None  # in place of the estimate
    delisting_return: float | None = None  # from its last close to what holders got
    rules: str | None = None  # the name of its board, if its code does not show it

    def before_delisting(self) -> "Security":
        """Return it without the facts that are known only once it has gone."""
        return replace(self, delisted=None, merged_into=None, merge_ratio=None, delisting_return=None)


@dataclass(frozen=True)
class Panel:
    market: Market
    interval: int
    securities: tuple[Security, ...]
    clock: np.ndarray  # a CLOCK record for each row
    bars: np.ndarray  # a BAR record for each row and symbol
    series: Mapping[str, np.ndarray] = field(default_factory=dict)  # as known at each row's close
    defects: tuple[str, ...] = ()  # the rows that were set aside, each named with its fault
    news: News | None = None  # only for an agent that reads it
    warm_up: int = 0  # the first rows, on which the agent will not decide and needs no features
    guesses: tuple[str, ...] = ()  # what its price files did not say of themselves
    hindsight: Hindsight | None = None  # in the choice of its symbols
    inconsistencies: tuple[str, ...] = ()  # where its data contradicts itself, each with what was done about it
    # The user's own, each rows × symbols and as known at each row's close.
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.clock)

    def __getitem__(self, rows: slice) -> "Panel":
        series = {name: values[rows] for name, values in self.series.items()}
        news = self.news and self.news[rows]
        clock, bars = self.clock[rows], self.bars[rows]
        fields = {name: values[rows] for name, values in self.fields.items()}
        return Panel(
            self.market,
            self.interval,
            self.securities,
            clock,
            bars,
            series,
            (),
            news,
            hindsight=self.hindsight,
            fields=fields,
        )

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(security.symbol for security in self.securities)

    @cached_property
    def columns(self) -> dict[str, int]:
        return {symbol: column for column, symbol in enumerate(self.symbols)}

    def column(self, symbol: str) -> int:
        column = self.columns.get(symbol)
        if column is None:
            column = self.columns.get(canonical_symbol(symbol, self.market))
        if column is None:
            raise InputError(f"{symbol!r} is not among the symbols. {suggest(symbol, self.symbols)}")
        return column

    def only(self, symbols: Sequence[str]) -> "Panel":
        columns = [self.column(symbol) for symbol in symbols]
        securities = tuple(self.securities[column] for column in columns)
        fields = {name: values.take(columns, axis=1) for name, values in self.fields.items()}
        return replace(self, securities=securities, bars=self.bars.take(columns, axis=1), fields=fields)

    def read_only(self) -> "Panel":
        """Return it with arrays that cannot be changed, for an agent or the broker to share."""
        series = {name: read_only(values) for name, values in self.series.items()}
        fields = {name: read_only(values) for name, values in self.fields.items()}
        return replace(self, clock=read_only(self.clock), bars=read_only(self.bars), series=series, fields=fields)

    def listed(self) -> "Panel":
        """Without the symbols that have not traded by its end."""
        traded = np.flatnonzero(self.bars["mark"][-1] > 0)
        return self.only([self.symbols[column] for column in traded]) if 0 < len(traded) < len(self.symbols) else self

    def aligned(self, securities: tuple[Security, ...]) -> "Panel":
        """With exactly these symbols. One that this panel lacks has no bars."""
        if securities == self.securities:
            return self
        bars = blank_bars(len(self), len(securities))
        bars["member"] = False
        fields = {name: np.full(bars.shape, np.nan) for name in self.fields}
        for column, security in enumerate(securities):
            if security.symbol in self.columns:
                bars[:, column] = self.bars[:, self.columns[security.symbol]]
                for name, values in self.fields.items():
                    fields[name][:, column] = values[:, self.columns[security.symbol]]
        return replace(self, securities=securities, bars=bars, fields=fields)

    def extended(self, later: "Panel") -> "Panel":
        """With the rows of `later` after its own, their marks and factors following on from them."""
        clock, bars = _joined(self.clock, later.clock), _joined(self.bars, later.bars)
        derive_fields(bars, clock, len(self) or len(clock))
        series = {name: np.concatenate([values, later.series[name]]) for name, values in self.series.items()}
        news = self.news and later.news and self.news + later.news
        fields = {name: np.concatenate([values, later.fields[name]]) for name, values in self.fields.items()}
        return Panel(self.market, self.interval, self.securities, clock, bars, series, (), news, fields=fields)

    def hindsight_from(self, row: int = 0) -> Hindsight | None:
        """Return the hindsight that concerns a result which begins at this row, if any does."""
        return self.hindsight if self.hindsight and self.clock["day"][row] < self.hindsight.until else None

    def label(self, row: int) -> str:
        return label_text(int(self.clock["time"][row]), self.interval)

    def rows(self, first: date | None = None, last: date | None = None) -> range:
        """The rows from `first` to `last` inclusive, which must not be none. A date is a session, a time a label."""

        def find(when: date, side: Literal["left", "right"]) -> int:
            if isinstance(when, datetime):
                return int(self.clock["time"].searchsorted(when.timestamp(), side))
            return int(self.clock["day"].searchsorted(day_number(when), side))

        start, stop = find(first, "left") if first else 0, find(last, "right") if last else len(self)
        closes = self.bars["close"][start:stop]
        if np.isnan(closes[:1]).all() and np.isnan(closes).all():  # the first row nearly always settles it
            raise InputError(
                f"There are no bars from {first or 'the start'} to {last or 'the end'}. The data runs from "
                f"{self.label(0)} to {self.label(-1)}: choose --from and --to within that, in that order."
            )
        return range(start, stop)

    def adjusted(self, price: str = "mark") -> np.ndarray:
        """Prices that are comparable over time. Only their ratios mean anything.

        `mark` is the last good close, so it has no gaps once a symbol has traded.
        """
        return self.bars[price] * self.bars["factor"]

    def fingerprint(self) -> str:
        digest = sha256(repr((self.market, self.symbols)).encode() + self.clock["time"].tobytes())
        for values in (*(self.bars[name] for name in BAR_FIELDS), *self.series.values(), *self.fields.values()):
            digest.update(values.tobytes())
        if self.news:
            digest.update(repr(self.news.about(self.symbols)).encode())
        return digest.hexdigest()[:16]


def read_only(values: np.ndarray) -> np.ndarray:
    """Return a view of an array that refuses writes."""
    view = values.view()
    view.flags.writeable = False
    return view


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As bytes, since numpy would copy records one field at a time."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
