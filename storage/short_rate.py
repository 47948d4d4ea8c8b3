"""The short rate on an account's invested capital, which its Sharpe ratio is net of. This needs no numpy."""

from bisect import bisect_right
from datetime import date
from typing import Any

from paperdesk.broker.terms import Terms
from paperdesk.market.times import DAY, day_number

from .ledger import RawConnection
from .tables import Account

_DAYS_A_YEAR = 360  # as in the broker

# Each session's first bar. It seeks from one to the next, so that a year of minutes takes no longer than one of days.
SESSION_OPENINGS = f"""
    WITH RECURSIVE opening(bar) AS (
        SELECT min(bar) FROM step WHERE account_id = ?1
        UNION ALL
        SELECT (SELECT min(bar) FROM step WHERE account_id = ?1 AND bar >= (opening.bar / {DAY} + 1) * {DAY})
        FROM opening WHERE opening.bar NOTNULL
    )"""
# Each session's last step with the next session's first bar.
_NIGHTS = f"""{SESSION_OPENINGS}
    SELECT step.bar / {DAY}, opening.bar / {DAY}, cash, equity FROM opening CROSS JOIN step
    WHERE account_id = ?1 AND equity > 0
        AND step.bar = (SELECT max(bar) FROM step WHERE account_id = ?1 AND bar < opening.bar)
"""


def recorded_terms(config: dict[str, Any]) -> Terms:
    """Return the terms in an account's stored settings that decide its costs and its short rate."""
    keys = "costs", "rates", "slippage", "cost_multiplier"
    return Terms.model_validate({key: config[key] for key in keys if key in config})


def short_rate_drag(ledger: RawConnection, account: Account, config: dict[str, Any]) -> float:
    """Return the broker's total of the same name, over all the account's steps. `config` is its stored settings."""
    terms = recorded_terms(config)
    table = sorted(terms.risk_free_rates(account.currency_rules()).items())
    first_days = [day_number(date.fromisoformat(day)) for day, _ in table]
    drag = 0.0
    for evening, morning, cash, equity in ledger.execute(_NIGHTS, account.id):
        invested = min(1 - cash / equity, terms.max_invested)
        drag += invested * table[bisect_right(first_days, morning) - 1][1] * (morning - evening) / _DAYS_A_YEAR
    return drag
