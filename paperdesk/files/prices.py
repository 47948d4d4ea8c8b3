"""Reading one price file as bars, skipping the rows that have no usable symbol or time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..market.symbols import SHARE_CLASS, canonical_symbol, symbols_in_names
from ..market.venues import Market
from .action_columns import ACTION_COLUMNS, actions_in, unread_actions, without_train_test_column
from .combining import merge_bars
from .fields import read_field_values
from .imported_layout import read_metadata
from .infer.column_roles import with_amount_column, with_symbol_column
from .infer.datetimes import Datetimes, read_datetimes
from .infer.hints import GIVEN, Assumed, Guessed, Hints, ask_for
from .infer.timezones import bar_opens, with_repeated_hour
from .infer.units import in_shares, infer_adjustment
from .infer.values import decimal_mark, distinct, is_blank, read_text
from .limits import MAX_SYMBOL_CHARS, MAX_SYMBOLS, require_within
from .raw_table import SURPLUS, RawTable
from .tables import FIXES, SURPLUS_FIX, Kind, Schema, open_table, read_columns, shifted_rows

BARS = Schema(
    required={"time": "time", "open": "number", "high": "number", "low": "number", "close": "number"},
    optional={
        "symbol": "text",
        "volume": "number",
        "amount": "number",
        "pre_close": "number",
        "adj_factor": "number",
        "adj_close": "number",
        "is_st": "flag",
        "limit_up": "number",
        "limit_down": "number",
    },
)
# Some vendors add columns that say how to read the others, or that list actions.
_AUXILIARY_COLUMNS: dict[str, Kind] = {
    "tick_volume": "number",
    "adjust_flag": "number",
    "is_trading": "flag",
    "funding": "number",
}
_AUXILIARY_COLUMNS |= dict.fromkeys(ACTION_COLUMNS, "number")
_PRICE_FILE = Schema(
    BARS.required,
    BARS.optional | _AUXILIARY_COLUMNS,
    # The symbol or the amount may stand under an unknown heading.
    keeps_others=lambda found: "symbol" not in found or ("volume" in found and "amount" not in found),
)
_SAME_SECURITY = 1.02  # two closes of one time within this ratio may be those of one security
_NO_REVISION = 1.25  # and past this ratio, one cannot be a revision of the other
_SYMBOL_FIX = f"is empty, or longer than {MAX_SYMBOL_CHARS} characters. Correct it, or remove the row."


@dataclass(frozen=True)
class PriceFile:
    """The bars of the chosen symbols in one price file, with the symbols and times of the whole file."""

    path: Path
    bars: pd.DataFrame
    symbols: list[str]
    times: np.ndarray
    daily: bool
    skipped: list[str] = field(default_factory=list)  # a description of each unusable row
    assumed: dict[str, Assumed] = field(default_factory=dict)  # keyed by the name of the hint that would change it
    adjusted: frozenset[str] = frozenset()  # the symbols whose prices are already adjusted
    actions: pd.DataFrame | None = None  # from the file's dividend and split columns
    extra_headings: tuple[str, ...] = ()  # of the columns that could be asked for as fields


class _BarTimes(NamedTuple):
    opens: np.ndarray  # for each distinct datetime of the file: its bar's open in UTC, or its session's date
    in_use: np.ndarray  # whether a usable row has that datetime
    daily: bool
    assumed: dict[str, Assumed]  # the zone and the label of intraday times


def read_prices(
    path: Path, market: Market, chosen: set[str] | None, hints: Hints | None, named: str, fields: Sequence[str]
) -> PriceFile:
    """Read the `chosen` symbols' bars from a price file. `named` is the symbol that the file's name stands for."""
    hints = hints or Hints()
    table = without_train_test_column(open_table(path, _PRICE_FILE, hints, fields))
    metadata = read_metadata(path) if table.is_stored else None
    if metadata:  # imported units are settled, so the headings of its fields must not be taken as clues to them
        table = replace(table, header=[name for name in table.header if name not in table.extra_headings])
    table, assumed = with_symbol_column(table)
    symbols, assumed_symbol = _read_symbols(table, market, hints, named or symbols_in_names([path], market)[0])
    assumed |= assumed_symbol
    datetimes = read_datetimes(table, "time")
    if hints.zone:
        datetimes = with_repeated_hour(datetimes, symbols.codes, hints.zone)
    usable, skipped = _usable_rows(table, symbols, datetimes)
    times = _read_bar_times(table, datetimes, usable, market)

    kept = usable if chosen is None else usable & symbols.categories.isin(chosen)[symbols.codes]
    rows = slice(None) if kept.all() else kept
    mark = decimal_mark(table, [*BARS.numbers, *ACTION_COLUMNS])  # from all rows, whichever symbols are chosen
    kept_table = replace(table, frame=table.frame.loc[rows])
    bars = _read_bars(kept_table, symbols[rows], times.opens[datetimes.codes[rows]], mark, fields)
    actions = actions_in(kept_table, bars, times.daily, market)
    if not times.daily and times.assumed["label"].value == "close":
        bars = _merge_opening_auction(bars, datetimes.utc[datetimes.codes[rows]])
    if "symbol" not in table.frame:
        _refuse_several_symbols(path, bars)
    elif not table.is_stored:
        _refuse_shared_symbols(path, bars)
    if table.dialect and table.dialect.is_guessed:
        assumed["columns"] = _confirm_column_order(table, bars)
    assumed |= times.assumed
    bars, assumed["volume"] = in_shares(table, bars, market)
    bars, assumed["prices"], adjusted = infer_adjustment(table, bars, market)
    if metadata and metadata.adjusted:
        adjusted |= set(metadata.adjusted)
        assumed["prices"] = Assumed("adjusted", f"{join_names(metadata.adjusted, 3)}, as imported")
    return PriceFile(
        path=path,
        bars=bars.drop(columns=[name for name in _AUXILIARY_COLUMNS if name in bars]),
        symbols=list(symbols.categories[np.bincount(symbols.codes[usable], minlength=len(symbols.categories)) > 0]),
        times=times.opens[times.in_use],
        daily=times.daily,
        skipped=skipped,
        assumed=assumed | unread_actions(table),
        adjusted=adjusted,
        actions=actions,
        extra_headings=table.extra_headings,
    )


def _read_bar_times(table: RawTable, datetimes: Datetimes, usable: np.ndarray, market: Market) -> _BarTimes:
    in_use = np.zeros(len(datetimes.written), bool)
    in_use[datetimes.codes[usable]] = True
    if not _is_daily(datetimes.written[in_use]):
        opens, assumed = bar_opens(table, datetimes, in_use, market)
        return _BarTimes(opens, in_use, daily=False, assumed=assumed)
    if not table.is_dataset_bars:
        _refuse_longer_bars(table.path, datetimes.dates[in_use])
    return _BarTimes(datetimes.session_dates(market), in_use, daily=True, assumed={})


def _read_bars(
    table: RawTable, symbols: pd.Categorical, times: np.ndarray, mark: str, fields: Sequence[str]
) -> pd.DataFrame:
    """Return a price file's rows as typed bars. Raise InputError if most of a column's values are unreadable."""
    kinds: dict[str, Kind] = {
        name: kind for name, kind in _PRICE_FILE.kinds.items() if name in table.frame and kind in ("number", "flag")
    }
    bars = read_columns(table, kinds, mark)
    for name, kind in kinds.items():
        missing = np.isnan(bars[name].to_numpy())
        if 2 * missing.sum() > len(bars):
            written = table.column(name).loc[missing]
            _refuse_if_most(table, name, written.index[~is_blank(written)], FIXES[kind])
    bars.insert(0, "symbol", symbols)
    bars.insert(1, "time", times)
    _refuse_perpetuals(table.path, bars)
    if "symbol" in table.frame and not (table.hints and table.hints.symbol):
        _refuse_merged_spellings(table, bars)
    bars = with_amount_column(table, bars, mark)
    return bars.assign(**read_field_values(table, mark, fields, max_unreadable=0.5))


def _merge_opening_auction(bars: pd.DataFrame, stamps: np.ndarray) -> pd.DataFrame:
    """Return the bars with each opening auction's row merged into the next. `stamps` are the rows' closing times."""
    keys = pd.DataFrame({"symbol": bars["symbol"].array, "stamp": stamps})
    rows = keys.drop_duplicates(keep="last").sort_values("stamp").index
    return merge_bars(bars.iloc[rows], ["symbol", "time"])


def _read_symbols(
    table: RawTable, market: Market, hints: Hints, named: str
) -> tuple[pd.Categorical, dict[str, Assumed]]:
    if "symbol" in table.frame:
        codes, spellings = distinct(table.column("symbol"))
        require_within(table.path, len(spellings) - 1, MAX_SYMBOLS, "symbols", "Check its symbol column, or split it.")
        names = list(read_text(spellings))
    else:
        codes = np.zeros(len(table.frame), np.int8)
        names = [named]
    symbols = [canonical_symbol(name, market) if len(name) <= MAX_SYMBOL_CHARS else "" for name in names]
    assumed = {} if "symbol" in table.frame else {"symbol": Assumed(symbols[0], "from the file's name")}
    if hints.symbol:
        if len(set(symbols) - {""}) > 1:
            raise InputError(f"{table.path} has several symbols, so --symbol cannot name it. Leave the flag out.")
        symbols = [canonical_symbol(hints.symbol, market)] * len(symbols)
        assumed = {"symbol": Assumed(symbols[0], GIVEN)}
    elif assumed and not symbols[0]:
        raise InputError(f"{table.path} has no symbol column, and its name is no symbol. {ask_for('--symbol')}")
    return pd.Categorical([symbol or None for symbol in symbols])[codes], assumed


def _usable_rows(table: RawTable, symbols: pd.Categorical, datetimes: Datetimes) -> tuple[np.ndarray, list[str]]:
    faults = [
        (SURPLUS, shifted_rows(table), SURPLUS_FIX),
        ("time", np.isnat(datetimes.written)[datetimes.codes], FIXES["time"]),
        ("symbol", symbols.codes < 0, _SYMBOL_FIX),
    ]
    skipped: dict[int, str] = {}
    for name, faulty, fix in faults:
        lines = table.frame.index[np.flatnonzero(faulty)]
        _refuse_if_most(table, name, lines, fix)
        skipped = {line: table.quote(name, line) for line in lines} | skipped
    usable = ~np.logical_or.reduce([faulty for _, faulty, _ in faults])
    return usable, [skipped[line].replace(str(table.path), table.path.name, 1) for line in sorted(skipped)]


def _refuse_if_most(table: RawTable, name: str, lines: pd.Index, fix: str) -> None:
    if 2 * len(lines) > len(table.frame):
        count = f"{len(lines):,} of {len(table.frame):,} rows have this fault."
        raise InputError(f"{table.quote(name, lines[0])} {fix} {count}")


def _refuse_several_symbols(path: Path, bars: pd.DataFrame) -> None:
    """Raise InputError if a file without a symbol column seems to hold many stocks, which would blend into one."""
    if bars["time"].is_unique:
        return
    spreads = _spread_of_closes(bars)
    if len(spreads) > 1 and ((spreads > 1).mean() > 0.5 or (spreads > _NO_REVISION).sum() >= 3):
        raise InputError(
            f"{path} has several closes for many of its times, and no symbol column. "
            "Head the column that tells them apart 'symbol', or 'time' if it is the time of day."
        )


def _refuse_shared_symbols(path: Path, bars: pd.DataFrame) -> None:
    """Raise InputError if two securities share a symbol and times, as an index and a stock share the code 000001."""
    repeated = bars.loc[bars.duplicated(["symbol", "time"], keep=False), ["symbol", "time", "close"]]
    for symbol, rows in repeated.groupby("symbol", observed=True):
        is_far = _spread_of_closes(rows) > _NO_REVISION
        if is_far.sum() >= 3 and is_far.mean() > 0.5:
            raise InputError(
                f"{path} has very different closes for {symbol} at {is_far.sum():,} of its times. Give each security "
                "a symbol of its own, and keep either raw or adjusted prices."
            )


def _refuse_merged_spellings(table: RawTable, bars: pd.DataFrame) -> None:
    """Raise InputError if two securities' symbols differ only in a way that is ignored, such as letter case."""
    codes, values = distinct(table.column("symbol"))
    if len(values) - 1 <= len(bars["symbol"].cat.remove_unused_categories().cat.categories):
        return
    spellings = list(read_text(values))
    groups = defaultdict(list)
    for code, row in zip(*np.unique(codes, return_index=True), strict=True):
        groups[bars["symbol"].iloc[row]].append(code)
    for symbol, symbol_codes in groups.items():
        names = sorted({spellings[code] for code in symbol_codes})
        if len(names) == 1:
            continue
        rows = np.isin(codes, symbol_codes)
        unique_rows = bars.loc[rows].assign(spelling=codes[rows]).drop_duplicates(["spelling", "time"], keep="last")
        if any(map(SHARE_CLASS.fullmatch, names)) or (_spread_of_closes(unique_rows) > _SAME_SECURITY).any():
            raise InputError(
                f"{table.path} has {join_names(names, 4)}, which are different securities, but would all be read as "
                f"{symbol}. Rename all but one, or choose other symbols with --symbols."
            )


def _spread_of_closes(bars: pd.DataFrame) -> np.ndarray:
    """Return the ratio of the highest close to the lowest, for each time in the bars."""
    closes = bars.loc[bars["close"] > 0].groupby("time")["close"]
    return np.asarray(closes.max()) / np.asarray(closes.min())


def _refuse_longer_bars(path: Path, dates: np.ndarray) -> None:
    """Raise InputError for weekly or longer bars. As days, they would show closes early and inflate annual figures."""
    gaps = np.diff(np.unique(dates)) / np.timedelta64(1, "D")
    usual = np.median(gaps) if len(gaps) >= 10 else 0
    if usual >= 7 and (np.abs(gaps / usual - 1) < 0.3).mean() > 0.8:
        fix = "Download daily bars instead."
        raise InputError(f"{path} has a bar about every {usual:.0f} days, and a bar may be a day long at most. {fix}")


def _confirm_column_order(table: RawTable, bars: pd.DataFrame) -> Assumed:
    """Return the column order assumed for a file with no header. Raise InputError if the prices contradict it."""
    open_, high, low, close = bars.sort_values("time")[["open", "high", "low", "close"]].to_numpy().T
    nested = (low <= np.minimum(open_, close)) & (np.maximum(open_, close) <= high)
    backwards = np.abs(close[1:] - open_[:-1]) < np.abs(open_[1:] - close[:-1])  # a bar opens near the last close
    if nested.sum() < 0.9 * (close > 0).sum() or (len(bars) > 10 and backwards.mean() > 0.7):
        raise InputError(
            f"{table.path} has no header, and its columns are not time, open, high, low and close. "
            f"{ask_for('--columns with their names, such as time,low,high,open,close,volume')}"
        )
    return Guessed(",".join(name or "-" for name in table.header).rstrip(",-"), "there is no header")


def _refuse_perpetuals(path: Path, bars: pd.DataFrame) -> None:
    """Raise InputError if a symbol has a funding rate, since its payments would be missing from every result."""
    funded = bars.loc[bars["funding"].fillna(0) != 0, "symbol"].unique() if "funding" in bars else ()
    if len(funded):
        raise InputError(
            f"{path} has funding rates for {join_names(funded, 4)}, and paperdesk has no rules for perpetual futures. "
            "Give spot prices instead."
        )


def _is_daily(written: np.ndarray) -> bool:
    """Return whether distinct timestamps are those of daily bars: all midnights, or mostly one a day over several."""
    days = written.astype("M8[D]")
    if (written == days).all():
        return True
    day_count = len(pd.unique(days.view(np.int64)))
    return day_count > 1 and len(written) < 1.5 * day_count
