"""Turning the rows that a command prints into a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

Row = Mapping[str, Any]
_TIMES = ("time", "opened", "closed", "first", "last", "last_bar", "session", "trained_until")


def table_of(rows: Iterable[Row], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the rows as a table, with its times in UTC and without a zone. With `columns`, an empty one has them."""
    table = pd.DataFrame(list(rows), columns=None if columns is None else pd.Index(columns))
    for name in table.columns.intersection(_TIMES):
        table[name] = pd.to_datetime(table[name], utc=True, format="ISO8601").dt.tz_localize(None).dt.as_unit("s")
    return table


def by_account(accounts: Mapping[str, Row]) -> pd.DataFrame:
    """Return a row for each account, with those of its figures that are single values."""
    nested = {key for row in accounts.values() for key, value in row.items() if isinstance(value, dict | list | tuple)}
    rows = ({key: row[key] for key in row if key not in (*nested, "account")} for row in accounts.values())
    return table_of(rows).set_axis(pd.Index(list(accounts), name="account"))


def rows_under(accounts: Mapping[str, Row], *keys: str) -> list[Row]:
    """Return the rows that each account lists under these keys, each with the account's name."""
    return [{"account": name} | row for name, account in accounts.items() for key in keys for row in account[key]]
