"""Builds a panel from a dataset's long tables, setting defective rows aside and checking the rest for consistency."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, SymbolError
from ..files.columns import match_field
from ..files.dataset import Dataset, read_dataset
from .actions import infer_adjustments, place_actions
from .calendar import calendar_of
from .checks.actions import check_actions, refuse_impossible_dividends
from .checks.hindsight import Hindsight, find_backdated_members, find_survivorship, find_undated_members
from .checks.listings import check_listings, describe_coverage, membership_days
from .checks.sessions import check_sessions
from .checks.volumes import check_volumes
from .grid import describe_faults, make_grid, place_bars, refuse_endless_span
from .liquidity import estimate_liquidity
from .news import place_news
from .panel import Panel, Security
from .point_in_time import as_known, place_fields
from .times import day_number
from .venues import VENUES, Market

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
    any_of: Sequence[str] = (),
) -> Panel:
    """Return the panel of a dataset, of one price file or of a folder of them, with any sign of hindsight noted.

    Beside its `fields`, it has the first of the fields `any_of` that the data has.
    """
    if symbols and universe:
        raise InputError(f"Both symbols and the universe {universe!r} were given. Give only one of them.")
    dataset = read_dataset(
        Path(path), market, symbols, universe, news=news, fields=[*dict.fromkeys([*fields, *any_of])]
    )
    found = [name for name in any_of if match_field(name, dataset.extra_headings)][:1]
    panel = build_panel(dataset, market, series, news=news, fields=[*dict.fromkeys([*fields, *found])])
    return replace(panel, hindsight=find_hindsight(panel, dataset.members))


def find_hindsight(panel: Panel, members: pd.DataFrame | None) -> Hindsight | None:
    """Return the longest-lasting evidence that a panel's symbols were chosen with later knowledge, or None."""
    days, closes = panel.clock["day"], panel.bars["close"]
    signs = []
    if members is not None:
        first_days = dict(zip(panel.symbols, days[(closes > 0).argmax(axis=0)].tolist(), strict=True))
        signs += [find_undated_members(members, days), find_backdated_members(members, first_days, days.item(0))]
    signs.append(find_survivorship(closes, days, any(security.delisted is not None for security in panel.securities)))
    return max(filter(None, signs), key=lambda sign: sign.until, default=None)


def build_panel(
    dataset: Dataset,
    market: Market,
    series: Sequence[str] = (),
    interval: int | None = None,
    news: bool = False,
    fields: Sequence[str] = (),
) -> Panel:
    """Return the panel of a dataset, with the named series and fields. Without `interval`, the bars' times give it."""
    refuse_endless_span(dataset)
    dataset, listing_notes = check_listings(dataset, market)
    grid = make_grid(dataset, market, interval)
    clock, symbols, interval = grid.clock, grid.symbols, grid.interval
    table, volume_notes = check_volumes(grid.table, VENUES[market])
    grid = grid._replace(table=table)

    bars, faults = place_bars(grid, VENUES[market])
    listed = place_actions(bars, grid, dataset.actions)
    steps = infer_adjustments(bars, grid)
    action_notes = check_actions(bars, grid, VENUES[market], listed, steps)
    session_notes = check_sessions(bars, grid, market, dataset.securities)
    securities = _with_ticker_changes(_read_securities(dataset.securities, symbols), bars, clock["day"])
    misprints = estimate_liquidity(bars, clock, market, interval, securities)  # this also sets marks and factors
    if dataset.actions is not None:
        refuse_impossible_dividends(bars, grid)
    _mark_members(bars, clock["day"], securities, dataset.members)

    defects = (*dataset.skipped, *grid.strays, *describe_faults(grid, faults, misprints))
    coverage_notes = describe_coverage(dataset.members, symbols, clock["day"])
    notes = (*coverage_notes, *listing_notes, *action_notes, *session_notes, *volume_notes)
    panel = Panel(
        market, interval, securities, clock, bars, defects=defects, guesses=dataset.guesses, inconsistencies=notes
    )
    if not (series or news or fields):
        return panel
    closes = calendar_of(market).closes(clock["time"], interval)
    return replace(
        panel,
        series={name: as_known(dataset.series, name, closes) for name in series},
        fields=place_fields(fields, dataset, grid, closes, bars["mark"] > 0) if fields else {},
        news=place_news(dataset.news, symbols, closes, interval, dataset.skipped_news) if news else None,
    )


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


def _with_ticker_changes(securities: tuple[Security, ...], bars: np.ndarray, days: np.ndarray) -> tuple[Security, ...]:
    """Return the securities, with `delisted` set where it is missing and `merged_into` trades only after they end."""
    columns = {security.symbol: column for column, security in enumerate(securities)}

    def dated(security: Security) -> Security:
        if security.delisted is not None or security.merged_into not in columns:
            return security
        symbols = security.symbol, security.merged_into
        old, new = (np.flatnonzero(bars["close"][:, columns[name]] > 0) for name in symbols)
        return replace(security, delisted=days.item(new[0])) if len(old) and len(new) and old[-1] < new[0] else security

    return tuple(map(dated, securities))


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
