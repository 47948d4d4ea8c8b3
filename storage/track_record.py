"""An account's whole history, read from the ledger into pandas tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from sqlmodel import Session

from paperdesk.evaluation.record import Record
from paperdesk.market.venues import Market
from paperdesk.metrics.account_history import AccountHistory, most_traded
from paperdesk.metrics.factor_returns import AddSizes
from paperdesk.metrics.performance import Performance
from paperdesk.metrics.returns import periods_of

from .accounts import get_settings, settings_versions
from .format8.blocks import BARS
from .ledger import RawConnection
from .recorded_factors import recorded_factors
from .recorded_values import RecordedValues
from .short_rate import recorded_terms, short_rate_drag
from .tables import Account, Books

_STEPS = """SELECT bar, closed_at, equity, cash, benchmark, caught_up, setting_id FROM step
    WHERE account_id = :id ORDER BY bar"""
_POSITION_CHANGES = """SELECT bar, symbol, quantity, price, fee, event = 'trade' AS is_fill FROM entry
    WHERE account_id = :id AND quantity != 0 ORDER BY bar, id"""
_FILLS = """SELECT bar, symbol, quantity, price, fee, spread, impact FROM entry
    WHERE account_id = :id AND event = 'trade' AND quantity != 0 ORDER BY bar, id"""
_PRICES = np.dtype([("mark", float), ("factor", float)])
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True)
class _SummarisedHistory(AccountHistory):
    """A history that keeps the prices of only its most traded symbols, since years of minutes of all would not fit.

    The figures that need every symbol were computed while the prices were read.
    """

    exposures: pd.DataFrame
    is_adjusted: bool

    def exposure(self) -> pd.DataFrame:
        return self.exposures

    def has_adjustments(self) -> bool:
        return self.is_adjusted


def steps_of(session: Session, account: Account) -> pd.DataFrame:
    """Return a table of an account's steps by bar time. `in_sample` marks those up to their model's training end."""
    steps = _read_table(session, account, _STEPS).set_index("time")
    steps = steps.astype({"equity": float, "cash": float, "benchmark": float, "caught_up": bool})
    versions = [get_settings(session, version_id) for version_id in steps["setting_id"].unique().tolist()]
    trained_until = {version.id: version.trained_until(account.market) for version in versions}
    return steps.assign(in_sample=steps["closed_at"] <= steps["setting_id"].map(trained_until.get))


def traded_late(steps: pd.DataFrame) -> np.ndarray:
    """Return a mask of the steps whose orders were decided after their open, which no real account could do."""
    return steps["caught_up"].shift(fill_value=False).to_numpy(bool)


def evidence_periods(steps: pd.DataFrame) -> pd.Index:
    """Return the periods in which no bar is in-sample or was traded late."""
    periods = periods_of(steps.index)
    return periods.unique().difference(periods[traded_late(steps) | steps["in_sample"].to_numpy(bool)])


def record_of(session: Session, account: Account, steps: pd.DataFrame, add_sizes: AddSizes) -> Record:
    """Return an account's returns, edge and fills over its `steps`, of which there must be at least one."""
    terms = recorded_terms(get_settings(session, int(steps["setting_id"].iloc[-1])).config)
    factors = recorded_factors(RawConnection.of(session), account, steps["bar"].tolist(), terms, add_sizes)
    fills = _read_table(session, account, _FILLS)
    fills = fills.astype(dict.fromkeys(["quantity", "price", "fee", "spread", "impact"], float))
    equity = pd.Series(steps["equity"])
    exposure = 1 - pd.Series(steps["cash"]) / equity.where(equity > 0)
    return Record.of(equity, account.initial_cash, exposure, fills, factors, terms)


def history_of(session: Session, account: Account, equity: pd.Series) -> AccountHistory:
    """Return the trades, prices and performance behind an account's equity curve, which must not be empty."""
    changes = _read_table(session, account, _POSITION_CHANGES)
    changes = changes.astype({"quantity": float, "price": float, "fee": float, "is_fill": bool})
    market = cast(Market, account.market)
    cash = account.initial_cash
    totals = session.get_one(Books, (account.id, False)).all_totals()
    config = settings_versions(session, account.id)[-1].config
    totals["short_rate_drag"] = short_rate_drag(RawConnection.of(session), account, config)
    performance = Performance.of(totals, cash, market)
    facts = market, account.currency_rules(), cash, performance

    charted = most_traded(changes)
    exposures, marks, factors = [], [], []
    lowest = highest = np.nan
    held = pd.Series([], dtype=float)
    for period_marks, period_factors in _prices(session, account, equity.index, tuple(changes["symbol"].unique())):
        times = period_marks.index
        opening = {"time": times[0], "symbol": held.index, "quantity": held.to_numpy(), "price": 1.0, "fee": 0.0}
        first, stop = changes["time"].searchsorted(times[0]), changes["time"].searchsorted(times[-1], "right")
        period_changes = pd.concat([pd.DataFrame(opening), changes.iloc[first:stop]])
        period = AccountHistory(*facts, equity.loc[times], period_changes, period_marks, period_factors)
        held = period.holdings().iloc[-1]
        exposures.append(period.exposure())
        lowest, highest = np.fmin(lowest, period_factors.min()), np.fmax(highest, period_factors.max())
        marks.append(period_marks[charted].copy())
        factors.append(period_factors[charted].copy())
    tables = pd.concat(marks), pd.concat(factors), pd.concat(exposures)
    return _SummarisedHistory(*facts, equity, changes, *tables, bool(np.any(highest > lowest)))


def _prices(
    session: Session, account: Account, times: pd.Index, symbols: tuple[str, ...]
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the last recorded marks and adjustment factors as times × symbols, for one period after another."""
    recorded = RecordedValues(RawConnection.of(session), account.id)
    length = _CELLS_AT_ONCE // (len(symbols) + 1) + 1
    carried = {name: np.full(len(symbols), np.nan) for name in _PRICES.names or ()}
    for start in range(0, len(times), length):
        period = times[start : start + length]
        labels = period.to_numpy("datetime64[s]").view("i8")
        prices = np.full((len(period), len(symbols)), np.nan, _PRICES)
        for name, last in carried.items():
            prices[name][0] = last
        if symbols:
            recorded.fill(prices, labels, symbols, recorded.rows(BARS, labels.item(0), labels.item(-1)))
        tables = {name: pd.DataFrame(prices[name], period, pd.Index(symbols)).ffill() for name in carried}
        carried = {name: table.iloc[-1].to_numpy() for name, table in tables.items()}
        yield tables["mark"], tables["factor"]


def _read_table(session: Session, account: Account, query: str) -> pd.DataFrame:
    # This bypasses the ORM, since making an object of each row would take most of a report's time.
    connection: Any = session.connection().connection.driver_connection
    table = pd.read_sql_query(query, connection, params={"id": account.id})
    return table.assign(time=table["bar"].to_numpy("int64").astype("datetime64[s]"))
