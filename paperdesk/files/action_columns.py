"""Reading the dividends and splits that a price file lists in its own columns, and joining tables of such actions."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..market.bars import local_times
from ..market.venues import VENUES, Market
from .columns import plain_heading
from .infer.hints import Assumed, Guessed
from .infer.values import as_text, is_blank
from .raw_table import RawTable
from .tables import FIXES

ACTION_COLUMNS = ("dividend", "split")
# Headings that name an action in units that differ by vendor, such as new shares for each ten.
_LIKE_AN_ACTION = {
    "dividend": re.compile(r"(?!.*(?:yield|date|ttm|日|率)).*(?:dividend|distribution|分红|派息|红利)|dps$"),
    "split": re.compile(r"(?!.*(?:adj|date|日)).*(?:split|bonus|stkdiv|stockdividend|送股|送转|转增|拆股|拆分)"),
}
# In an `actions` table, these can mean nothing else.
_BARE_HEADINGS = {"dividend": ("amount", "cash"), "split": ("ratio", "factor", "numerator")}
_LIKE_AN_ADJUSTMENT = re.compile(r".*(?:adj(?!ustflag|.*vol)|hfq|qfq|复权(?!状态))|cfac|factor$|ratio$")
_EX_DATE = re.compile(r"ex(?:div|dividend)?date|除权除息日")
_FIXES = {
    "dividend": "dividends. Head it 'dividend', and give cash for one share.",
    "split": "splits or bonus shares. Head it 'split', and give new shares per old one: 1.3 for three bonus shares "
    "for each ten.",
}
_MIN_REPEATS = 10


def has_train_test_column(table: RawTable) -> bool:
    """Return whether a table's `split` column holds labels such as train or test, and not stock splits."""
    if "split" not in table.frame:
        return False
    column = table.column("split")
    return not is_blank(column).any() and bool(as_text(column).str.isalpha().all())


def unread_actions(table: RawTable) -> dict[str, Assumed]:
    """Return {"actions": a note} if a price file has an unread column like dividends, splits or factors, or else {}."""
    headings = [heading for name in ACTION_COLUMNS for heading in _unread_headings(table, name)]
    if not table.frame.columns.isin([*ACTION_COLUMNS, "adj_close", "adj_factor", "pre_close"]).any():
        headings += [heading for heading in table.header if _LIKE_AN_ADJUSTMENT.match(plain_heading(heading))]
    because = "it is not headed dividend, split, adj_close or adj_factor"
    return {"actions": Guessed(f"the column {join_names(map(repr, headings), 3)}", because)} if headings else {}


def refuse_unread_actions(table: RawTable) -> None:
    """Raise InputError if an `actions` table has amounts under a heading of unclear unit, or two date columns."""
    for name, fix in _FIXES.items():
        for heading in _unread_headings(table, name, _BARE_HEADINGS[name]):
            raise InputError(f"{table.path}: the column {heading!r} seems to list {fix}")
    headings = list(map(plain_heading, table.header))
    if "date" in headings and any(map(_EX_DATE.fullmatch, headings)):
        raise InputError(f"{table.path} has a column for the ex-date beside the one headed 'date'. Remove the latter.")


def _unread_headings(table: RawTable, name: str, also: Collection[str] = ()) -> list[str]:
    if name in table.frame:
        return []
    plain = {heading: plain_heading(heading) for heading in table.header}
    return [heading for heading, words in plain.items() if _LIKE_AN_ACTION[name].match(words) or words in also]


def actions_in(table: RawTable, bars: pd.DataFrame, daily: bool, market: Market) -> pd.DataFrame | None:
    """Return a price file's dividends and splits as an `actions` table, or None if it lists none."""
    if not (names := [name for name in ACTION_COLUMNS if name in bars]):
        return None
    for name in names:
        unread = table.column(name).loc[np.isnan(bars[name].to_numpy())]
        unread = unread.loc[~is_blank(unread)]
        if len(unread):
            raise InputError(f"{table.quote(name, unread.index[0])} {FIXES['number']}")
    values = bars.reindex(columns=ACTION_COLUMNS).fillna(0).replace({"split": {0: 1}})
    rows = ((values["dividend"] != 0) | (values["split"] != 1)).to_numpy()
    if not rows.any():
        return None
    paid = values["dividend"].to_numpy()
    if daily and ((paid[1:] == paid[:-1]) & (paid[1:] > 0)).sum() >= max(_MIN_REPEATS, len(paid) / 2):
        raise InputError(
            f"{table.path} repeats its dividends from day to day, so each would be paid many times. "
            "Give a dividend on its ex-date alone, or rename the column."
        )
    times = local_times(bars.loc[rows, "time"], "UTC" if daily else VENUES[market].zone)
    actions = values.loc[rows].assign(symbol=bars.loc[rows, "symbol"].astype("str"), date=times.normalize())
    # An intraday file may repeat the day's action on each of its bars.
    return actions.drop_duplicates(["symbol", "date"], keep="last").reset_index(drop=True)


def combined_actions(tables: Sequence[pd.DataFrame | None], adjusted: Collection[str]) -> pd.DataFrame | None:
    """Join `actions` tables, taking each action from the first table that has it. Return None if all are None.

    The actions of the `adjusted` symbols are left out, since their prices already reflect them.
    """
    if not (present := [table for table in tables if table is not None]):
        return None
    actions = present[0]
    if len(present) > 1:
        actions = pd.concat(present, keys=range(len(present)), names=["table", None]).reset_index("table")
        actions = actions.reset_index(drop=True)
        for name, no_action in (("dividend", [0]), ("split", [0, 1])):
            if name in actions:
                sources = actions["table"].where(actions[name].notna() & ~actions[name].isin(no_action))
                first = sources.groupby([actions["symbol"], actions["date"]]).transform("min")
                actions[name] = actions[name].where(sources == first)
        actions = actions.drop(columns="table").loc[actions.filter(ACTION_COLUMNS).notna().any(axis=1)]
    return actions.loc[~actions["symbol"].isin(list(adjusted))]
