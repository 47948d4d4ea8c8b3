"""Builds a panel from a dataset's long tables, setting defective rows aside and checking the rest for consistency."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, SymbolError
from ..fetching.resample import resampled_for_replay
from ..files.columns import match_field
from ..files.dataset import Dataset, read_dataset
from ..files.extent import Extent
from .actions import infer_adjustments, place_actions
from .bars import clock_of
from .calendar import calendar_of
from .checks.actions import check_actions, refuse_impossible_dividends
from .checks.hindsight import Hindsight, find_backdated_members, find_survivorship, find_undated_members
from .checks.listings import check_listings, describe_coverage, membership_days, trading_spans
from .checks.sessions import check_sessions
from .checks.volumes import check_volumes
from .grid import PLACED_COLUMNS, Grid, describe_faults, make_grid, place_bars, refuse_endless_span
from .liquidity import estimate_liquidity
from .news import place_news
from .panel import Panel, Security
from .point_in_time import as_known, place_fields
from .times import day_number, parse_interval
from .venues import VENUES, Market

_NO_BARS = pd.DataFrame()
# For each numeric column: its lowest value, its highest, and the advice for a value outside them.
_SECURITY_RANGES = {
    "tick": (0, np.inf, "Give the smallest change of its price, such as 0.01."),
    "taker_fee": (0, 0.05, "Give a share of the value traded, such as 0.0026 or 0.26%."),
    "borrow_fee": (0, 10, "Give a share of the position's value a year, such as 0.5 or 50%."),
    "half_spread_bps": (0, 5_000, "Give half of its spread in basis points, such as 2.5."),
    "delisting_return": (-1, 10, "Give the change from its last close to what holders got, such as -0.3 or -30%."),
}


def load_panel(
    path: Path | str,
    market: Market,
    symbols: Sequence[str] | None = None,
    universe: str | None = None,
    series: Sequence[str] = (),
    news: bool = False,
    fields: Sequence[str] = (),
    optional_fields: Sequence[str] = (),
    interval: str | None = None,
) -> Panel:
    """Return the panel of a dataset, of one price file or of a folder of them, with any sign of hindsight noted.

    Beside its `fields`, it has those of the `optional_fields` that the data has, as columns or as series.
    With an `interval` such as "1h", finer bars are merged into those.
    """
    seconds = parse_interval(interval) if interval else None
    if symbols and universe:
        raise InputError(f"Both symbols and the universe {universe!r} were given. Give only one of them.")
    all_fields = list(dict.fromkeys([*fields, *optional_fields]))
    # The dataset is handed over, and not kept, so that its bars are freed as the panel is built.
    datasets = [read_dataset(Path(path), market, symbols, universe, news=news, fields=all_fields)]
    members = datasets[0].members
    notes = []
    if seconds:
        datasets[0], notes = resampled_for_replay(datasets[0], market, seconds)
    panel = build_panel(datasets.pop(), market, series, seconds, news, fields, optional_fields=optional_fields)
    return replace(panel, hindsight=find_hindsight(panel, members), inconsistencies=(*notes, *panel.inconsistencies))


def find_hindsight(panel: Panel, members: pd.DataFrame | None, extent: Extent | None = None) -> Hindsight | None:
    """Return the longest-lasting evidence that a panel's symbols were chosen with later knowledge, or None.

    With the `extent` of its dataset, the panel of a span gets the answer of the whole source.
    """
    first, last = _trading_days(panel.bars, panel.clock, panel.symbols, extent, panel.market)
    days = panel.clock["day"]
    if extent is not None and len(extent.symbols):
        days = _days_of(np.array([extent.symbols["first"].min(), extent.times[-1]]), extent.interval, panel.market)
    signs = []
    if members is not None:
        first_days = dict(zip(panel.symbols, np.nan_to_num(first, nan=days[0]).astype(int).tolist(), strict=True))
        signs += [find_undated_members(members, days), find_backdated_members(members, first_days, days.item(0))]
    signs.append(find_survivorship(last, days, any(security.delisted is not None for security in panel.securities)))
    return max(filter(None, signs), key=lambda sign: sign.until, default=None)


def _trading_days(
    bars: np.ndarray, clock: np.ndarray, symbols: Sequence[str], extent: Extent | None, market: Market
) -> np.ndarray:
    """Return the days of each symbol's first and last close as two rows, with NaN if it has none."""
    if extent is None:
        is_priced = bars["close"] > 0
        days = clock["day"][np.array([is_priced.argmax(axis=0), -1 - is_priced[::-1].argmax(axis=0)])]
        return np.where(is_priced.any(axis=0), days, np.nan)
    spans = trading_spans(extent, symbols).copy()
    is_known = ~np.isnan(spans)
    spans[is_known] = _days_of(spans[is_known].astype(np.int64), extent.interval, market)
    return spans


def _days_of(labels: np.ndarray, interval: int, market: Market) -> np.ndarray:
    return clock_of(labels, market, interval)["day"]


def build_panel(
    dataset: Dataset,
    market: Market,
    series: Sequence[str] = (),
    interval: int | None = None,
    news: bool = False,
    fields: Sequence[str] = (),
    estimate: Callable[..., list[tuple[int, int]]] = estimate_liquidity,
    optional_fields: Sequence[str] = (),
) -> Panel:
    """Return the panel of a dataset, with the named series and fields. Without `interval`, the bars' times give it."""
    refuse_endless_span(dataset)
    dataset, listing_notes = check_listings(dataset, market)
    grid = make_grid(dataset, market, interval)
    clock, symbols, interval = grid.clock, grid.symbols, grid.interval
    # Each column is dropped once it has been read, which frees it unless the caller keeps the dataset.
    dataset = replace(dataset, bars=_NO_BARS)
    grid, volume_notes = _with_checked_volumes(grid, market)

    bars, faults = place_bars(grid, VENUES[market], dataset.extent is not None and dataset.extent.has_volume)
    grid = grid.without(PLACED_COLUMNS)
    listed = place_actions(bars, grid, dataset.actions)
    steps = infer_adjustments(bars, grid)
    action_notes = check_actions(bars, grid, VENUES[market], listed, steps)
    session_notes = check_sessions(bars, grid, market, dataset.securities, dataset.extent)
    securities = _read_securities(dataset.securities, symbols)
    securities = _with_ticker_changes(securities, bars, grid, dataset.extent, market)
    misprints = estimate(bars, clock, market, interval, securities)  # this also sets marks and factors
    if dataset.actions is not None:
        refuse_impossible_dividends(bars, grid)
    _mark_members(bars, clock["day"], securities, dataset.members)

    defects = (*dataset.skipped, *grid.strays, *describe_faults(grid, faults, misprints))
    coverage_notes = describe_coverage(dataset.members, symbols, clock["day"])
    notes = (*coverage_notes, *listing_notes, *action_notes, *session_notes, *volume_notes)
    panel = Panel(
        market, interval, securities, clock, bars, defects=defects, guesses=dataset.guesses, inconsistencies=notes
    )
    if not (series or news or fields or optional_fields):
        return panel
    closes = calendar_of(market).closes(clock["time"], interval)
    placed = place_fields(fields, optional_fields, dataset, grid, closes, bars["mark"], market)
    all_series = [] if dataset.series is None else list(dataset.series["series"].unique())
    optional_series = filter(None, (match_field(name, all_series) for name in optional_fields if name not in placed))
    return replace(
        panel,
        series={name: as_known(dataset.series, name, closes) for name in (*series, *optional_series)},
        fields=placed,
        offered=(*dataset.extra_headings, *all_series),
        news=place_news(dataset.news, symbols, closes, interval, dataset.skipped_news) if news else None,
    )


def _with_checked_volumes(grid: Grid, market: Market) -> tuple[Grid, list[str]]:
    """Return the grid with its volumes repaired and without the keys that only their check reads, and the warnings."""
    table, notes = check_volumes(grid.table, VENUES[market])
    return grid._replace(table=table).without(["symbol", "time"]), notes


def _read_securities(table: pd.DataFrame | None, symbols: pd.Index) -> tuple[Security, ...]:
    rows = [] if table is None else table.filter(list(Security.__annotations__)).to_dict("records")
    by_symbol = {}
    for row in rows:
        facts = by_symbol[row["symbol"]] = {
            name: day_number(value.date()) if isinstance(value, pd.Timestamp) else value
            for name, value in row.items()
            if pd.notna(value) and value not in ("", "-", "--", "N/A")
        }
        for name, (low, high, fix) in _SECURITY_RANGES.items():
            if name in facts and not low <= facts[name] <= high:
                raise SymbolError(f"securities, {facts['symbol']}: {name} is {facts[name]:g}. {fix}", [facts["symbol"]])
    return tuple(Security(**by_symbol.get(symbol, {"symbol": symbol})) for symbol in symbols)


def _with_ticker_changes(
    securities: tuple[Security, ...], bars: np.ndarray, grid: Grid, extent: Extent | None, market: Market
) -> tuple[Security, ...]:
    """Return the securities, with `delisted` set where it is missing and `merged_into` trades only after they end."""
    columns = {security.symbol: column for column, security in enumerate(securities)}

    def is_undated(security: Security) -> bool:
        return security.delisted is None and security.merged_into in columns

    if not any(map(is_undated, securities)):
        return securities
    first, last = _trading_days(bars, grid.clock, list(columns), extent, market)

    def dated(security: Security) -> Security:
        begins = first[columns[str(security.merged_into)]]
        return replace(security, delisted=int(begins)) if last[columns[security.symbol]] < begins else security

    return tuple(dated(security) if is_undated(security) else security for security in securities)


def _mark_members(
    bars: np.ndarray, days: np.ndarray, securities: Sequence[Security], members: pd.DataFrame | None
) -> None:
    """Clear the `member` flag of bars from before a symbol's first price, after its delisting or outside its index."""
    is_member, marks = bars["member"], bars["mark"]
    for column, security in enumerate(securities):
        if not marks[0, column] > 0:  # once a symbol has a mark it keeps one, so a search finds the first
            is_member[: bisect_left(marks[:, column], True, key=lambda mark: mark > 0), column] = False
        if security.delisted is not None:
            is_member[days.searchsorted(security.delisted) :, column] = False
    if members is not None:
        columns = pd.Index([security.symbol for security in securities]).get_indexer(members["symbol"].to_numpy())
        joined, left = map(days.searchsorted, membership_days(members))
        in_index = np.zeros(is_member.shape, bool)
        for column, start, stop in zip(columns, joined, left, strict=True):
            in_index[start:stop, column] |= column >= 0
        is_member &= in_index
