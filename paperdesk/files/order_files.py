"""Reading a script, which is a table of a user's own orders or target weights, and finding each order's side."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..market.venues import Market
from .columns import plain_heading
from .infer.values import decimal_mark, is_blank, read_flags, read_text
from .order_terms import number_columns, read_order_terms
from .raw_table import RawTable
from .tables import Kind, Schema, open_table, typed_table

_OPTIONAL: dict[str, Kind] = {"quantity": "number", "weight": "number", "side": "text"}
_STATUS_HEADING = re.compile(r".*(?:status|state|状态)")
_NOT_FILLED = r"(?i)cancel|reject|expire|已撤|废单|撤单"
# These give the side only as a whole cell, in lower case without spaces or punctuation.
_BUYS = (
    "b bot bid long cover bto btc longentry entrylong enterlong openlong exitshort shortexit closeshort "
    "多 做多 开多 平空 建仓 加仓"
)
_SALES = (
    "s sld ask short ss sto stc shortentry entryshort entershort openshort exitlong longexit closelong "
    "空 做空 开空 平多 清仓 减仓"
)
_SIGNS: dict[str, int] = {word: sign for words, sign in ((_BUYS, 1), (_SALES, -1)) for word in words.split()}
# Words that give the side wherever they stand in a cell, as in "Sell Limit" and "YOU SOLD APPLE INC".
_BUY_WORD = re.compile(r"\b(?:market|limit)?(?:buy(?:to[a-z]+)?|bought|purchased?|kauf|achat|compra)\b|[买買]")
_SALE_WORD = re.compile(
    r"\b(?:market|limit|short)?(?:sell(?:to[a-z]+|short)?|sold|sale|verkauf|vent[ae]|venda)\b|[卖賣]"
)
_SIGN_MARKS = {"1": 1, "+1": 1, "1.0": 1, "+": 1, "-1": -1, "-1.0": -1, "-": -1}
_POSITION_WORDS = ("long", "short", "多", "空")
_CLOSING_WORDS = ("exit", "close", "平", "平仓")  # a sale or a purchase, depending on what is held

_SIDE_HEADING = re.compile(r".*(?:type|signal|side|direction|类型|类别|信号|方向)|dir|sign")
_NOTE_HEADING = re.compile(r"(?:note|comment|remark|reason|memo)s?|备注")
_FLAG_HEADINGS = {"buy": 1, "isbuy": 1, "isbuyer": 1, "sell": -1, "issell": -1}  # with the sign that "yes" gives


def read_order_file(path: Path, daily: bool, market: Market) -> pd.DataFrame:
    """Return a table of a file's orders, indexed by line, with buy or sell as the sign of a quantity or weight.

    Its columns are time, symbol, quantity, weight and the `order_terms.TERMS`.
    """
    schema = Schema({"time": "date" if daily else "time", "symbol": "text"}, _OPTIONAL, keeps_others=lambda _: True)
    table = open_table(path, schema)
    orders = typed_table(table, schema, market)
    if "quantity" not in orders and "weight" not in orders:
        raise InputError(f"{path} has no column for quantity or weight. Add one of them.")
    orders = orders.reindex(columns=["time", "symbol", "quantity", "weight"])
    _refuse_unplayable_orders(table)
    orders = orders.join(read_order_terms(table, decimal_mark(table, [*schema.numbers, *number_columns(table)])))
    quantities = orders["quantity"].to_numpy()
    sides = _read_sides(table, is_unsigned=bool((quantities > 0).any() and not (quantities < 0).any()))
    if not sides:
        return orders
    name, signs = sides
    amounts = orders["quantity"].fillna(orders["weight"]).to_numpy()
    faults = {
        "is no side. Write buy or sell, or remove the row.": np.isnan(signs) & (amounts > 0),
        "contradicts the negative number beside it. Correct one of them.": (signs > 0) & (amounts < 0),
        # "Sell" beside a weight may mean a smaller holding, none, or a short one.
        "is no side for a target weight. Write long or short, or give a quantity.": (
            (signs < 0) & (orders["weight"].to_numpy() > 0) & ~_names_position(table, name)
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{table.quote(name, orders.index[rows][0])} {fault}")
    flips = np.where((signs < 0) & (amounts > 0), -1, 1)
    return orders.assign(quantity=orders["quantity"] * flips, weight=orders["weight"] * flips)


def _refuse_unplayable_orders(table: RawTable) -> None:
    """Raise InputError for an order that is marked as cancelled, since the file does not say when that was."""
    for name, heading in table.others.items():
        if _STATUS_HEADING.fullmatch(plain_heading(heading)):
            for line in table.frame.index[read_text(table.column(name)).str.contains(_NOT_FILLED)]:
                fix = "Remove the row, or the column if every row is to be played."
                raise InputError(f"{table.quote(name, line)} marks an order that did not fill. {fix}")


def _read_sides(table: RawTable, is_unsigned: bool) -> tuple[str, np.ndarray] | None:
    """Return the name of the buy-or-sell column and its signs (NaN for any other word), or None if there is none.

    `is_unsigned` says that no quantity is negative, so that a sale could show only in such a column.
    """
    signs = {name: _signs(table, name) for name in ("side", *table.others) if name in table.frame}
    sides = [name for name in signs if _holds_sides(table, name, signs[name])]
    if is_unsigned and not sides:
        sides = [name for name in table.others if _may_hold_sales(table, name, signs[name])]
    # Beside buy and sell, long and short name the position that the order opens or closes.
    orders = [name for name in sides if not (_names_position(table, name) | is_blank(table.column(name))).all()]
    if is_unsigned and not orders:
        _refuse_closing_words(table)
    sides = orders or sides
    for other in sides[1:]:
        if not np.array_equal(signs[other], signs[sides[0]], equal_nan=True):
            first, second = (table.labels.get(name, name) for name in (sides[0], other))
            raise InputError(f"{table.path}: the columns {first!r} and {second!r} give different sides. Remove one.")
    if sides:
        return sides[0], signs[sides[0]]
    return ("side", signs["side"]) if "side" in signs and not is_blank(table.column("side")).all() else None


def _names_position(table: RawTable, name: str) -> np.ndarray:
    """Return a mask of a column's cells that say long or short, and so name a position and not an order's side."""
    return _words(table, name).isin(_POSITION_WORDS).to_numpy()


def _holds_sides(table: RawTable, name: str, signs: np.ndarray) -> bool:
    """Return whether a column says buy or sell, by its heading and `signs` (each cell's 1, -1 or NaN for neither)."""
    words, heading = _words(table, name), _heading(table, name)
    if name == "side":
        return bool(np.isfinite(signs).any())
    is_brief = words.str.len().between(1, 12).to_numpy() & ~words.str.isdigit().to_numpy()
    signs = np.where(is_brief, signs, np.nan)[words != ""]
    if heading.endswith(("type", "类型", "类别")):
        return bool(np.isfinite(signs).any())
    has_both = (signs > 0).any() and (signs < 0).any()
    if _NOTE_HEADING.fullmatch(heading):  # a note may speak of a later sale
        return bool(has_both and np.isfinite(signs).all())
    return bool((has_both and np.isfinite(signs).mean() >= 0.5) or ((signs < 0).all() and _is_spelled(words).any()))


def _may_hold_sales(table: RawTable, name: str, signs: np.ndarray) -> bool:
    """Return whether a column shows weaker signs of saying buy or sell, so that not every row is surely a purchase."""
    words, heading = _words(table, name), _heading(table, name)
    if _NOTE_HEADING.fullmatch(heading):
        return bool(np.isfinite(signs).all() and (signs > 0).any() and (signs < 0).any())
    if heading in _FLAG_HEADINGS:
        return bool((signs < 0).any())
    if _SIDE_HEADING.fullmatch(heading):
        are_codes = words.str.fullmatch(r"\d").all() and words.nunique() == 2  # 0 is a purchase in some programs
        if are_codes or ((signs < 0) & (words != "")).any() or ((signs < 0).any() and (signs > 0).any()):
            return True
    is_sale = (signs < 0) & _is_spelled(words) & ~_names_position(table, name)
    return bool(is_sale.any() or words.isin(["buy", "bought", "买入"]).any())


def _refuse_closing_words(table: RawTable) -> None:
    for name in table.others:
        lines = table.frame.index[_words(table, name).isin(_CLOSING_WORDS)]
        if len(lines) and not re.search(r"at$|when|price|fill|time", _heading(table, name)):  # as in "fill at: close"
            raise InputError(f"{table.quote(name, lines[0])} could be a sale or a purchase. Write buy or sell.")


def _signs(table: RawTable, name: str) -> np.ndarray:
    heading, column = _heading(table, name), table.column(name)
    if heading in _FLAG_HEADINGS:
        return _FLAG_HEADINGS[heading] * (2 * read_flags(column) - 1)
    marks = _SIGN_MARKS if _SIDE_HEADING.fullmatch(heading) else {}
    text = read_text(column)
    return text.map({cell: marks.get(cell) or _sign(cell) for cell in text.unique()}).to_numpy(float)


def _sign(cell: str) -> float:
    text = unicodedata.normalize("NFKC", cell).lower().replace("_", " ")
    by_word = bool(_BUY_WORD.search(text)) - bool(_SALE_WORD.search(text))
    return _SIGNS.get(plain_heading(cell)) or by_word or np.nan


def _is_spelled(words: pd.Series) -> np.ndarray:
    """Return a mask of the cells that are words, and not a lone ASCII letter or a number, which may mean anything."""
    return ((words.str.len().gt(1) & ~words.str.isdigit()) | ~words.str.isascii()).to_numpy()


def _heading(table: RawTable, name: str) -> str:
    return plain_heading(table.others.get(name, name))


def _words(table: RawTable, name: str) -> pd.Series:
    return read_text(table.column(name)).map(plain_heading).astype("str")
