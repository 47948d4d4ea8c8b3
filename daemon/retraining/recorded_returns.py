"""An account's returns as the ledger recorded them, for comparison with another account's."""

from collections.abc import Callable

import pandas as pd

from paperdesk.evaluation.promotion import ReturnSeries
from paperdesk.metrics.returns import period_returns

from ...storage.accounts import settings_versions
from ...storage.ledger import OrmSession, RawConnection
from ...storage.steps import RecordedAccount
from ...storage.tables import Account

Returns = Callable[[pd.Series, float], pd.Series]  # from an equity curve and its opening value


def recorded_returns(db: OrmSession, account: Account, to_returns: Returns = period_returns) -> ReturnSeries:
    """Return the account's recorded returns, less the days that were in the training data of the model it traded."""
    recorded = RecordedAccount(RawConnection.of(db), account.id)
    columns = ["bar", "closed_at", "setting_id", "equity", "cash", "benchmark"]
    steps = pd.DataFrame(recorded.step_columns(*columns), columns=columns, dtype=float)
    steps.index = pd.to_datetime(steps["bar"].astype("int64"), unit="s")
    equity, cash, benchmark = (pd.Series(steps[name]) for name in ("equity", "cash", "benchmark"))

    trained_until = {version.id: version.trained_until(account.market) for version in settings_versions(db, account.id)}
    is_in_sample = steps["closed_at"] <= steps["setting_id"].map(lambda version_id: trained_until[int(version_id)])
    in_sample_days = pd.DatetimeIndex(steps.loc[is_in_sample].index).floor("D")
    returns = to_returns(equity, account.initial_cash)
    returns = returns.loc[~pd.DatetimeIndex(returns.index).floor("D").isin(in_sample_days)]

    exposure = 1 - cash / equity.where(equity > 0)
    fills = pd.DatetimeIndex(pd.to_datetime(recorded.fill_bars(), unit="s"))
    return ReturnSeries(returns, [to_returns(benchmark, account.initial_cash)], exposure, fills)
