"""An account's whole past, from the ledger into tables."""

from typing import Any, cast

import pandas as pd

from paperdesk.market.venues import Market
from paperdesk.metrics.account_history import AccountHistory
from paperdesk.metrics.performance import Performance

from .reader import Reader
from .tables import Account, Books

_EVER_HELD = "SELECT symbol FROM entry WHERE account_id = :id AND quantity != 0"


def steps_of(reader: Reader, account: Account) -> pd.DataFrame:
    """By the bar's time: its `bar`, `closed_at`, `equity`, `benchmark`, `caught_up` and `setting_id`."""
    steps = "bar, closed_at, equity, benchmark, caught_up, setting_id FROM step WHERE account_id = :id ORDER BY bar"
    return _table(reader, account, steps).astype({"caught_up": bool}).set_index("time")


def history_of(reader: Reader, account: Account, equity: pd.Series) -> AccountHistory:
    """Of an account that has taken a step."""
    changes = _table(
        reader,
        account,
        "bar, symbol, quantity, price, fee, event = 'trade' AS is_fill FROM entry "
        "WHERE account_id = :id AND quantity != 0 ORDER BY id",
    ).astype({"quantity": float, "price": float, "fee": float, "is_fill": bool})
    bars = _table(
        reader, account, f"bar, symbol, mark, factor FROM bar WHERE account_id = :id AND symbol IN ({_EVER_HELD})"
    )
    marks, factors = (
        bars.pivot(index="time", columns="symbol", values=name).ffill().reindex(equity.index, method="ffill")
        for name in ("mark", "factor")
    )
    market, cash = cast(Market, account.market), account.initial_cash
    performance = Performance.of(reader.session.get_one(Books, (account.id, False)).all_totals(), cash, market)
    currency = account.currency_rules()
    return AccountHistory(market, currency, cash, performance, equity, changes, marks, factors)


def _table(reader: Reader, account: Account, selection: str) -> pd.DataFrame:
    """Straight from SQLite, since making an object of each row would take most of a report's time."""
    connection: Any = reader.session.connection().connection.driver_connection
    table = pd.read_sql_query(f"SELECT {selection}", connection, params={"id": account.id})
    return table.assign(time=table["bar"].to_numpy("int64").astype("datetime64[s]"))
