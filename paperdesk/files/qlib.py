"""Reading a Qlib data folder: a calendar, lists of instruments, and a binary file for each symbol and field."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..market.symbols import canonical_symbol
from ..market.venues import VENUES, Market
from .columns import find_columns, find_fields
from .infer.hints import Assumed, Guessed, Hints
from .infer.units import infer_units
from .limits import MAX_ROWS, MAX_SYMBOLS, require_within
from .price_file import BARS, PriceFile
from .raw_table import RawTable

CALENDAR = "calendars/day.txt"
_PRICES = ("open", "high", "low", "close")
_BAR_FIELDS = (*_PRICES, "volume", "amount", "factor")
_CELLS_AT_ONCE = 500_000  # days × symbols
_FLOAT32_ERROR = 1e-6  # the relative error of a quotient of two stored values
_FACTOR_NOISE = 1e-5  # a factor that was computed from prices changes by this much on days without an action


def is_qlib(path: Path) -> bool:
    return (path / "calendars").is_dir() and (path / "features").is_dir()


def qlib_pieces(
    folder: Path, market: Market, chosen: Collection[str] | None, hints: Hints | None, fields: Sequence[str]
) -> Iterator[PriceFile]:
    """Yield a Qlib folder's daily bars a few symbols at a time, as traded: its `factor` is undone where it has one."""
    days = _read_calendar(folder)
    symbol_folders = {canonical_symbol(place.name, market): place for place in sorted(folder.glob("features/*/"))}
    require_within(folder, len(symbol_folders), MAX_SYMBOLS, "symbols")
    # Indices lie among the stocks, and are read only if they are named.
    venue = VENUES[market]
    present = [symbol for symbol in symbol_folders if symbol in (chosen or ()) or not venue.unsupported_kind(symbol)]
    wanted = pd.Index([symbol for symbol in present if chosen is None or symbol in chosen])
    if wanted.empty:
        yield PriceFile(folder, pd.DataFrame(), present, days, daily=True)
        return
    rows = 0
    extras: dict[str, None] = {}
    adjusted: set[str] = set()
    volume = None
    step = max(_CELLS_AT_ONCE // len(days), 1)
    for first in range(0, len(wanted), step):
        histories = []
        for symbol in wanted[first : first + step]:
            extra_names = _extra_fields(symbol_folders[symbol])
            extras |= dict.fromkeys(extra_names)
            asked = {name: extra_names[at] for name, at in find_fields(extra_names, (), fields).items()}
            histories.append(_read_symbol(symbol_folders[symbol], days, asked))
            adjusted |= set() if "adj_factor" in histories[-1] else {symbol}
            rows += len(histories[-1])
            require_within(folder, rows, MAX_ROWS, "rows or more", "Choose symbols.")
        bars = pd.concat(histories, ignore_index=True)
        codes = first + np.repeat(np.arange(len(histories)), list(map(len, histories)))
        bars.insert(0, "symbol", pd.Categorical.from_codes(codes, wanted))
        units = infer_units(RawTable(folder / "features", pd.DataFrame(), [], hints=hints), [bars], market)
        if volume is None or volume.value == "unknown" or isinstance(units.assumed, Guessed):
            volume = units.assumed
        prices = Assumed("raw", "Qlib's factor was divided out")
        if adjusted:
            prices = Assumed("adjusted", f"there is no factor for {join_names(sorted(adjusted), 3)}")
        times = days[days <= bars["time"].max()] if len(bars) else days[: 0 if len(wanted) > step else None]
        piece = PriceFile(folder, units.apply(bars), present, times, daily=True, extra_headings=tuple(extras))
        yield replace(piece, assumed={"volume": volume, "prices": prices}, adjusted=frozenset(adjusted))


def read_qlib_members(folder: Path, market: Market) -> pd.DataFrame | None:
    """Return a Qlib folder's instrument lists as a `members` table, with an index for each file, or None if none."""
    last_day = _read_calendar(folder)[-1]
    tables = []
    for path in sorted(folder.glob("instruments/*.txt")):
        try:
            table = pd.read_csv(path, sep=r"\s+", names=["symbol", "joined", "last"], dtype="str", na_filter=False)
            joined = pd.to_datetime(table["joined"], format="ISO8601").astype("M8[s]")
            last = pd.to_datetime(table["last"], format="ISO8601").astype("M8[s]")
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Give a symbol, a first and a last date a line.") from None
        symbols = table["symbol"].map(lambda symbol: canonical_symbol(symbol, market)).astype("str")
        left = (last + pd.Timedelta(days=1)).where(last < last_day).astype("M8[s]")
        tables.append(pd.DataFrame({"index": path.stem.upper(), "symbol": symbols, "joined": joined, "left": left}))
    return pd.concat(tables, ignore_index=True) if tables else None


def _read_calendar(folder: Path) -> np.ndarray:
    path = folder / CALENDAR
    if not path.is_file():
        raise InputError(f"{folder} has no {CALENDAR}. Name a Qlib folder of daily bars.")
    try:
        days = np.array([line.strip()[:10] for line in path.read_text().splitlines() if line.strip()], "M8[D]")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Give one date a line, like 2024-01-31.") from None
    if not len(days) or not (days[1:] > days[:-1]).all():
        raise InputError(f"{path} is empty or out of order. Dump or download the folder again.")
    return days.astype("M8[s]")


def _extra_fields(folder: Path) -> list[str]:
    names = sorted(path.name.removesuffix(".day.bin") for path in folder.glob("*.day.bin"))
    taken = find_columns(names, BARS.kinds, str(folder)).values()
    return [name for at, name in enumerate(names) if at not in taken and name not in _BAR_FIELDS]


def _read_symbol(folder: Path, days: np.ndarray, extras: dict[str, str]) -> pd.DataFrame:
    stems = {name: name for name in _BAR_FIELDS} | extras
    paths = {name: folder / f"{stem}.day.bin" for name, stem in stems.items()}
    if absent := [paths[name].name for name in _PRICES if not paths[name].is_file()]:
        raise InputError(f"{folder} has no {join_names(absent)}. Dump it again with open, high, low and close.")
    fields = {name: _read_field(path, len(days)) for name, path in paths.items() if path.is_file()}
    traded = ~np.isnan(fields["close"])
    fields = {name: values[traded] for name, values in fields.items()}
    factor = fields.pop("factor", None)
    if factor is not None and (factor > 0).any():
        factor = pd.Series(np.where(factor > 0, factor, np.nan)).ffill().to_numpy()
        fields |= {name: _without_float32_error(fields[name] / factor) for name in _PRICES}
        if "volume" in fields:
            fields["volume"] = _without_float32_error(fields["volume"] * factor)
        fields["adj_factor"] = _without_noise(factor)
    return pd.DataFrame({"time": days[traded], **fields})


def _read_field(path: Path, day_count: int) -> np.ndarray:
    """Read a Qlib field as a value for each day. The file is float32: its first day's position, then the values."""
    fits = path.stat().st_size % 4 == 0 and 0 < path.stat().st_size <= 4 * (day_count + 1)
    stored = np.fromfile(path, "<f4") if fits else np.array([np.nan])
    if not 0 <= stored[0] <= day_count - len(stored) + 1 or stored[0] % 1:
        raise InputError(f"{path} does not fit the calendar's {day_count:,} days. Dump or download the folder again.")
    values = np.full(day_count, np.nan)
    values[int(stored[0]) :][: len(stored) - 1] = stored[1:]
    return values


def _without_float32_error(values: np.ndarray) -> np.ndarray:
    """Round each value to the fewest decimals that float32 error allows, since price limits need exact cents."""
    result = values
    for decimals in (4, 3, 2):
        rounded = values.round(decimals)
        result = np.where(np.abs(rounded - values) <= _FLOAT32_ERROR * np.abs(values), rounded, result)
    return result


def _without_noise(factor: np.ndarray) -> np.ndarray:
    """Return an adjustment factor that starts at 1, and steps only where the stored one moves by more than noise."""
    steps = np.append(1, factor[1:] / factor[:-1])
    return np.where(np.abs(steps - 1) > _FACTOR_NOISE, steps, 1).cumprod()
