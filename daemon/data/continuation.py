"""Building a panel a few rows at a time, with the bits that it would have if it were built whole.

A row is settled once it is old enough that it is not built again. Later rows need three things of the settled ones:
the last row, the liquidity estimator's sums, and the few bars with which the data checks compare a split or a dividend.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import clock_of, seconds_of
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of, in_calendar
from paperdesk.market.checks.listings import ticker_successors
from paperdesk.market.liquidity import LiquidityEstimator, estimation_start
from paperdesk.market.panel import Panel, Security, join_panels
from paperdesk.market.point_in_time import benchmark_as_known
from paperdesk.market.times import DAY
from paperdesk.market.venues import Market

from .refusals import Refusal, build_without_refused

_CHECKED_SPAN = 40 * DAY  # in which the data checks look for the true date of a split
_DATED_TABLES = {"actions": "date", "series": "known_at", "fields": "known_at", "news": "time"}


@dataclass(frozen=True)
class Continuation:
    """What the rows after a settled one need of the past."""

    row: Panel  # the last settled row
    estimator: LiquidityEstimator  # as it was after that row
    past: Dataset  # the side tables, and the settled bars that the data checks may still read
    refused: Mapping[str, Refusal]  # the symbols whose refused bar is a settled one
    refused_at: int  # the last settled row when the first of those was refused

    @property
    def label(self) -> int:
        return self.row.clock["time"].item(0)

    @cached_property
    def last_trades(self) -> dict[str, tuple[int, float]]:
        """The time and the close of each symbol's last settled trade."""
        return _last_trades(self.past.bars, self.label)

    def agrees_with(self, dataset: Dataset, start: int) -> bool:
        """Return whether a dataset that was read from `start` on still has the past that was settled.

        That is judged by the securities, the actions and each symbol's last trade, which any rescaling changes.
        """
        if not _are_equal(dataset.securities, self.past.securities):
            return False
        offered, settled = (_actions_up_to(each.actions, self.label) for each in (dataset, self.past))
        if offered - settled or (self.refused and settled - offered):
            return False
        trades = _last_trades(dataset.bars, self.label)
        return trades == {name: last for name, last in self.last_trades.items() if name in trades or last[0] >= start}


class Rows(NamedTuple):
    """The rows that follow a continuation, with the newest continuation and the symbols that are suspended."""

    panel: Panel
    continuation: Continuation | None
    refused: Mapping[str, Refusal]


def build_rows(dataset: Dataset, want: Want, before: Continuation | None, open_rows: int, closed_by: float) -> Rows:
    """Return a dataset's rows after `before`, or all of them without it.

    Those with a label up to `closed_by` are settled, but for the last `open_rows`, once twice as many wait.
    """
    whole = dataset if before is None else _with_past(dataset, before, want)
    estimate = _Estimate(before, open_rows, closed_by)

    def build(dataset: Dataset) -> Panel:
        return build_panel(
            dataset, want.market, want.series, want.interval, want.news, want.fields, estimate, want.optional_fields
        )

    panel, refused = build_without_refused(whole, want, build, before.refused if before else {})
    if want.benchmark_series:
        closes = calendar_of(want.market).closes(panel.clock["time"], panel.interval)
        panel = replace(
            panel, series={**panel.series, **benchmark_as_known(whole.series, want.benchmark_series, closes)}
        )
    rows = replace(panel[estimate.first :], inconsistencies=panel.inconsistencies)
    if estimate.settled is None:
        return Rows(rows, before, refused)

    stop, estimator = estimate.settled
    label = panel.clock["time"].item(stop - 1)
    row = join_panels([replace(panel[stop - 1 : stop], series={}, news=None, fields={})])
    bars = _up_to(dataset.bars, label)
    if before:
        bars = join_bars(before.past.bars, _between(bars, before.label, label))
    past = replace(whole, bars=_checked_later(bars, whole, row), times=None)
    if past.bars.empty:
        return Rows(rows, before, refused)
    lasting = {symbol: refusal for symbol, refusal in refused.items() if refusal.since <= label}
    refused_at = before.refused_at if before and before.refused else label
    return Rows(rows, Continuation(row, estimator, past, lasting, refused_at), refused)


def labels_of(dataset: Dataset) -> np.ndarray:
    """Return the distinct times of a dataset's bars, sorted."""
    times = np.sort(pd.unique(seconds_of(dataset.bars["time"]))) if dataset.times is None else seconds_of(dataset.times)
    return times[in_calendar(times)]


def bars_up_to(dataset: Dataset, label: float) -> Dataset:
    times = dataset.times if dataset.times is None else dataset.times[seconds_of(dataset.times) <= label]
    return replace(dataset, bars=_up_to(dataset.bars, label), times=times)


class _Estimate:
    """Stands in for `estimate_liquidity` in a build: it goes on from a continuation, and notes what may be settled."""

    def __init__(self, before: Continuation | None, open_rows: int, closed_by: float) -> None:
        self._before, self._open_rows, self._closed_by = before, open_rows, closed_by
        self.first = 0  # the first row after the continuation
        self.settled: tuple[int, LiquidityEstimator] | None = None  # the row after the settled ones, and the sums

    def __call__(
        self, bars: np.ndarray, clock: np.ndarray, market: Market, interval: int, securities: Sequence[Security]
    ) -> list[tuple[int, int]]:
        before, self.settled = self._before, None
        if before is None:
            estimator = LiquidityEstimator(market, interval, securities)
        else:
            estimator = before.estimator.copy_for(securities)
            self.first = int(clock["time"].searchsorted(before.label, "right"))
            row = before.row.aligned(tuple(securities))
            clock[self.first - 1], bars[self.first - 1] = row.clock[0], row.bars[0]
        stop = int((clock["time"] <= self._closed_by).sum()) - self._open_rows
        if stop - self.first < self._open_rows:
            return estimator.run(bars, clock, self.first)
        misprints = estimator.run(bars[:stop], clock[:stop], self.first)
        self.settled = stop, estimator.copy_for(securities)
        return misprints + estimator.run(bars, clock, stop)


def _with_past(dataset: Dataset, before: Continuation, want: Want) -> Dataset:
    """Return the dataset with the settled bars that its later ones are checked against, in place of its own."""
    past, label = before.past, before.label
    later = _between(dataset.bars, label, np.inf)
    times = seconds_of(past.bars["time"])
    # An old bar takes a whole row of the panel, so it comes along only if its symbol trades again.
    needed = [*later["symbol"].unique(), *_linked_tickers(dataset, before.row)]
    earlier = past.bars.loc[(times >= times.max() - _CHECKED_SPAN) | past.bars["symbol"].isin(needed).to_numpy()]
    labels = labels_of(dataset)
    labels = np.union1d(pd.unique(seconds_of(earlier["time"])), [label, *labels[labels > label].tolist()])
    since = estimation_start(label, want.interval)
    tables = {} if dataset.extent else _with_earlier_rows(dataset, past, since)
    return replace(dataset, bars=join_bars(earlier, later), times=labels.astype("M8[s]"), **tables)


def _with_earlier_rows(dataset: Dataset, past: Dataset, since: int) -> dict[str, pd.DataFrame]:
    """Return each side table that the feed has cut to its span, with the rows that it had before from `since` on."""
    start = seconds_of(dataset.bars["time"]).min(initial=2**62)
    tables = {}
    for name, column in _DATED_TABLES.items():
        new, old = getattr(dataset, name), getattr(past, name)
        if old is not None and (new is None or not (seconds_of(new[column]) < start).any()):
            times = seconds_of(old[column])
            earlier = old.loc[(times >= since) & (times < start)]
            tables[name] = earlier if new is None else pd.concat([earlier, new], ignore_index=True)
    return tables


def _checked_later(bars: pd.DataFrame, dataset: Dataset, row: Panel) -> pd.DataFrame:
    """Return those of the settled bars that the checks of later ones may read.

    They are the last weeks' bars at the ends of each day, and each symbol's last good bar however old it is.
    """
    times = seconds_of(bars["time"])
    label = row.clock["time"].item(0)
    labels = np.sort(pd.unique(times[(times >= label - _CHECKED_SPAN) & in_calendar(times)]))
    days = clock_of(labels, row.market, row.interval)["day"]
    calendar = calendar_of(row.market)
    is_end = (np.diff(days, prepend=-1) != 0) | (np.diff(days, append=-1) != 0)
    is_end |= calendar.closes(labels, row.interval) == calendar.closes(days.astype(int) * DAY, DAY)
    is_kept = np.isin(times, labels[is_end])

    codes = bars["symbol"].astype("category").cat.codes.to_numpy()
    is_good, is_trade = _good_and_traded(bars)
    adjusted = [is_trade & (bars[name].to_numpy(float) > 0) for name in ("adj_factor", "adj_close") if name in bars]
    for is_candidate in (is_good, is_trade, *adjusted):
        is_kept[_newest_rows(codes, times, is_candidate)] = True

    if linked := _linked_tickers(dataset, row):
        is_linked = is_good & bars["symbol"].isin(linked).to_numpy()
        listings = sorted(time for holders in ticker_successors(row.symbols).values() for time, _ in holders)
        eras = np.searchsorted(listings, times, "right")
        for era in np.unique(eras[is_linked]):
            for order in (times, -times):
                is_kept[_newest_rows(codes, order, is_linked & (eras == era))] = True
    return bars.loc[is_kept]


def _linked_tickers(dataset: Dataset, row: Panel) -> list[str]:
    """Return the tickers that were reused or changed, whose first and last bars date that if no extent does."""
    if dataset.extent:
        return []
    table = pd.DataFrame() if dataset.securities is None else dataset.securities
    table = table.reindex(columns=["symbol", "merged_into", "delisted"])
    changed = table.loc[table["merged_into"].notna() & table["delisted"].isna()]
    return [*ticker_successors(row.symbols), *changed["symbol"], *changed["merged_into"]]


def _good_and_traded(bars: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the bars with a good close, and of those among them whose volume is not zero."""
    open_, high, low, close = (bars[name].to_numpy(float) for name in ("open", "high", "low", "close"))
    is_good = (open_ > 0) & (low > 0) & (low <= close) & (close <= high)
    return is_good, (is_good & (bars["volume"].to_numpy(float) != 0) if "volume" in bars else is_good)


def _newest_rows(codes: np.ndarray, times: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Return the rows of each symbol's newest candidate, which are several if that bar is repeated."""
    rows = np.flatnonzero(is_candidate)
    newest = np.full(codes.max(initial=0) + 1, np.iinfo(np.int64).min)
    np.maximum.at(newest, codes[rows], times[rows])
    return rows[times[rows] == newest[codes[rows]]]


def _last_trades(bars: pd.DataFrame, label: int) -> dict[str, tuple[int, float]]:
    """Return the time and the close of each symbol's last trade up to `label`."""
    times, symbols = seconds_of(bars["time"]), bars["symbol"].astype("category").cat
    codes = symbols.codes.to_numpy()
    is_good, is_trade = _good_and_traded(bars)
    rows = _newest_rows(codes, times, (is_trade if is_trade.any() else is_good) & (times <= label))
    trades = zip(times[rows].tolist(), bars["close"].to_numpy(float)[rows].tolist(), strict=True)
    return dict(zip(symbols.categories[codes[rows]].tolist(), trades, strict=True))


def _actions_up_to(actions: pd.DataFrame | None, label: int) -> set[int]:
    if actions is None:
        return set()
    rows = actions.loc[seconds_of(actions["date"]) <= label].reindex(columns=["symbol", "date", "split", "dividend"])
    return set(hash_pandas_object(rows, index=False).tolist())  # pyright: ignore[reportCallIssue]


def _are_equal(one: pd.DataFrame | None, other: pd.DataFrame | None) -> bool:
    return one is other or (one is not None and other is not None and one.equals(other))


def _up_to(bars: pd.DataFrame, label: float) -> pd.DataFrame:
    is_inside = seconds_of(bars["time"]) <= label
    return bars if is_inside.all() else bars.loc[is_inside]


def _between(bars: pd.DataFrame, after: int, last: float) -> pd.DataFrame:
    times = seconds_of(bars["time"])
    return bars.loc[(times > after) & (times <= last)]


def join_bars(earlier: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """Return two tables of bars as one, with the symbols of both."""
    old, new = (bars["symbol"].astype("category").cat for bars in (earlier, later))
    symbols = new.categories if old.categories.isin(new.categories).all() else new.categories.union(old.categories)
    parts = [earlier.assign(symbol=old.set_categories(symbols)), later.assign(symbol=new.set_categories(symbols))]
    return pd.concat(parts, ignore_index=True)
