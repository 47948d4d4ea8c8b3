"""An account's recorded steps, as a track to compare with another's."""

from collections.abc import Callable

import pandas as pd
from sqlmodel import Session, col, select

from paperdesk.evaluation.promotion import ReturnSeries
from paperdesk.metrics.returns import period_returns

from ...storage.tables import Account, Entry, SettingsVersion, Step

Returns = Callable[[pd.Series, float], pd.Series]


def recorded_track(session: Session, account: Account, by_period: Returns = period_returns) -> ReturnSeries:
    """Without the days on which its model was trained."""
    fields = "bar", "closed_at", "setting_id", "equity", "cash", "benchmark"
    query = Step.metadata.tables["step"].select().with_only_columns(*(getattr(Step, name) for name in fields))
    rows = session.connection().execute(query.where(col(Step.account_id) == account.id).order_by(col(Step.bar)))
    steps = pd.DataFrame(list(map(tuple, rows)), columns=list(fields), dtype=float)
    steps.index = pd.to_datetime(steps["bar"].astype("int64"), unit="s")
    equity, cash, benchmark = (pd.Series(steps[name]) for name in fields[3:])

    settings = session.exec(select(SettingsVersion).where(SettingsVersion.account_id == account.id))
    trained_until = {setting.id: setting.trained_until(account.market) for setting in settings}
    seen = steps.loc[steps["closed_at"] <= steps["setting_id"].map(lambda number: trained_until[int(number)])].index
    returns = by_period(equity, account.initial_cash)
    returns = returns.loc[~pd.DatetimeIndex(returns.index).floor("D").isin(pd.DatetimeIndex(seen).floor("D"))]

    filled = Entry.account_id == account.id, Entry.event == "trade", Entry.quantity != 0
    fills = pd.DatetimeIndex(pd.to_datetime(list(session.exec(select(Entry.bar).where(*filled))), unit="s"))
    return ReturnSeries(
        returns, [by_period(benchmark, account.initial_cash)], 1 - cash / equity.where(equity > 0), fills
    )
