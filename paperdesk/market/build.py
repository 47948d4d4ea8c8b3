"""From a dataset's long tables to a panel, setting defective rows aside and checking the rest against each other."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit

from ..errors import InputError, SymbolError
from ..files.dataset import Dataset, read_dataset
from .actions import ADJUSTMENTS, STEP, infer_splits, place_actions
from .bars import BAR, Record, blank_bars, interval_of, seconds_of
from .calendar import FIRST_DAY, LAST_DAY, calendar_of
from .checks.actions import check_actions
from .checks.hindsight import Hindsight, find_backdated_members, find_survivorship, find_undated_members
from .checks.listings import check_listings, describe_coverage, membership_days
from .checks.sessions import check_sessions
from .checks.volumes import check_volumes
from .fields import place_fields
from .liquidity import estimate_liquidity
from .news import place_news
from .panel import Panel, Security, read_only
from .series import as_known
from .timeline import timeline
from .times import DAY, day_number, interval_name, label_text
from .venues import VENUES, Market

MAX_CELLS = 50_000_000  # times × symbols; a cell takes 128 bytes
_MAX_STEPS = 200_000_000  # of one interval, from the first bar to the last
_ROWS_AT_ONCE = 16

_BAD_PRICE, _INCONSISTENT, _REPEATED, _MISPRINT = 1, 2, 3, 4
_FAULTS = {
    _BAD_PRICE: "a price is missing, zero or negative",
    _INCONSISTENT: "the open or close lies outside low..high",
    _REPEATED: "the bar is repeated, and its last row is used",
    _MISPRINT: "the open lies far from the closes before and after it",
}
# The lowest and the highest value of a number in `securities`, and the fix for one outside them.
_SECURITY_RANGES = {
    "tick": (0, np.inf, "Give the smallest change of its price, such as 0.01."),
    "taker_fee": (0, 0.05, "Give a share of the value traded, such as 0.0026 or 0.26%."),
    "borrow_fee": (0, 10, "Give a share of the position's value a year, such as 0.5 or 50%."),
    "half_spread_bps": (0, 5_000, "Give half of its spread in basis points, such as 2.5."),
    "delisting_return": (-1, 10, "Give the change from its last close to what holders got, such as -0.3 or -30%."),
}
_OPTIONAL_COLUMNS = {"amount": "amount", "pre_close": "reference", "limit_up": "limit_up", "limit_down": "limit_down"}


def load_panel(
    path: Path | str,
    market: Market,
    symbols: Sequence[str] | None = None,
    universe: str | None = None,
    series: Sequence[str] = (),
    news: bool = False,
    fields: Sequence[str] = (),
) -> Panel:
    """Read a dataset, one price file or a folder of them."""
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
    signs.append(find_survivorship(closes, days, any(each.delisted is not None for each in panel.securities)))
    return max(filter(None, signs), key=lambda sign: sign.until, default=None)


def build_panel(
    dataset: Dataset,
    market: Market,
    series: Sequence[str] = (),
    interval: int | None = None,
    news: bool = False,
    fields: Sequence[str] = (),
) -> Panel:
    """`interval` saves guessing it from the bars' times."""
    _refuse_endless_span(dataset)
    dataset, inconsistencies = check_listings(dataset, market)
    table, rows, clock, interval, strays = timeline(dataset, market, interval)
    table, of_volumes = check_volumes(table, VENUES[market])
    names = table["symbol"].astype("category")
    symbols, columns = names.cat.categories, names.cat.codes.to_numpy(np.int32)
    if len(clock) * len(symbols) > MAX_CELLS:
        raise InputError(
            f"{len(clock):,} times × {len(symbols):,} symbols is past the limit of {MAX_CELLS:,} bars. "
            "Choose fewer symbols with --symbols or --universe."
        )

    pa.default_memory_pool().release_unused()  # Arrow keeps what reading took, which is as much as the panel needs
    bars = np.empty((len(clock), len(symbols)), BAR)
    volume = table["volume"].to_numpy(float) if "volume" in table else np.zeros(len(table))
    if not volume.any():  # a column of zeros says that the vendor has no volume
        volume = np.full(len(table), np.nan)
    prices = [table[name].to_numpy(float) for name in ("open", "high", "low", "close")]
    # A table's columns are read-only. With all arrays so, none needs a copy and there is one signature to compile.
    values = tuple(read_only(np.ascontiguousarray(column)) for column in (*prices, volume))
    faults = _place_bars(bars, blank_bars(1, 1), rows, columns, values, VENUES[market].zero_volume_is_suspension)
    for name, field in _OPTIONAL_COLUMNS.items():
        if name in table:
            bars[field][rows, columns] = table[name]
    if "is_st" in table:
        bars["is_st"][rows, columns] = table["is_st"].fillna(-1)

    listed = np.empty((0, 2), int) if dataset.actions is None else place_actions(bars, clock, symbols, dataset.actions)
    steps = _infer_adjustments(bars, table, rows, columns, interval)
    inconsistencies += check_actions(bars, clock, symbols, VENUES[market], listed, steps)
    inconsistencies += check_sessions(bars, clock, market, interval, dataset.securities, symbols)
    securities = _with_ticker_changes(_securities(dataset.securities, symbols), bars, clock["day"])
    misprints = estimate_liquidity(bars, clock, market, interval, securities)
    if dataset.actions is not None:
        _refuse_impossible_dividends(bars, clock, symbols, interval)

    _mark_members(bars, clock["day"], securities, dataset.members)
    closes = calendar_of(market).closes(clock["time"], interval) if series or news or fields else clock["time"]
    known = {name: as_known(dataset.series, name, closes) for name in series}
    own = {}
    if fields:
        own = place_fields(fields, replace(dataset, bars=table), (rows, columns), symbols, closes, bars["mark"] > 0)
    stories = place_news(dataset.news, symbols, closes, interval, dataset.skipped_news) if news else None
    faulty = [(rows[i], columns[i], faults[i]) for i in np.flatnonzero(faults)]
    faulty += [(row, column, _MISPRINT) for row, column in misprints]
    defects = [
        f"{symbols[column]} {label_text(clock['time'].item(row), interval)}: {_FAULTS[fault]}"
        for row, column, fault in faulty
    ]
    set_aside = (*dataset.skipped, *strays, *defects)
    found = (*describe_coverage(dataset.members, symbols, clock["day"]), *inconsistencies, *of_volumes)
    return Panel(
        market,
        interval,
        securities,
        clock,
        bars,
        known,
        set_aside,
        stories,
        guesses=dataset.guesses,
        inconsistencies=found,
        fields=own,
    )


def _refuse_endless_span(dataset: Dataset) -> None:
    """One mistyped year among bars of a second would have the calendar list billions of times."""
    labels = np.empty(0, int) if dataset.times is None else seconds_of(dataset.times)
    labels = labels[(labels > FIRST_DAY * DAY) & (labels < LAST_DAY * DAY)]
    if len(labels) and (labels[-1] - labels[0]) // (interval := max(interval_of(labels), 1)) > _MAX_STEPS:
        first, last = (label_text(label, DAY) for label in labels[[0, -1]])
        raise InputError(
            f"Bars of {interval_name(interval)} from {first} to {last} are past the limit of {_MAX_STEPS:,} steps. "
            "Correct the dates that are wrong, or use a longer interval."
        )


@njit(cache=True)
def _place_bars(
    bars: np.ndarray,
    blank: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: tuple[np.ndarray, ...],
    idle_is_absent: bool,
) -> np.ndarray:
    """Fill empty `bars` with the sound prices, and with `blank` elsewhere. Return the fault of each table row."""
    faults = np.zeros(len(rows), np.int8)
    sources = np.full((bars.shape[1], len(bars)), -1, np.int32)  # each cell's table row, by symbol
    for i in range(len(rows)):
        if sources[columns[i], rows[i]] >= 0:
            faults[sources[columns[i], rows[i]]] = _REPEATED
        sources[columns[i], rows[i]] = i
    # Tables come by symbol and a panel goes by time, so a few rows at once keep both in the processor's cache.
    for first_row in range(0, len(bars), _ROWS_AT_ONCE):
        for column in range(bars.shape[1]):
            for row in range(first_row, min(first_row + _ROWS_AT_ONCE, len(bars))):
                bars[row, column] = blank[0, 0]
                i = sources[column, row]
                if i >= 0:
                    faults[i] = _place_bar(bars[row, column], values, i, idle_is_absent)
    return faults


@njit(inline="always")
def _place_bar(bar: Record, values: tuple[np.ndarray, ...], i: int, idle_is_absent: bool) -> int:
    """Copy what is sound of a table row into a blank bar, and return the row's fault."""
    open_, high, low, close, volume = values[0][i], values[1][i], values[2][i], values[3][i], values[4][i]
    if not (open_ > 0 and high > 0 and low > 0 and close > 0 and open_ + high + low + close < np.inf):
        return _BAD_PRICE
    if not low <= close <= high:
        return _INCONSISTENT
    if idle_is_absent and volume == 0:
        return 0
    bar.close, bar.volume = close, volume
    if not low <= open_ <= high:
        return _INCONSISTENT
    bar.open, bar.high, bar.low = open_, high, low
    return 0


def _infer_adjustments(
    bars: np.ndarray, table: pd.DataFrame, rows: np.ndarray, columns: np.ndarray, interval: int
) -> np.ndarray:
    """Place the splits that the adjustment columns imply, and return their STEP records.

    Each symbol goes by the best column that it has, since a folder's files may come from several vendors.
    """
    steps = []
    settled = np.zeros(bars.shape[1], bool)
    for name, kind in ADJUSTMENTS.items():
        if name in table and (name != "pre_close" or interval == DAY) and not settled.all():
            values = np.full(bars.shape, np.nan)
            values[rows, columns] = table[name]
            values[:, settled] = np.nan
            steps += infer_splits(bars, values, kind)
            settled |= (values > 0).any(axis=0)
    return np.array(steps, STEP)


def _refuse_impossible_dividends(bars: np.ndarray, clock: np.ndarray, symbols: pd.Index, interval: int) -> None:
    for row, column in np.argwhere(bars["dividend"][1:] >= bars["mark"][:-1])[:1]:
        raise SymbolError(
            f"actions, {symbols[column]} on {label_text(clock['time'].item(row + 1), interval)}: the dividend "
            f"{bars['dividend'][row + 1, column]:g} is more than the share's price. Give it as cash per share.",
            [symbols[column]],
        )


def _securities(table: pd.DataFrame | None, symbols: pd.Index) -> tuple[Security, ...]:
    facts = {}
    for row in (
        [] if table is None else table.filter([field.name for field in dataclass_fields(Security)]).to_dict("records")
    ):
        facts[row["symbol"]] = {
            name: day_number(value.date()) if isinstance(value, pd.Timestamp) else value
            for name, value in row.items()
            if pd.notna(value) and value not in ("", "-", "--", "N/A")
        }
        _check_security(facts[row["symbol"]])
    return tuple(Security(**facts.get(symbol, {"symbol": symbol})) for symbol in symbols)


def _with_ticker_changes(securities: tuple[Security, ...], bars: np.ndarray, days: np.ndarray) -> tuple[Security, ...]:
    """Give a `delisted` date to each symbol that lacks one, if its successor's bars begin after its own have ended."""
    columns = {security.symbol: column for column, security in enumerate(securities)}

    def dated(security: Security) -> Security:
        if security.delisted is not None or security.merged_into not in columns:
            return security
        old, new = (
            np.flatnonzero(bars["close"][:, columns[name]] > 0) for name in (security.symbol, security.merged_into)
        )
        return replace(security, delisted=days.item(new[0])) if len(old) and len(new) and old[-1] < new[0] else security

    return tuple(map(dated, securities))


def _check_security(security: Mapping[str, Any]) -> None:
    for name, (low, high, fix) in _SECURITY_RANGES.items():
        if name in security and not low <= security[name] <= high:
            raise SymbolError(
                f"securities, {security['symbol']}: {name} is {security[name]:g}. {fix}", [security["symbol"]]
            )


def _mark_members(
    bars: np.ndarray, days: np.ndarray, securities: Sequence[Security], members: pd.DataFrame | None
) -> None:
    """A symbol is in the universe from its first price until it is delisted, and while its index has it."""
    inside, marks = bars["member"], bars["mark"]
    for column, security in enumerate(securities):
        if not marks[0, column] > 0:  # once a symbol has a mark it keeps one, so a search finds the first
            inside[: bisect_left(marks[:, column], True, key=lambda mark: mark > 0), column] = False
        if security.delisted is not None:
            inside[days.searchsorted(security.delisted) :, column] = False
    if members is not None:
        columns = pd.Index([security.symbol for security in securities]).get_indexer(members["symbol"].to_numpy())
        joined, left = map(days.searchsorted, membership_days(members))
        in_index = np.zeros(inside.shape, bool)
        for column, start, stop in zip(columns, joined, left, strict=True):
            in_index[start:stop, column] |= column >= 0
        inside &= in_index
