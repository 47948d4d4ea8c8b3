"""How long a record must be for a first verdict. `status` reads this, so it imports no numpy."""

from paperdesk.market.times import DAY, parse_interval

from ...storage.tables import Account

_DAILY_DAYS, _INTRADAY_DAYS = 60, 10


def min_days(account: Account) -> int:
    """Return the trading days of evidence that the account needs."""
    return _DAILY_DAYS if parse_interval(account.interval) >= DAY else _INTRADAY_DAYS


def may_be_long_enough(account: Account, since: float, until: float) -> bool:
    """Return whether the span between two times could hold that many days, which is cheaper than counting them."""
    return until - since >= (min_days(account) - 2) * DAY
