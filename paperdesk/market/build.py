"""Builds a panel from a dataset's long tables, setting defective rows aside and checking the rest for consistency."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..errors import InputError, SymbolError
from ..fetching.resample import resampled_for_replay
from ..files.dataset import Dataset, read_dataset
from ..files.extent import Extent
from ..files.price_file import BARS
from .actions import locate_actions
from .bars import clock_of
from .checks.actions import conclude_actions
from .checks.hindsight import Hindsight, find_backdated_members, find_survivorship, find_undated_members
from .checks.listings import check_listings, describe_coverage, membership_days, trading_spans
from .checks.notes import in_order
from .checks.sessions import SessionCheck
from .grid import Grid, make_grid, refuse_endless_span, sorted_by_group
from .groups import Estimate, GroupBuilder, days_of_closes, group_width
from .liquidity import estimate_liquidity
from .panel import Panel, Security
from .point_in_time import Extras, place_extras
from .span import WHOLE, Outline
from .times import day_number, parse_interval
from .venues import Market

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
    builder = PanelBuilder.read(Path(path), market, symbols, universe, news, [*fields, *optional_fields], interval)
    return builder.panel(WHOLE.rows(builder.outline), series, news, fields, optional_fields, finds_hindsight=True)


def build_panel(
    dataset: Dataset,
    market: Market,
    series: Sequence[str] = (),
    interval: int | None = None,
    news: bool = False,
    fields: Sequence[str] = (),
    estimate: Estimate | None = None,
    optional_fields: Sequence[str] = (),
) -> Panel:
    """Return the panel of a dataset, with the named series and fields. Without `interval`, the bars' times give it."""
    builder = PanelBuilder(dataset, market, interval)
    return builder.panel(WHOLE.rows(builder.outline), series, news, fields, optional_fields, estimate=estimate)


class PanelBuilder:
    """Builds one panel from a dataset. With `owns_bars`, the dataset's bars are destroyed on the way, to save memory.

    The caller chooses the panel's rows from the `outline`.
    """

    def __init__(
        self,
        dataset: Dataset,
        market: Market,
        interval: int | None = None,
        notes: Sequence[str] = (),
        owns_bars: bool = False,
    ) -> None:
        refuse_endless_span(dataset)
        self._notes, self._given_members, self._owns_bars = notes, dataset.members, owns_bars
        dataset, self._listing_notes = check_listings(dataset, market)
        self._grid = grid = make_grid(dataset, market, interval)
        self._dataset = replace(dataset, bars=_NO_BARS)
        self.outline = Outline(market, grid.interval, tuple(grid.symbols.tolist()), grid.clock)

    @classmethod
    def read(
        cls,
        path: Path,
        market: Market,
        symbols: Sequence[str] | None,
        universe: str | None,
        news: bool,
        fields: Sequence[str],
        interval: str | None,
    ) -> Self:
        """Return a builder for the dataset at a path. The arguments are as in `load_panel`."""
        seconds = parse_interval(interval) if interval else None
        if symbols and universe:
            raise InputError(f"Both symbols and the universe {universe!r} were given. Give only one of them.")
        dataset = read_dataset(path, market, symbols, universe, news=news, fields=list(dict.fromkeys(fields)))
        dataset, notes = resampled_for_replay(dataset, market, seconds) if seconds else (dataset, [])
        return cls(dataset, market, seconds, notes, owns_bars=True)

    def panel(
        self,
        rows: range,
        series: Sequence[str],
        news: bool,
        fields: Sequence[str],
        optional_fields: Sequence[str],
        estimate: Estimate | None = None,
        finds_hindsight: bool = False,
    ) -> Panel:
        """Return the panel of these rows with its `extras`."""
        extras = self.extras(rows, series, news, fields, optional_fields)
        return extras.added_to(self.build(rows, estimate, finds_hindsight))

    def extras(
        self, rows: range, series: Sequence[str], news: bool, fields: Sequence[str], optional_fields: Sequence[str]
    ) -> Extras:
        """Return the named series and fields on these rows, with any optional ones. Call it before `build`."""
        market = self.outline.market
        return place_extras(self._dataset, self._grid, market, rows, series, news, fields, optional_fields)

    def build(
        self,
        rows: range,
        estimate: Estimate | None = None,
        finds_hindsight: bool = False,
        inspect: Callable[[Panel], None] | None = None,
    ) -> Panel:
        """Return a panel of these rows, which are as they would be in the whole one, with the notes on all the data.

        An `estimate` stands in for `estimate_liquidity`, and gets all symbols at once. `inspect` is shown all the rows
        of each group of symbols, in any order and on any thread, before their membership is marked.
        """
        dataset, (market, interval, _, clock) = self._dataset, self.outline
        symbols, strays = self._grid.symbols, self._grid.strays
        securities = _read_securities(dataset.securities, symbols)
        sessions = SessionCheck(self._grid, market, dataset.securities, dataset.extent)
        actions = None if dataset.actions is None else locate_actions(self._grid, dataset.actions)
        common = GroupBuilder(
            market, securities, actions, sessions, self._has_volume(), estimate or estimate_liquidity, rows, inspect
        )
        width = len(symbols) if estimate else group_width(self.outline)
        bars, groups = common.build_all(
            sorted_by_group(self._take_grid(), width), width, self._owns_bars and width < len(symbols)
        )
        notes = (
            *self._notes,
            *describe_coverage(dataset.members, symbols, clock["day"]),
            *self._listing_notes,
            *conclude_actions([group.actions for group in groups], symbols),
            *sessions.describe(np.sum([group.outside_sessions for group in groups], axis=0)),
            *in_order(note for group in groups for note in group.volume_notes),
        )
        defects = (*dataset.skipped, *strays, *in_order(note for group in groups for note in group.defects))
        trading_days = np.hstack([group.trading_days for group in groups])
        securities = _with_ticker_changes(securities, trading_days, dataset.extent, market)
        kept = clock[rows.start : rows.stop]
        _mark_members(bars, kept["day"], securities, dataset.members)
        panel = Panel(
            market, interval, securities, kept, bars, defects=defects, guesses=dataset.guesses, inconsistencies=notes
        )
        if finds_hindsight:
            return replace(panel, hindsight=_hindsight(panel, self._given_members, trading_days, clock["day"]))
        return panel

    def _has_volume(self) -> bool:
        """Return whether the source has volumes. A column of zeros says that the vendor has none."""
        table, extent = self._grid.table, self._dataset.extent
        return "volume" in table and bool((extent and extent.has_volume) or table["volume"].to_numpy(float).any())

    def _take_grid(self) -> Grid:
        """Return the grid without its fields, and keep no reference to it."""
        grid = self._grid
        del self._grid
        fields = [name for name in grid.table.columns if name not in BARS.kinds]
        return grid._replace(table=grid.table.drop(columns=fields)) if fields else grid


def find_hindsight(panel: Panel, members: pd.DataFrame | None, extent: Extent | None = None) -> Hindsight | None:
    """Return the longest-lasting evidence that a panel's symbols were chosen with later knowledge, or None.

    With the `extent` of its dataset, the panel of a span gets the answer of the whole source.
    """
    days = panel.clock["day"]
    if extent is None:
        return _hindsight(panel, members, days_of_closes(panel.bars, panel.clock), days)
    if len(extent.symbols):
        days = _days_of(np.array([extent.symbols["first"].min(), extent.times[-1]]), extent.interval, panel.market)
    return _hindsight(panel, members, _days_in_source(extent, panel.symbols, panel.market), days)


def _hindsight(
    panel: Panel, members: pd.DataFrame | None, trading_days: np.ndarray, days: np.ndarray
) -> Hindsight | None:
    first, last = trading_days
    signs = []
    if members is not None:
        first_days = dict(zip(panel.symbols, np.nan_to_num(first, nan=days[0]).astype(int).tolist(), strict=True))
        signs += [find_undated_members(members, days), find_backdated_members(members, first_days, days.item(0))]
    signs.append(find_survivorship(last, days, any(security.delisted is not None for security in panel.securities)))
    return max(filter(None, signs), key=lambda sign: sign.until, default=None)


def _days_in_source(extent: Extent, symbols: Sequence[str], market: Market) -> np.ndarray:
    """Return what `days_of_closes` would for a whole source."""
    spans = trading_spans(extent, symbols).copy()
    is_known = ~np.isnan(spans)
    spans[is_known] = _days_of(spans[is_known].astype(np.int64), extent.interval, market)
    return spans


def _days_of(labels: np.ndarray, interval: int, market: Market) -> np.ndarray:
    return clock_of(labels, market, interval)["day"]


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
    securities: tuple[Security, ...], trading_days: np.ndarray, extent: Extent | None, market: Market
) -> tuple[Security, ...]:
    """Return the securities, with `delisted` set where it is missing and `merged_into` trades only after they end."""
    columns = {security.symbol: column for column, security in enumerate(securities)}

    def is_undated(security: Security) -> bool:
        return security.delisted is None and security.merged_into in columns

    if not any(map(is_undated, securities)):
        return securities
    first, last = trading_days if extent is None else _days_in_source(extent, list(columns), market)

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
