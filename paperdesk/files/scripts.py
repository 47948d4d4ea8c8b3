"""Reading a script: a user's own orders and target weights."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..market.venues import Market
from .cells import Cells
from .columns import plain_heading
from .tables import Kind, Schema, open_table, typed_table
from .values import is_blank, read_text

_OPTIONAL: dict[str, Kind] = {"quantity": "number", "weight": "number", "side": "text"}
_BUYS = (
    "buy b bought bot purchase long cover buytoopen buytoclose buytocover bto btc youbought marketbuy limitbuy "
    "买 买入 买进 证券买入 融资买入 买券还券 买开 买平 开多 平空"
)
_SALES = (
    "sell s sold sld sale short shortsell shortsale sellshort ss selltoopen selltoclose sto stc yousold marketsell "
    "limitsell 卖 卖出 证券卖出 融券卖出 卖券还款 卖开 卖平 开空 平多"
)
_SIGNS = dict.fromkeys(_BUYS.split(), 1) | dict.fromkeys(_SALES.split(), -1)
_POSITION_WORDS = ("long", "short")


def read_script(path: Path, daily: bool, market: Market) -> pd.DataFrame:
    """Return the rows, indexed by line, with the side of each as the sign of its quantity or weight."""
    schema = Schema({"time": "date" if daily else "time", "symbol": "text"}, _OPTIONAL)
    cells = open_table(path, schema, keeps_others=lambda _: True)
    table = typed_table(cells, schema, market)
    if "quantity" not in table and "weight" not in table:
        raise InputError(f"{path} has no column for quantity or weight. Add one of them.")
    table = table.reindex(columns=["time", "symbol", "quantity", "weight"])
    if not (name := _side_column(cells)):
        return table
    words = _words(cells, name)
    signs = words.map(_SIGNS).to_numpy(float)
    amounts = table["quantity"].fillna(table["weight"]).to_numpy()
    faults = {
        "is no side. Write buy or sell, or remove the row.": np.isnan(signs) & (amounts > 0),
        "contradicts the negative number beside it. Correct one of them.": (signs > 0) & (amounts < 0),
        # "Sell" beside a weight may mean a smaller holding, none, or a short one.
        "is no side for a target weight. Write long or short, or give a quantity.": (
            (signs < 0) & (table["weight"].to_numpy() > 0) & ~words.isin(_POSITION_WORDS).to_numpy()
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{cells.quote(name, table.index[rows][0])} {fault}")
    flips = np.where((signs < 0) & (amounts > 0), -1, 1)
    return table.assign(quantity=table["quantity"] * flips, weight=table["weight"] * flips)


def _side_column(cells: Cells) -> str | None:
    """Return the column that says buy or sell, whatever its heading: `Type` may as well say market or limit."""
    names = [name for name in ("side", *cells.others) if name in cells.frame]
    sides = [name for name in names if _holds_sides(cells, name)]
    # Beside buy and sell, long and short name the position that the order opens or closes.
    sides = [name for name in sides if not _words(cells, name).isin([*_POSITION_WORDS, ""]).all()] or sides
    for other in sides[1:]:
        if not _words(cells, other).map(_SIGNS).equals(_words(cells, sides[0]).map(_SIGNS)):
            first, second = (cells.labels.get(name, name) for name in (sides[0], other))
            raise InputError(f"{cells.path}: the columns {first!r} and {second!r} give different sides. Remove one.")
    if sides:
        return sides[0]
    return "side" if "side" in names and not is_blank(cells.column("side")).all() else None


def _holds_sides(cells: Cells, name: str) -> bool:
    """Return whether a column has sides under a side's heading, or else nothing but sides, or both of them."""
    words = _words(cells, name)
    signs = words.loc[words != ""].map(_SIGNS)
    if name == "side" or plain_heading(cells.others[name]).endswith(("type", "类型", "类别")):
        return bool(signs.notna().any())
    is_spelled = words.loc[words != ""].str.len().gt(1) | ~words.loc[words != ""].str.isascii()
    has_both = signs.nunique() == 2
    return bool((has_both and signs.notna().mean() >= 0.5) or (signs.eq(-1).all() and is_spelled.any()))


def _words(cells: Cells, name: str) -> pd.Series:
    """Return a column in lower case without spaces. Under a side's own heading, 1 and -1 are buy and sell."""
    text = read_text(cells.column(name))
    if name == "side":
        text = text.replace({"1": "buy", "+1": "buy", "1.0": "buy", "-1": "sell", "-1.0": "sell"})
    return text.map(plain_heading).astype("str")
