"""An account's returns as the ledger recorded them, for comparison with another account's."""

from collections.abc import Callable

import pandas as pd

from paperdesk.evaluation.promotion import ReturnSeries
from paperdesk.metrics.returns import period_returns

from ...storage.ledger import OrmSession, RawConnection
from ...storage.steps import RecordedAccount
from ...storage.tables import Account
from ...storage.track_record import steps_of

Returns = Callable[[pd.Series, float], pd.Series]  # from an equity curve and its opening value


def recorded_returns(db: OrmSession, account: Account, to_returns: Returns = period_returns) -> ReturnSeries:
    """Return the account's recorded returns, less the days that were in the training data of the model it traded."""
    steps = steps_of(db, account)
    equity, cash, benchmark = (pd.Series(steps[name]) for name in ("equity", "cash", "benchmark"))
    in_sample_days = pd.DatetimeIndex(steps.loc[steps["in_sample"]].index).floor("D")
    returns = to_returns(equity, account.initial_cash)
    returns = returns.loc[~pd.DatetimeIndex(returns.index).floor("D").isin(in_sample_days)]
    exposure = 1 - cash / equity.where(equity > 0)
    fills = pd.DatetimeIndex(pd.to_datetime(RecordedAccount(RawConnection.of(db), account.id).fill_bars(), unit="s"))
    return ReturnSeries(returns, [to_returns(benchmark, account.initial_cash)], exposure, fills)
