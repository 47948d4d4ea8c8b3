"""What a result is compared with: buy-and-hold, a symbol, a series of the dataset, or equal weights."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from ..broker.terms import Terms
from ..errors import InputError, UnknownSymbolError
from ..history import History
from ..loading import make_benchmark
from ..market.bars import day_numbers
from ..market.calendar import calendar_of
from ..market.indices import (
    EQUAL,
    describe_unknown_benchmark,
    find_series,
    includes_dividends,
    is_equal,
    is_rate,
    total_return_series,
)
from ..market.panel import Panel
from ..market.times import DAY, day_date, utc_datetime
from ..market.venues import VENUES, currency_of
from ..metrics.equal_weights import EqualWeights
from ..metrics.excess import Excess
from ..metrics.excess_attribution import cost_shares
from ..metrics.performance import Performance
from ..metrics.returns import drawdowns
from ..replay import replay

_MAX_SESSIONS_CUT = 5  # at either end of a span; an index that lacks more is refused
_MIN_COVERAGE = 0.5  # of the sessions. A stock index has values on two thirds of crypto's.
_RATE_DAYS = 360  # in a year, as in the money market


@dataclass(frozen=True)
class BenchmarkResult:
    """What an account's opening cash would have become in a benchmark."""

    name: str
    kind: str  # "hold", "series" or "equal"
    panel: Panel  # the account's span
    curve: np.ndarray  # the value at each bar's close, or NaN where the benchmark has none
    performance: Performance
    includes_dividends: bool | None = True  # None if that is unknown
    with_dividends: "BenchmarkResult | None" = None  # the total-return version of a price index
    cost_shares: np.ndarray | float = 0.0  # what it paid on each bar, over its equity before

    @property
    def equity(self) -> pd.Series:
        times = pd.Index(self.panel.clock["time"].astype("datetime64[s]"), name="time")
        return pd.Series(self.curve, times, name="equity").dropna()

    def excess(self, curve: np.ndarray) -> Excess:
        """Return the comparison with an account that had this equity at each bar's close."""
        rows = session_ends(self.panel)
        columns = self.panel.clock["day"][rows].tolist(), curve[rows].tolist(), self.curve[rows].tolist()
        return Excess.of(zip(*columns, strict=True), VENUES[self.panel.market].days_a_year)


class Benchmark(Protocol):
    """A benchmark that has been chosen, and can be measured over any span."""

    @property
    def choice(self) -> str | None:
        """The name by which `--benchmark` chooses it, as the data spells it, or None for the default."""
        ...

    def measure(self, panel: Panel, rows: range, terms: Terms) -> BenchmarkResult:
        """Return its result beside an account that opens at the first of these rows of the panel."""
        ...


@dataclass(frozen=True)
class BuyAndHold:
    """The account's own symbols in equal parts, or the one symbol of another panel, bought at the account's costs."""

    symbol_panel: Panel | None = None

    @property
    def choice(self) -> str | None:
        return self.symbol_panel.symbols[0] if self.symbol_panel else None

    def measure(self, panel: Panel, rows: range, terms: Terms) -> BenchmarkResult:
        span, held_panel = panel[rows.start : rows.stop], self.symbol_panel or panel
        first, last = map(utc_datetime, span.clock["time"][[0, -1]])
        held = replay(make_benchmark(), held_panel, terms.for_benchmark(panel), first, last)
        scale = _opening_cash(panel, terms) / held.initial_cash
        by_bar = pd.DataFrame({"curve": held.curve * scale, "costs": cost_shares(held)}, held.panel.clock["time"])
        curve, costs = by_bar.reindex(span.clock["time"]).to_numpy().T
        name = f"hold {held_panel.symbols[0]}" if len(held_panel.symbols) == 1 else "buy and hold"
        # Another symbol that shows no action may be a price index, or have adjusted prices.
        is_known = not self.symbol_panel or self.choice in panel.columns or np.ptp(held_panel.bars["factor"]) > 0
        performance = held.performance.scaled(scale)
        return BenchmarkResult(
            name, "hold", span, curve, performance, True if is_known else None, cost_shares=np.nan_to_num(costs)
        )


class EqualWeightIndex:
    """The universe's seasoned members in equal parts, rebalanced daily for free."""

    choice = EQUAL

    def measure(self, panel: Panel, rows: range, terms: Terms) -> BenchmarkResult:
        levels = EqualWeights(panel[: rows.start], terms).advance(panel, rows)
        if len(rows) > 1 and not _has_members(panel, rows, terms, levels):
            raise InputError(
                f"The benchmark {EQUAL!r} has no members: no symbol that trades on these dates has been listed for a "
                "year and is not ST. Choose later dates, or another benchmark."
            )
        return index_result("equal weights", EQUAL, panel[rows.start : rows.stop], levels, terms)


@dataclass(frozen=True)
class SeriesIndex:
    """A series of the dataset. Each value counts at the close of its own date, whenever it was released."""

    choice: str
    table: pd.DataFrame  # the dataset's series

    def measure(self, panel: Panel, rows: range, terms: Terms) -> BenchmarkResult:
        span, names = panel[rows.start : rows.stop], set(self.table["series"])
        result = index_result(self.choice, "series", span, self._levels(span), terms)
        result = replace(result, includes_dividends=includes_dividends(self.choice, names))
        try:
            other = total_return_series(self.choice, names)
            return replace(result, with_dividends=other and replace(self, choice=other).measure(panel, rows, terms))
        except InputError:  # the other series does not cover the span
            return result

    def _levels(self, span: Panel) -> np.ndarray:
        """Return the series' value at each bar that ends a session, and NaN elsewhere. Refuse one that is no index."""
        releases = self.table.loc[self.table["series"] == self.choice].dropna(subset=["date", "value"])
        releases = releases.sort_values(["date", "known_at"], kind="stable").drop_duplicates("date", keep="last")
        by_day = pd.Series(releases["value"].to_numpy(float), day_numbers(releases["date"]))
        rows = _closing_rows(span)
        days = span.clock["day"][rows]
        values = by_day.reindex(days).to_numpy()
        self._require_index(by_day, days, values)
        levels = np.full(len(span), np.nan)
        levels[rows] = values
        return levels

    def _require_index(self, by_day: pd.Series, days: np.ndarray, values: np.ndarray) -> None:
        subject, other = f"The benchmark {self.choice}", "Choose a series of an index's daily levels."
        if len(wrong := np.flatnonzero((values <= 0) | np.isinf(values))):
            value, day = values[wrong[0]], day_date(days.item(wrong[0]))
            raise InputError(f"{subject} is {value:g} on {day}, so it is no index. {other}")
        if is_rate(self.choice):
            raise InputError(f"{subject} is a rate, whose changes are no returns. {other}")
        if len(days) < 2:
            raise InputError(f"{subject} is daily, so the replay must reach two sessions' closes. Give more dates.")
        known = np.flatnonzero(values > 0)
        if len(known) < 2:
            dates = [day_date(day) for day in by_day.index]
            has = f"runs from {dates[0]} to {dates[-1]}" if dates else "is empty"
            raise InputError(
                f"{subject} {has}, and has values for {len(known)} of the sessions from {day_date(days[0])} to "
                f"{day_date(days[-1])}. Choose other dates, or another benchmark."
            )
        first, last = map(day_date, days[known[[0, -1]]].tolist())
        if len(known) < _MIN_COVERAGE * (sessions := known[-1] + 1 - known[0]):
            raise InputError(f"{subject} has values for only {len(known):,} of {sessions:,} sessions. {other}")
        if max(known[0], len(days) - 1 - known[-1]) > _MAX_SESSIONS_CUT:
            raise InputError(
                f"{subject} has values only from {first} to {last}, and the replay runs from {day_date(days[0])} to "
                f"{day_date(days[-1])}. Give --from {first} --to {last}, or another benchmark."
            )


def choose_benchmark(history: History, name: str | None) -> Benchmark:
    """Return the benchmark of this name in any letter case: a symbol of the dataset, or else a series, or `equal`."""
    if not name:
        return BuyAndHold()
    try:
        return BuyAndHold(history.only(name).panel())
    except UnknownSymbolError as error:
        symbols = error.available
    table = history.series_table()
    series = list(table["series"].unique())
    if found := find_series(name, series):
        return SeriesIndex(found, table)
    if is_equal(name):
        return EqualWeightIndex()
    raise InputError(f"--benchmark: {describe_unknown_benchmark(name, symbols, series)}")


def session_ends(panel: Panel) -> np.ndarray:
    """Return the rows between which daily returns run: the first, where an account opens, and each session's last."""
    return np.union1d([0, len(panel) - 1], np.flatnonzero(np.diff(panel.clock["day"])))


def _closing_rows(panel: Panel) -> np.ndarray:
    """Return the last row of each session, less that of a final session which the panel leaves unfinished."""
    rows = np.append(np.flatnonzero(np.diff(panel.clock["day"])), len(panel) - 1)
    if panel.interval == DAY:
        return rows
    calendar, last = calendar_of(panel.market), panel.clock[-1:]
    is_finished = calendar.closes(last["time"], panel.interval) >= calendar.closes(last["day"].astype("i8") * DAY, DAY)
    return rows if is_finished.item() else rows[:-1]


def _has_members(panel: Panel, rows: range, terms: Terms, levels: np.ndarray) -> bool:
    if np.ptp(levels):
        return True
    portfolio = EqualWeights(panel[: rows.stop - 1], terms)
    portfolio.advance(panel, rows[-1:])
    return portfolio.is_invested


def _opening_cash(panel: Panel, terms: Terms) -> float:
    return terms.opening_cash(currency_of(panel.market, panel.symbols))


def index_result(name: str, kind: str, span: Panel, levels: np.ndarray, terms: Terms) -> BenchmarkResult:
    """Return the result of holding an index, which has these levels at the span's closes, without any cost."""
    cash, known = _opening_cash(span, terms), levels[levels >= 0]
    curve = levels / known[0] * cash
    rows = session_ends(span)
    sessions = np.flatnonzero(curve[rows] >= 0)
    closes, days = curve[rows[sessions]], span.clock["day"][rows[sessions]]
    returns = np.divide(np.diff(closes), closes[:-1], out=np.zeros(len(closes) - 1), where=closes[:-1] > 0)
    rate_days, rates = zip(*sorted(terms.risk_free_rates(currency_of(span.market, span.symbols)).items()), strict=True)
    nightly_rates = np.array(rates)[day_numbers(rate_days).searchsorted(days[1:], "right") - 1]
    totals = {
        "equity": closes[-1],
        "peak": np.nanmax(curve),
        "max_drawdown": drawdowns(known).max(),
        "days": max(sessions[-1] - sessions[0] - 1, 0),  # the last session is counted apart
        "return_sum": returns.sum(),
        "return_squares": returns @ returns,
        "short_rate_drag": nightly_rates @ np.diff(days) / _RATE_DAYS,
    }
    return BenchmarkResult(name, kind, span, curve, Performance.of(defaultdict(float, totals), cash, span.market))
