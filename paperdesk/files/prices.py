"""One price file as bars, dropping the rows that cannot be placed in time."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from paperdesk.errors import InputError

from .cells import SURPLUS, Cells
from .moments import Moments, read_moments
from .symbols import canonical_symbol
from .tables import FIXES, SURPLUS_FIX, Kind, Schema, open_table, read_columns, shifted_rows
from .values import decimal_mark, distinct, is_blank, read_text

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


@dataclass(frozen=True)
class PriceFile:
    """The bars of the chosen symbols, with the symbols and times of the whole file."""

    path: Path
    bars: pd.DataFrame
    symbols: list[str]
    times: np.ndarray
    daily: bool
    skipped: list[str]


def read_prices(path: Path, market: str, chosen: set[str] | None) -> PriceFile:
    cells = open_table(path, BARS)
    symbols = _read_symbols(cells, market)
    moments = read_moments(cells, "time")
    usable, skipped = _usable_rows(cells, symbols, moments)
    in_use = np.zeros(len(moments.written), bool)
    in_use[moments.codes[usable]] = True
    daily = _is_daily(moments.written[in_use])
    times = _session_dates(moments, market) if daily else moments.utc

    kept = usable if chosen is None else usable & symbols.categories.isin(chosen)[symbols.codes]
    rows = slice(None) if kept.all() else kept
    bars = _read_values(replace(cells, frame=cells.frame.loc[rows]), decimal_mark(cells, BARS.numbers))
    bars.insert(0, "symbol", symbols[rows])
    bars.insert(1, "time", times[moments.codes[rows]])
    if "symbol" not in cells.frame:
        _refuse_several_symbols(path, bars)
    present = symbols.categories[np.bincount(symbols.codes[usable], minlength=len(symbols.categories)) > 0]
    return PriceFile(path, bars, list(present), times[in_use], daily, skipped)


def _read_symbols(cells: Cells, market: str) -> pd.Categorical:
    if "symbol" in cells.frame:
        codes, spellings = distinct(cells.column("symbol"))
        names = list(read_text(spellings))
    else:
        codes, names = np.zeros(len(cells.frame), np.int8), [cells.path.stem]
    return pd.Categorical([canonical_symbol(name, market) or None for name in names])[codes]


def _usable_rows(cells: Cells, symbols: pd.Categorical, moments: Moments) -> tuple[np.ndarray, list[str]]:
    """Which rows have a symbol and a time, and a description of each of the others."""
    faults = [
        (SURPLUS, shifted_rows(cells), SURPLUS_FIX),
        ("time", np.isnat(moments.written)[moments.codes], FIXES["time"]),
        ("symbol", symbols.codes < 0, FIXES["text"]),
    ]
    skipped: dict[int, str] = {}
    for name, faulty, fix in faults:
        lines = cells.frame.index[np.flatnonzero(faulty)]
        _refuse_if_most(cells, name, lines, fix)
        skipped = {line: cells.quote(name, line) for line in lines} | skipped
    usable = ~np.logical_or.reduce([faulty for _, faulty, _ in faults])
    return usable, [skipped[line].replace(str(cells.path), cells.path.name, 1) for line in sorted(skipped)]


def _read_values(cells: Cells, mark: str) -> pd.DataFrame:
    kinds: dict[str, Kind] = {
        name: kind for name, kind in BARS.kinds.items() if name in cells.frame and kind in ("number", "flag")
    }
    bars = read_columns(cells, kinds, mark)
    for name, kind in kinds.items():
        if 2 * (missing := np.isnan(bars[name].to_numpy())).sum() > len(bars):
            written = cells.column(name).loc[missing]
            _refuse_if_most(cells, name, written.index[~is_blank(written)], FIXES[kind])
    return bars


def _refuse_if_most(cells: Cells, name: str, lines: pd.Index, fix: str) -> None:
    if 2 * len(lines) > len(cells.frame):
        count = f"{len(lines):,} of {len(cells.frame):,} rows have this fault."
        raise InputError(f"{cells.quote(name, lines[0])} {fix} {count}")


def _refuse_several_symbols(path: Path, bars: pd.DataFrame) -> None:
    """An unrecognised symbol column would otherwise blend many stocks into one."""
    if bars["time"].is_unique:
        return
    closes_at_each_time = np.asarray(bars.groupby("time")["close"].nunique())
    if len(closes_at_each_time) > 1 and (closes_at_each_time > 1).mean() > 0.5:
        raise InputError(
            f"{path} has several closes for most of its times, and no symbol column. "
            "Head the column that tells them apart 'symbol', or 'time' if it is the time of day."
        )


def _is_daily(written: np.ndarray) -> bool:
    """Daily bars may carry a clock time, even one that shifts in summer, but most days have only one."""
    days = written.astype("M8[D]")
    if (written == days).all():
        return True
    day_count = len(pd.unique(days.view(np.int64)))
    return day_count > 1 and len(written) < 1.5 * day_count


def _session_dates(moments: Moments, market: str) -> np.ndarray:
    # Midnight in Shanghai is 16:00 of the day before in UTC, and that date would be a look-ahead.
    ahead = np.timedelta64(8 if market == "cn" else 0, "h")
    in_utc = moments.offsets == np.timedelta64(0, "s")
    return replace(moments, written=np.where(in_utc, moments.written + ahead, moments.written)).dates
