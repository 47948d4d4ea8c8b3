"""The short form of a verdict, and how long a record must be for one. `status` reads this, so it imports no numpy."""

from typing import Any

from paperdesk.market.times import DAY, parse_interval

from ...storage.reader import AccountSnapshot
from ...storage.tables import Account

NO_EVIDENCE, TOO_LITTLE = "no evidence", "too little data"
_DAILY_DAYS, _INTRADAY_DAYS = 60, 10


def min_days(account: Account) -> int:
    """Return the trading days of evidence that the account needs."""
    return _DAILY_DAYS if _is_daily(account) else _INTRADAY_DAYS


def may_be_long_enough(account: Account, since: float, until: float) -> bool:
    """Return whether the span between two times could hold that many days, which is cheaper than counting them."""
    return until - since >= (min_days(account) - 2) * DAY


def in_words(verdict: str | None, on_track: bool | None) -> str:
    return (verdict or "not judged yet") + {True: ", on track", False: ", off track", None: ""}[on_track]


def stopped_state(snapshot: AccountSnapshot) -> str | None:
    """Return "archived", "retired", "halted" or "paused" if the agent's decisions no longer add to the record."""
    account = snapshot.account
    if account.archived_at is not None:
        return "archived"
    if not account.configured:
        return "retired"
    if account.fault or (snapshot.books and snapshot.books.all_totals()["halted"]):
        return "halted"
    return "paused" if account.paused else None


def stored_answer(snapshot: AccountSnapshot) -> dict[str, Any]:
    """Return the `verdict`, `on_track` and `days_needed` of an account. All are None while they wait to be judged."""
    if row := snapshot.verdict:
        needed = None if row.verdict == NO_EVIDENCE and stopped_state(snapshot) else row.days_needed
        return {"verdict": row.verdict, "on_track": row.on_track, "days_needed": needed}
    days = 0
    if snapshot.step and snapshot.books:
        totals = snapshot.books.all_totals()
        days = totals["steps"] if _is_daily(snapshot.account) else totals["days"] + 1
    needed = min_days(snapshot.account) - days
    return {
        "verdict": TOO_LITTLE if needed > 0 else None,
        "on_track": None,
        "days_needed": needed if needed > 0 else None,
    }


def _is_daily(account: Account) -> bool:
    return parse_interval(account.interval) >= DAY
