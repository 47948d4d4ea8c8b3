"""Checking an account's chain of hashes, which shows edits to the ledger that change no outcome of a replay."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from paperdesk.errors import InputError
from paperdesk.reporting.text import bar_label

from ...storage.format8.chain import first_link
from ...storage.format10.chain import are_waiting_orders_intact, links_after, next_recorded_bar
from ...storage.ledger import RawConnection
from ...storage.recorded_values import RecordedValues
from ...storage.steps import UNREADABLE_ROW_ERRORS, RecordedAccount
from ...storage.tables import Account

_STEPS_AT_ONCE = 128
_MIN_DIGITS = 16  # a forger could try edits until a shorter start of the hash came out the same


def parse_hash(text: str) -> str:
    """Return a step's hash, or the start of one, in lower case. Raise InputError if the text is neither."""
    if not re.fullmatch(f"[0-9a-f]{{{_MIN_DIGITS},64}}", digits := text.strip().lower()):
        fix = f"Give the 64 digits from a daily digest or from `verify`, or at least the first {_MIN_DIGITS}."
        raise InputError(f"--hash {text!r} is not a step's hash. {fix}")
    return digits


def find_hash(ledger: RawConnection, accounts: Sequence[Account], prefix: str) -> dict[str, str] | None:
    """Return the `account` and `time` of the step whose stored hash starts with `prefix`, or None if none does."""
    for account in accounts:
        if (bar := RecordedAccount(ledger, account.id).bar_with_hash(prefix)) is not None:
            return {"account": account.name, "time": bar_label(bar, account.interval)}
    return None


def missing_account_ids(accounts: Sequence[Account]) -> list[int]:
    """Return the first id of each gap among all of a desk's accounts, which are numbered from 1 and never deleted."""
    ids = [0, *(account.id for account in accounts)]
    return [before + 1 for before, after in pairwise(ids) if after > before + 1]


def first_edit(ledger: RawConnection, account: Account) -> dict[str, Any] | None:
    """Return the `time` and `what` of the first place where an account's record contradicts its hashes, or None."""
    try:
        bars = {
            "inputs": RecordedValues(ledger, account.id).first_altered_bar(),
            "step": _first_broken_link(ledger, account.id),
            "waiting orders": _bar_of_altered_orders(ledger, account),
        }
        edits = [(bar, what) for what, bar in bars.items() if bar is not None]
        if not edits:
            return None
        bar, what = min(edits)
        return {"time": bar_label(bar, account.interval), "what": what}
    except (*UNREADABLE_ROW_ERRORS, OverflowError):  # such as a bar's label that is no time
        return {"time": bar_label(int(account.started_at), account.interval), "what": "step"}


def _first_broken_link(ledger: RawConnection, account_id: int) -> int | None:
    """Return the first bar whose step has the wrong hash, or is missing though other rows of it remain, or None."""
    connection = ledger.connection
    last = first_link(connection, account_id)
    while links := links_after(connection, account_id, last, _STEPS_AT_ONCE):
        for link in links:
            if link.hash != link.stored_hash:
                next_bar = next_recorded_bar(connection, account_id, last)
                return link.bar if next_bar is None else min(next_bar, link.bar)
            last = link
    return next_recorded_bar(connection, account_id, last)


def _bar_of_altered_orders(ledger: RawConnection, account: Account) -> int | None:
    """Return the newest step's bar if the waiting orders are not those that it left, and else None."""
    if are_waiting_orders_intact(ledger.connection, account.id):
        return None
    return RecordedAccount(ledger, account.id).last_bar() or int(account.started_at)
