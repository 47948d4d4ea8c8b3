"""The files of a dataset's folder, and reading its tables other than the bars."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..errors import InputError, suggest
from ..market.symbols import canonical_symbol
from ..market.venues import Market
from .action_columns import refuse_unread_actions
from .containers import without_copies
from .infer.values import as_text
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


def read_members(dataset: Path, path: Path | None, universe: str, market: Market) -> pd.DataFrame:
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
