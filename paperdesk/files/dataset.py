"""Reading a dataset or price files into memory as one market, with one interval and one history for each symbol."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..errors import InputError, suggest
from ..market.bars import interval_of, seconds_of
from ..market.symbols import canonical_symbol, symbols_in_names, ticker_of
from ..market.times import DAY, interval_name
from ..market.venues import Market
from .action_columns import combined_actions, refuse_unread_actions
from .combining import as_days, describe_disagreement
from .containers import without_copies
from .fetched_layout import read_fetched, read_index
from .fields import read_fields_table
from .infer.hints import Assumed, Guessed, Hints
from .infer.values import as_text
from .limits import MAX_SYMBOLS, require_within
from .news import read_news
from .prices import PriceFile, read_prices
from .qlib import is_qlib, read_qlib, read_qlib_members
from .suffixes import SUFFIXES, stem_of
from .tables import Schema, open_table, typed_table

SCHEMAS = {
    "actions": Schema(
        {"symbol": "text", "date": "date"},
        {"dividend": "number", "split": "number", "pay_date": "date", "vendor_day": "date"},
    ),
    "series": Schema({"series": "text", "date": "date", "value": "number", "known_at": "time"}),
    "securities": Schema(
        {"symbol": "text"},
        {
            "name": "text",
            "industry": "text",
            "listed": "date",
            "delisted": "date",
            "merged_into": "text",
            "merge_ratio": "number",
            "step": "number",
            "min_notional": "number",
            "tick": "number",
            "taker_fee": "number",
            "borrow_fee": "number",
            "half_spread_bps": "number",
            "delisting_return": "number",
            "rules": "text",
            "hours": "text",
        },
    ),
    "members": Schema({"index": "text", "symbol": "text"}, {"joined": "date", "left": "date"}),
}
ACTION_TABLES = ("actions", "corporate_actions", "dividends", "dividend", "splits", "split")
SCHEMAS |= dict.fromkeys(ACTION_TABLES, SCHEMAS["actions"])
_FACTOR_TABLES = ("adj_factor", "adj_factors", "adjust_factor", "adjustment_factors", "复权因子")
NOT_PRICES = {*SCHEMAS, "fields", "news", "readme", "license"}
_GUESSES = {
    "actions": "{} is no action",
    "symbol": "the symbol is in {}",
    "columns": "the columns are {}",
    "zone": "times are in {}",
    "label": "a time is its bar's {}",
    "volume": "volume is in {}",
    "prices": "prices are {}",
}
MERGED = Assumed("merged into days", "most of the files are daily")
_ENOUGH_TIMES = 20  # with fewer, a long interval cannot be told from a few bars that lie far apart


@dataclass(frozen=True)
class Dataset:
    """Bars and their side tables as typed frames. The bars come in any order, may repeat, and are not yet checked."""

    bars: pd.DataFrame
    times: np.ndarray | None = None  # the bar times of all symbols, so that choosing symbols keeps the calendar
    actions: pd.DataFrame | None = None
    series: pd.DataFrame | None = None
    securities: pd.DataFrame | None = None
    members: pd.DataFrame | None = None
    skipped: tuple[str, ...] = ()  # a description of each unusable row of bars
    news: pd.DataFrame | None = None  # symbol, time and headline; perhaps body and received_at
    skipped_news: Mapping[str, int] = field(default_factory=dict)  # how many items, for each cause
    assumed: Mapping[str, Mapping[str, Assumed]] = field(default_factory=dict)  # of each price file, by its name
    fields: pd.DataFrame | None = None  # symbol, known_at in UTC, perhaps period_end, and the user's own columns
    extra_headings: tuple[str, ...] = ()  # of all the columns that could be asked for as fields

    @property
    def guesses(self) -> tuple[str, ...]:
        """A phrase for each guess about how to read the price files. The defaults of a `bars` file are not listed."""
        phrases = (
            _GUESSES[hint].format(assumption.value)
            for file, assumptions in self.assumed.items()
            for hint, assumption in assumptions.items()
            if isinstance(assumption, Guessed)
            and (stem_of(Path(file)).lower(), assumption.because) != ("bars", "the default")
        )
        return tuple(dict.fromkeys(phrases))


def read_dataset(
    path: Path,
    market: Market,
    symbols: Sequence[str] | None = None,
    universe: str | None = None,
    since: int | None = None,
    news: bool = False,
    hints: Hints | None = None,
    fields: Sequence[str] = (),
) -> Dataset:
    """Read the bars of `symbols` and of all that were ever in the index `universe`, or of all symbols without either.

    In a dataset that a feed filled, bars before the time `since` may be left out. News and the user's own `fields` are
    read only if they are asked for.
    """
    price_paths, table_paths = find_files(path, news)
    members_path, news_path, fields_path = (table_paths.pop(name, None) for name in ("members", "news", "fields"))
    members = _read_members(path, members_path, universe, market) if universe else None
    named = list(dict.fromkeys(ticker_of(canonical_symbol(symbol, market)) for symbol in symbols or []))
    wanted = {*named, *members["symbol"]} if members is not None else set(named) or None

    if index := read_index(path):
        files = [read_fetched(path, index, market, wanted, since)]
    else:
        files = read_price_files(path, price_paths, market, wanted, hints, fields)
    available = {symbol for file in files for symbol in file.symbols}
    dataset = _joined_prices(files, _choose_symbols(path, available, named, wanted, universe))
    if news_path:
        items, skipped_news = read_news(news_path, market, available, since)
        dataset = replace(dataset, news=items, skipped_news=skipped_news)
    tables: dict[str, Any] = {name: read_side_table(file, name, market) for name, file in table_paths.items()}
    actions = [*(tables.pop(name, None) for name in ACTION_TABLES), *(file.actions for file in files)]
    adjusted = {symbol for file in files for symbol in file.adjusted}
    dataset = replace(dataset, members=members, actions=combined_actions(actions, adjusted), **tables)
    if fields_path and fields:
        rows, headings = read_fields_table(fields_path, market, fields)
        dataset = replace(dataset, fields=rows, extra_headings=tuple(dict.fromkeys(dataset.extra_headings + headings)))
    return dataset


def _choose_symbols(
    path: Path, available: set[str], named: list[str], wanted: set[str] | None, universe: str | None
) -> list[str]:
    for symbol in named:
        if symbol not in available:
            raise InputError(f"{path} has no bars for {symbol!r}. {suggest(symbol, available)}")
    chosen = named if named and not universe else sorted(available & (wanted or available))
    if not chosen:
        raise InputError(f"{path} has no bars for any member of {universe!r}. Choose another universe.")
    return chosen


def _joined_prices(files: Sequence[PriceFile], symbols: list[str]) -> Dataset:
    frames = [file.bars.assign(symbol=file.bars["symbol"].cat.set_categories(symbols)) for file in files]
    return Dataset(
        bars=pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True),
        times=np.sort(pd.unique(np.concatenate([file.times for file in files]))),
        skipped=tuple(row for file in files for row in file.skipped),
        assumed={file.path.name: file.assumed for file in files if len(file.bars) and file.assumed},
        extra_headings=tuple(dict.fromkeys(heading for file in files for heading in file.extra_headings)),
    )


def find_files(path: Path, news: bool) -> tuple[list[Path], dict[str, Path]]:
    """Return the price files at a path, and the file of each side table (such as `actions`) by the table's name."""
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not path.is_dir():
            return [path], {}
        files = sorted(
            file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith((".", "~"))
        )
        files = without_copies(files)
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). Check the path.") from None
    table_names = {*SCHEMAS, "bars", "fields", "news"} if news else {*SCHEMAS, "bars", "fields"}
    tables: dict[str, Path] = {}
    for file in files:
        name = stem_of(file).lower()
        if name in _FACTOR_TABLES:
            raise InputError(f"{file} would not be read. Add its values to the bars, as the column adj_factor.")
        if name in table_names and tables.setdefault(name, file) != file:
            raise InputError(f"{path} has both {tables[name].name} and {file.name}. Remove one of them.")
    if "bars" in tables:
        return [tables.pop("bars")], tables
    if is_qlib(path):
        return [path], tables
    if prices := [file for file in files if stem_of(file).lower() not in NOT_PRICES]:
        return prices, tables
    raise InputError(f"{path} holds no prices. Name a folder with bars.parquet, bars.csv or price files.")


def read_side_table(path: Path, name: str, market: Market, extras: Sequence[str] = ()) -> pd.DataFrame:
    """Read the side table `name`, such as `actions`: its known columns with their types, and its `extras` as text."""
    table = open_table(path, SCHEMAS[name], fields=extras)
    frame = typed_table(table, SCHEMAS[name], market)
    frame = frame.assign(**{extra: as_text(table.column(label)) for extra, label in table.fields.items()})
    if name in ACTION_TABLES:
        refuse_unread_actions(table)
        if "dividend" not in frame and "split" not in frame:
            raise InputError(f"{path} has no column for dividend or split. Add or rename one.")
    for column in frame.columns.intersection(["symbol", "merged_into"]):
        frame[column] = frame[column].map(lambda symbol: canonical_symbol(symbol, market)).astype("str")
    return frame


def _read_members(dataset: Path, path: Path | None, universe: str, market: Market) -> pd.DataFrame:
    members = read_side_table(path, "members", market) if path else None
    if members is None and is_qlib(dataset):
        members = read_qlib_members(dataset, market)
        path = dataset / "instruments"
    if members is None:
        raise InputError(
            f"{dataset} has no members table, so the universe {universe!r} is unknown. "
            "Add members.csv (index, symbol, joined, left) to the dataset's folder, or name symbols instead."
        )
    # Taking an absent column for an empty one would put later members into earlier universes.
    if absent := [column for column in ("joined", "left") if column not in members]:
        raise InputError(f"{path} has no column for {', '.join(absent)}. Add it; its cells may be empty.")
    rows = members.loc[members["index"].str.upper() == universe.strip().upper()]
    if rows.empty:
        raise InputError(f"{path} has no index {universe!r}. {suggest(universe, members['index'])}")
    return rows


class BarSpacing(NamedTuple):
    """The usual and the shortest gap between a price file's bars, in seconds."""

    name: str  # of the file
    usual: int
    shortest: int  # zero if there are too few bars to tell

    @classmethod
    def of(cls, file: PriceFile) -> Self:
        if file.daily:
            return cls(file.path.name, DAY, DAY)
        labels = np.unique(seconds_of(file.times))
        shortest = int(np.diff(labels).min()) if len(labels) >= _ENOUGH_TIMES else 0
        return cls(file.path.name, min(interval_of(labels), DAY // 2), shortest)


def iter_price_files(
    paths: Sequence[Path], market: Market, wanted: set[str] | None, hints: Hints | None, fields: Sequence[str]
) -> Iterator[PriceFile]:
    require_within(paths[0].parent, len(paths), MAX_SYMBOLS, "price files")
    for path, named in zip(paths, symbols_in_names(paths, market), strict=True):
        if is_qlib(path):
            yield read_qlib(path, market, wanted, hints, fields)
        else:
            yield read_prices(path, market, wanted, hints, named, fields)


def read_price_files(
    place: Path,
    paths: Sequence[Path],
    market: Market,
    wanted: set[str] | None,
    hints: Hints | None,
    fields: Sequence[str],
) -> list[PriceFile]:
    """Read price files at one common interval. Raise InputError if two files disagree about a symbol's prices."""
    files = [file for file in iter_price_files(paths, market, wanted, hints, fields) if file.symbols]
    if not files:
        raise InputError(f"{place} has a header but no bars. Save or download it again, with its rows.")
    if len(files) == 1:
        return files
    daily = common_interval(place, [BarSpacing.of(file) for file in files if len(file.bars)]) == DAY
    files = [file if file.daily == daily else _in_days(file, market) for file in files]
    files_by_symbol = defaultdict(list)
    for file in files:
        for symbol in file.symbols:
            files_by_symbol[symbol].append(file)
    for symbol, symbol_files in files_by_symbol.items():
        if len(symbol_files) > 1 and (wanted is None or symbol in wanted):
            _require_one_history(symbol, symbol_files)
    return files


def common_interval(place: object, spacings: Sequence[BarSpacing]) -> int:
    """Return the files' shared bar interval, or a day if most are daily. Raise InputError for any other mix."""
    if not spacings or 2 * sum(spacing.usual == DAY for spacing in spacings) > len(spacings):
        return DAY
    finest = min(spacings, key=lambda spacing: spacing.usual)
    coarsest = max(spacings, key=lambda spacing: spacing.shortest)
    if coarsest.shortest > finest.usual:
        longer = "daily" if coarsest.usual == DAY else interval_name(coarsest.usual)
        fix = "Keep each interval in a folder of its own."
        raise InputError(f"{place} mixes {longer} bars ({coarsest.name}) with shorter ones ({finest.name}). {fix}")
    return finest.usual


def _in_days(file: PriceFile, market: Market) -> PriceFile:
    """Return an intraday price file with its bars merged into days, or with no times if it has no bars."""
    if not len(file.bars):
        return replace(file, times=file.times[:0])
    bars = as_days(file.bars, market)
    return replace(file, bars=bars, times=bars["time"].to_numpy(), assumed=file.assumed | {"bars": MERGED})


def _require_one_history(symbol: str, files: list[PriceFile]) -> None:
    """Raise InputError if overlapping files disagree on a symbol's closes, as raw and adjusted prices would."""
    closes = {file.path: file.bars.loc[file.bars["symbol"] == symbol].set_index("time")["close"] for file in files}
    latest = None  # of the files that begin earlier, the one that ends last
    for path in sorted((path for path in closes if len(closes[path])), key=lambda path: closes[path].index.min()):
        if latest and (example := describe_disagreement(closes[latest], closes[path])):
            raise InputError(
                f"{latest} and {path.name} both have {symbol}, but {example}. One may be adjusted. Remove one of them."
            )
        if not latest or closes[path].index.max() > closes[latest].index.max():
            latest = path
