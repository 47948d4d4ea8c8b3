"""An account's whole history, read from the ledger into pandas tables."""

from typing import Any, cast

import numpy as np
import pandas as pd
from sqlmodel import Session

from paperdesk.market.venues import Market
from paperdesk.metrics.account_history import AccountHistory
from paperdesk.metrics.performance import Performance

from .accounts import get_settings
from .format8.blocks import positions_in
from .ledger import RawConnection
from .recorded_values import RecordedValues
from .tables import Account, Books

_STEPS = """SELECT bar, closed_at, equity, cash, benchmark, caught_up, setting_id FROM step
    WHERE account_id = :id ORDER BY bar"""
_POSITION_CHANGES = """SELECT bar, symbol, quantity, price, fee, event = 'trade' AS is_fill FROM entry
    WHERE account_id = :id AND quantity != 0 ORDER BY id"""


def steps_of(session: Session, account: Account) -> pd.DataFrame:
    """Return a table of an account's steps by bar time. `in_sample` marks those up to their model's training end."""
    steps = _read_table(session, account, _STEPS).set_index("time")
    steps = steps.astype({"equity": float, "cash": float, "benchmark": float, "caught_up": bool})
    versions = [get_settings(session, version_id) for version_id in steps["setting_id"].unique().tolist()]
    trained_until = {version.id: version.trained_until(account.market) for version in versions}
    return steps.assign(in_sample=steps["closed_at"] <= steps["setting_id"].map(trained_until.get))


def history_of(session: Session, account: Account, equity: pd.Series) -> AccountHistory:
    """Return the trades, prices and performance behind an account's equity curve, which must not be empty."""
    changes = _read_table(session, account, _POSITION_CHANGES)
    changes = changes.astype({"quantity": float, "price": float, "fee": float, "is_fill": bool})
    marks, factors = _prices(session, account, equity.index, tuple(sorted(set(changes["symbol"].unique()))))
    market = cast(Market, account.market)
    cash = account.initial_cash
    performance = Performance.of(session.get_one(Books, (account.id, False)).all_totals(), cash, market)
    return AccountHistory(market, account.currency_rules(), cash, performance, equity, changes, marks, factors)


def _prices(session: Session, account: Account, times: pd.Index, symbols: tuple[str, ...]) -> list[pd.DataFrame]:
    """Return two tables of times × symbols: the last recorded marks, and their adjustment factors."""
    labels = times.to_numpy("datetime64[s]").view("i8")
    tables = {name: np.full((len(times), len(symbols)), np.nan) for name in ("mark", "factor")}
    recorded = RecordedValues(RawConnection.of(session), account.id)
    for label, listed, bars in recorded.bars(labels.item(0), labels.item(-1)) if symbols else ():
        row = labels.searchsorted(label)
        positions = positions_in(listed, symbols)
        for name, table in tables.items():
            np.copyto(table[row], bars[name].take(positions), where=positions >= 0)
    return [pd.DataFrame(table, times, pd.Index(symbols), copy=False).ffill() for table in tables.values()]


def _read_table(session: Session, account: Account, query: str) -> pd.DataFrame:
    # This bypasses the ORM, since making an object of each row would take most of a report's time.
    connection: Any = session.connection().connection.driver_connection
    table = pd.read_sql_query(query, connection, params={"id": account.id})
    return table.assign(time=table["bar"].to_numpy("int64").astype("datetime64[s]"))
