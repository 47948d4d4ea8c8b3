"""Builds a panel from a dataset's long tables, setting defective rows aside and checking the rest for consistency."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..files.dataset import Dataset, read_dataset
from .actions import infer_adjustments, place_actions
from .calendar import calendar_of
from .checks.actions import check_actions, refuse_impossible_dividends
from .checks.hindsight import Hindsight, find_backdated_members, find_survivorship, find_undated_members
from .checks.listings import check_listings, describe_coverage
from .checks.sessions import check_sessions
from .checks.volumes import check_volumes
from .fields import place_fields
from .grid import describe_faults, make_grid, place_bars, refuse_endless_span
from .liquidity import estimate_liquidity
from .news import place_news
from .panel import Panel
from .securities import mark_members, read_securities, with_ticker_changes
from .series import as_known
from .venues import VENUES, Market


def load_panel(
    path: Path | str,
    market: Market,
    symbols: Sequence[str] | None = None,
    universe: str | None = None,
    series: Sequence[str] = (),
    news: bool = False,
    fields: Sequence[str] = (),
) -> Panel:
    """Return the panel of a dataset, of one price file or of a folder of them, with any sign of hindsight noted."""
    if symbols and universe:
        raise InputError(f"Both symbols and the universe {universe!r} were given. Give only one of them.")
    dataset = read_dataset(Path(path), market, symbols, universe, news=news, fields=fields)
    panel = build_panel(dataset, market, series, news=news, fields=fields)
    return replace(panel, hindsight=find_hindsight(panel, dataset.members))


def find_hindsight(panel: Panel, members: pd.DataFrame | None) -> Hindsight | None:
    """Return the sign of hindsight in the choice of a panel's symbols that concerns the most days, if it has any."""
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
    securities = with_ticker_changes(read_securities(dataset.securities, symbols), bars, clock["day"])
    misprints = estimate_liquidity(bars, clock, market, interval, securities)  # this also sets marks and factors
    if dataset.actions is not None:
        refuse_impossible_dividends(bars, grid)
    mark_members(bars, clock["day"], securities, dataset.members)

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
