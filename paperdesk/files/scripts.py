"""Reading a script, which is a table of a user's own orders or target weights."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..market.venues import Market
from .columns import plain_heading
from .infer.values import read_numbers, read_text
from .raw_table import RawTable
from .sides import names_position, read_sides
from .tables import Kind, Schema, open_table, typed_table

_OPTIONAL: dict[str, Kind] = {"quantity": "number", "weight": "number", "side": "text"}
_STATUS_HEADING = re.compile(r".*(?:status|state|状态)")
_CONDITION_HEADING = re.compile(r"(?:limit|lmt|stop|stoploss|takeprofit|trigger)(?:price)?|限价|止损价|止盈价")
_NOT_FILLED = r"(?i)cancel|reject|expire|已撤|废单|撤单"


def read_script(path: Path, daily: bool, market: Market) -> pd.DataFrame:
    """Read a script's orders, indexed by line, with buy or sell as the sign of each quantity or weight."""
    schema = Schema({"time": "date" if daily else "time", "symbol": "text"}, _OPTIONAL, keeps_others=lambda _: True)
    table = open_table(path, schema)
    orders = typed_table(table, schema, market)
    if "quantity" not in orders and "weight" not in orders:
        raise InputError(f"{path} has no column for quantity or weight. Add one of them.")
    orders = orders.reindex(columns=["time", "symbol", "quantity", "weight"])
    _refuse_unplayable_orders(table)
    quantities = orders["quantity"].to_numpy()
    sides = read_sides(table, is_unsigned=bool((quantities > 0).any() and not (quantities < 0).any()))
    if not sides:
        return orders
    name, signs = sides
    amounts = orders["quantity"].fillna(orders["weight"]).to_numpy()
    faults = {
        "is no side. Write buy or sell, or remove the row.": np.isnan(signs) & (amounts > 0),
        "contradicts the negative number beside it. Correct one of them.": (signs > 0) & (amounts < 0),
        # "Sell" beside a weight may mean a smaller holding, none, or a short one.
        "is no side for a target weight. Write long or short, or give a quantity.": (
            (signs < 0) & (orders["weight"].to_numpy() > 0) & ~names_position(table, name)
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"{table.quote(name, orders.index[rows][0])} {fault}")
    flips = np.where((signs < 0) & (amounts > 0), -1, 1)
    return orders.assign(quantity=orders["quantity"] * flips, weight=orders["weight"] * flips)


def _refuse_unplayable_orders(table: RawTable) -> None:
    """Raise InputError for a cancelled order, or a limit or stop price, since every order fills at the next open."""
    for name, heading in table.others.items():
        if _STATUS_HEADING.fullmatch(plain_heading(heading)):
            for line in table.frame.index[read_text(table.column(name)).str.contains(_NOT_FILLED)]:
                raise InputError(
                    f"{table.quote(name, line)} marks an order that did not fill. "
                    "Remove the row, or the column if every row is to be played."
                )
    for name, heading in table.others.items():
        if _CONDITION_HEADING.fullmatch(plain_heading(heading)):
            for line in table.frame.index[read_numbers(table.column(name), ".") > 0]:
                raise InputError(
                    f"{table.quote(name, line)} sets a price, but every order fills at the next open. "
                    "Remove the column to accept that."
                )
