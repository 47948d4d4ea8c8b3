"""A dataset folder, a price file or a folder of price files, read into memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.market.venues import Market

from ..market.symbols import canonical_symbol, ticker_of
from .action_columns import combined_actions, refuse_unread_actions
from .containers import without_copies
from .fetched import read_fetched, read_index
from .fields import read_fields_table
from .folders import read_price_files
from .infer.hints import Assumed, Guessed, Hints
from .infer.values import as_text
from .news import read_news
from .qlib import is_qlib, read_qlib_members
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


@dataclass(frozen=True)
class Dataset:
    """Typed tables. Bars come in any order, may repeat, and have not been judged."""

    bars: pd.DataFrame
    times: np.ndarray | None = None  # Of the whole dataset, so that choosing symbols keeps its calendar.
    actions: pd.DataFrame | None = None
    series: pd.DataFrame | None = None
    securities: pd.DataFrame | None = None
    members: pd.DataFrame | None = None
    skipped: tuple[str, ...] = ()
    news: pd.DataFrame | None = None  # symbol, time and headline; perhaps body and received_at
    skipped_news: Mapping[str, int] = field(default_factory=dict)  # how many items, for each cause
    assumed: Mapping[str, Mapping[str, Assumed]] = field(default_factory=dict)  # of each price file, by its name
    fields: pd.DataFrame | None = None  # symbol, known_at in UTC, perhaps period_end, and the user's own columns
    extra_headings: tuple[str, ...] = ()  # of all the columns that could be asked for as fields

    @property
    def guesses(self) -> tuple[str, ...]:
        """In words. A dataset's own `bars` follow the defaults by its layout, so those are no guess."""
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
    """The bars of `symbols`, and of everything that was ever in the index `universe`, or else of all symbols.

    Of a dataset that a feed filled, bars before the time `since` may be left out.
    News and the user's own `fields` are read only if they are asked for.
    """
    price_paths, table_paths = find_files(path, news)
    members_path, news_path = table_paths.pop("members", None), table_paths.pop("news", None)
    fields_path = table_paths.pop("fields", None)
    members = _read_members(path, members_path, universe, market) if universe else None
    named = list(dict.fromkeys(ticker_of(canonical_symbol(symbol, market)) for symbol in symbols or []))
    wanted = {*named, *members["symbol"]} if members is not None else set(named) or None

    index = read_index(path)
    files = (
        [read_fetched(path, index, market, wanted, since)]
        if index
        else read_price_files(path, price_paths, market, wanted, hints, fields)
    )
    available = {symbol for file in files for symbol in file.symbols}
    for symbol in named:
        if symbol not in available:
            raise InputError(f"{path} has no bars for {symbol!r}. {suggest(symbol, available)}")
    chosen = named if named and not universe else sorted(available & (wanted or available))
    if not chosen:
        raise InputError(f"{path} has no bars for any member of {universe!r}. Choose another universe.")

    frames = [file.bars.assign(symbol=file.bars["symbol"].cat.set_categories(chosen)) for file in files]
    frames = [frame for frame in frames if len(frame)] or frames
    items, skipped_news = read_news(news_path, market, available, since) if news_path else (None, {})
    tables = {name: read_side_table(table, name, market) for name, table in table_paths.items()}
    listed = [*(tables.pop(name, None) for name in ACTION_TABLES), *(file.actions for file in files)]
    own = read_fields_table(fields_path, market, fields) if fields_path and fields else None
    headings = [*(heading for file in files for heading in file.extra_headings), *(own.headings if own else ())]
    return Dataset(
        bars=pd.concat(frames, ignore_index=True),
        times=np.sort(pd.unique(np.concatenate([file.times for file in files]))),
        actions=combined_actions(listed, {symbol for file in files for symbol in file.adjusted}),
        members=members,
        skipped=tuple(row for file in files for row in file.skipped),
        news=items,
        skipped_news=skipped_news,
        assumed={file.path.name: file.assumed for file in files if len(file.bars) and file.assumed},
        fields=own.rows if own else None,
        extra_headings=tuple(dict.fromkeys(headings)),
        **tables,
    )


def find_files(path: Path, news: bool) -> tuple[list[Path], dict[str, Path]]:
    """The price files, and the file of each other table."""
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
    tables: dict[str, Path] = {}
    for file in files:
        name = stem_of(file).lower()
        if name in _FACTOR_TABLES:
            raise InputError(f"{file} would not be read. Add its values to the bars, as the column adj_factor.")
        if name in (*SCHEMAS, "bars", "fields", *["news"] * news) and tables.setdefault(name, file) != file:
            raise InputError(f"{path} has both {tables[name].name} and {file.name}. Remove one of them.")
    if "bars" in tables:
        return [tables.pop("bars")], tables
    if is_qlib(path):
        return [path], tables
    if prices := [file for file in files if stem_of(file).lower() not in NOT_PRICES]:
        return prices, tables
    raise InputError(f"{path} holds no prices. Name a folder with bars.parquet, bars.csv or price files.")


def read_side_table(path: Path, name: str, market: Market, extras: Sequence[str] = ()) -> pd.DataFrame:
    """Return a table's known columns with their types, and its `extras` as text."""
    table = open_table(path, SCHEMAS[name], fields=extras)
    frame = typed_table(table, SCHEMAS[name], market)
    frame = frame.assign(**{extra: as_text(table.column(label)) for extra, label in table.fields.items()})
    if name in ACTION_TABLES:
        refuse_unread_actions(table)
    if name in ACTION_TABLES and "dividend" not in frame and "split" not in frame:
        raise InputError(f"{path} has no column for dividend or split. Add or rename one.")
    for column in frame.columns.intersection(["symbol", "merged_into"]):
        frame[column] = frame[column].map(lambda symbol: canonical_symbol(symbol, market)).astype("str")
    return frame


def _read_members(dataset: Path, path: Path | None, universe: str, market: Market) -> pd.DataFrame:
    members = read_side_table(path, "members", market) if path else None
    if members is None and is_qlib(dataset):
        members, path = read_qlib_members(dataset, market), dataset / "instruments"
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
