"""An account's whole history, read from the ledger into pandas tables."""

from typing import Any, cast

import pandas as pd
from sqlmodel import Session

from paperdesk.market.venues import Market
from paperdesk.metrics.account_history import AccountHistory
from paperdesk.metrics.performance import Performance

from .accounts import settings_versions
from .ledger import RawConnection
from .short_rate import short_rate_drag
from .tables import Account, Books

_STEPS = """SELECT bar, closed_at, equity, cash, benchmark, caught_up, setting_id FROM step
    WHERE account_id = :id ORDER BY bar"""
_POSITION_CHANGES = """SELECT bar, symbol, quantity, price, fee, event = 'trade' AS is_fill FROM entry
    WHERE account_id = :id AND quantity != 0 ORDER BY id"""
_BARS_OF_HELD_SYMBOLS = """SELECT bar, symbol, mark, factor FROM bar
    WHERE account_id = :id AND symbol IN (SELECT symbol FROM entry WHERE account_id = :id AND quantity != 0)"""


def steps_of(session: Session, account: Account) -> pd.DataFrame:
    """Return a table of an account's steps by bar time. `in_sample` marks those up to their model's training end."""
    steps = _read_table(session, account, _STEPS).set_index("time")
    steps = steps.astype({"equity": float, "cash": float, "benchmark": float, "caught_up": bool})
    versions = settings_versions(session, account.id)
    trained_until = {version.id: version.trained_until(account.market) for version in versions}
    return steps.assign(in_sample=steps["closed_at"] <= steps["setting_id"].map(trained_until.get))


def history_of(session: Session, account: Account, equity: pd.Series) -> AccountHistory:
    """Return the trades, prices and performance behind an account's equity curve, which must not be empty."""
    changes = _read_table(session, account, _POSITION_CHANGES)
    changes = changes.astype({"quantity": float, "price": float, "fee": float, "is_fill": bool})
    bars = _read_table(session, account, _BARS_OF_HELD_SYMBOLS)
    marks, factors = (
        bars.pivot(index="time", columns="symbol", values=name).ffill().reindex(equity.index, method="ffill")
        for name in ("mark", "factor")
    )
    market = cast(Market, account.market)
    cash = account.initial_cash
    totals = session.get_one(Books, (account.id, False)).all_totals()
    config = settings_versions(session, account.id)[-1].config
    totals["short_rate_drag"] = short_rate_drag(RawConnection.of(session), account, config)
    performance = Performance.of(totals, cash, market)
    return AccountHistory(market, account.currency_rules(), cash, performance, equity, changes, marks, factors)


def _read_table(session: Session, account: Account, query: str) -> pd.DataFrame:
    # This bypasses the ORM, since making an object of each row would take most of a report's time.
    connection: Any = session.connection().connection.driver_connection
    table = pd.read_sql_query(query, connection, params={"id": account.id})
    return table.assign(time=table["bar"].to_numpy("int64").astype("datetime64[s]"))
