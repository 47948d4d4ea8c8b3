"""The dividends and splits that a price file lists in columns of its own."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError, listing
from ..market.venues import VENUES, Market
from .cells import Cells
from .columns import plain_heading
from .hints import Assumed, Guessed
from .tables import FIXES
from .values import as_text, is_blank

ACTION_COLUMNS = ("dividend", "split")
# Headings that name an action in units that differ by vendor, such as new shares for each ten.
_LIKE_AN_ACTION = {
    "dividend": re.compile(r"(?!.*(?:yield|date|ttm|日|率)).*(?:dividend|分红|派息)"),
    "split": re.compile(r"(?!.*(?:adj|date|日)).*(?:split|bonus|stkdiv|stockdividend|送股|送转|转增)"),
}


def without_sample_labels(cells: Cells) -> Cells:
    """Return the cells less a `split` column that has a word in every row, such as train or test."""
    if "split" not in cells.frame or is_blank(column := cells.column("split")).any():
        return cells
    return replace(cells, frame=cells.frame.drop(columns="split")) if as_text(column).str.isalpha().all() else cells


def unread_actions(cells: Cells) -> dict[str, Assumed]:
    """Return a note if a price file has a column that seems to hold actions, and is not read."""
    if not (headings := [heading for name in ACTION_COLUMNS for heading in _unread_headings(cells, name)]):
        return {}
    return {"actions": Guessed(f"the column {listing(map(repr, headings), 3)}", "it is not headed dividend or split")}


def refuse_unread_splits(cells: Cells) -> None:
    """Refuse an `actions` table that seems to list splits under a heading that does not give their unit."""
    for heading in _unread_headings(cells, "split"):
        raise InputError(
            f"{cells.path}: the column {heading!r} seems to list splits or bonus shares. Head it 'split', and give "
            "new shares per old one: 1.3 for three bonus shares for each ten."
        )


def _unread_headings(cells: Cells, name: str) -> list[str]:
    if name in cells.frame:
        return []
    return [heading for heading in cells.header if _LIKE_AN_ACTION[name].match(plain_heading(heading))]


def actions_in(cells: Cells, bars: pd.DataFrame, daily: bool, market: Market) -> pd.DataFrame | None:
    """Return the rows that have an action as an `actions` table, or None if none has."""
    if not (names := [name for name in ACTION_COLUMNS if name in bars]):
        return None
    for name in names:
        unread = cells.column(name).loc[np.isnan(bars[name].to_numpy())]
        if len(unread := unread.loc[~is_blank(unread)]):
            raise InputError(f"{cells.quote(name, unread.index[0])} {FIXES['number']}")
    values = bars.reindex(columns=ACTION_COLUMNS).fillna(0).replace({"split": {0: 1}})
    rows = ((values["dividend"] != 0) | (values["split"] != 1)).to_numpy()
    if not rows.any():
        return None
    times = bars.loc[rows, "time"]
    if not daily:
        times = times.dt.tz_localize("UTC").dt.tz_convert(VENUES[market].zone).dt.tz_localize(None)
    actions = values.loc[rows].assign(symbol=bars.loc[rows, "symbol"].astype("str"), date=times.dt.normalize())
    # An intraday file may repeat the day's action on each of its bars.
    return actions.drop_duplicates(["symbol", "date"], keep="last").reset_index(drop=True)


def combined_actions(tables: Sequence[pd.DataFrame | None], adjusted: Collection[str]) -> pd.DataFrame | None:
    """Return each action once, from the first table that has it, and none of a symbol whose prices hold them."""
    if not (given := [table for table in tables if table is not None]):
        return None
    actions = given[0]
    if len(given) > 1:
        actions = pd.concat(given, keys=range(len(given)), names=["table", None]).reset_index("table")
        actions = actions.reset_index(drop=True)
        for name, nothing in (("dividend", [0]), ("split", [0, 1])):
            if name in actions:
                sources = actions["table"].where(actions[name].notna() & ~actions[name].isin(nothing))
                first = sources.groupby([actions["symbol"], actions["date"]]).transform("min")
                actions[name] = actions[name].where(sources == first)
        actions = actions.drop(columns="table").loc[actions.filter(ACTION_COLUMNS).notna().any(axis=1)]
    return actions.loc[~actions["symbol"].isin(list(adjusted))]
