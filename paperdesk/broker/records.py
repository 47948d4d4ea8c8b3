"""The arrays that the compiled broker works on."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..market.bars import Record, Records
from .rates import RATE_NAMES

# Nothing in the broker allocates, so it needs no reference counts, which would cost more than the work.
NO_COUNTS: dict[str, Any] = {"_nrt": False}
compiled = njit(error_model="numpy", **NO_COUNTS)


def _record(*groups: dict[str, str]) -> np.dtype:
    return np.dtype([field for group in groups for field in group.items()], align=True)


# What the ledger keeps of an account; the rest follows from its terms.
ACCOUNT_STATE = {
    "cash": "f8",
    "equity": "f8",
    "peak": "f8",
    "halt_peak": "f8",  # the peak since the account last resumed
    "max_drawdown": "f8",
    "fees": "f8",
    "slippage": "f8",
    "borrow": "f8",
    "taxes": "f8",
    "dividends": "f8",
    "turnover": "f8",  # the sum of each fill's value over the equity then
    "fills": "i8",
    "steps": "i8",
    "day_start_equity": "f8",
    "days": "i8",  # finished days, whose returns are in the two sums
    "return_sum": "f8",
    "return_squares": "f8",
    "day": "i4",
    "date": "i4",
    "day_trade_1": "i4",  # the weekday numbers of the last three day trades, newest first
    "day_trade_2": "i4",
    "day_trade_3": "i4",
    "halted": "i1",  # a Reason
    "together": "?",  # the waiting requests all fill, or none does
    "unlevered": "?",  # the waiting weights are long and sum to at most 1, so nothing is borrowed
}
_ACCOUNT_TERMS = {
    "scale": "f8",  # smallest units in one of the currency
    "slip": "f8",
    "volume_cap": "f8",
    "haircut": "f8",
    "stop_loss": "f8",  # risk limits are infinite when off
    "take_profit": "f8",
    "position_cap": "f8",
    "gross_exposure": "f8",
    "drawdown_halt": "f8",
    "market": "i1",
}
ACCOUNT = _record({"row": "i8", "entries": "i8"}, ACCOUNT_STATE, _ACCOUNT_TERMS)
US, CN, CRYPTO = range(3)

POSITION_STATE = {
    "quantity": "f8",
    "amount": "f8",  # of the request
    "receivable": "f8",
    "entry": "f8",  # average cost, less dividends since
    "fresh": "f8",  # opened today
    "accrued_borrow": "f8",
    "pay_day": "i4",
    "request": "i1",  # a Request
    "forced": "i1",  # the Reason for which the broker is closing it
    "refused": "i1",  # the Reason that last held up the request
}
_PLAN = {"wanted": "f8", "planned": "f8", "cut": "i1"}
INSTRUMENT = {
    "column": "i4",
    "min_buy": "f8",
    "step": "f8",
    "min_notional": "f8",
    "merge_ratio": "f8",
    "successor": "i4",  # a column, or -1
    "listed": "i4",
    "unlimited_until": "i4",  # the last day of a new listing's freedom from price limits
    "delisted": "i4",
    "board": "i1",
}
POSITION = _record(POSITION_STATE, {"lots": "i4"}, _PLAN, INSTRUMENT)
MAIN, CHINEXT, STAR, BEIJING = range(4)

# A day's purchase of an A-share, kept for the tax on its dividends. Those older than a year are merged.
LOT = _record({"quantity": "f8", "dividends": "f8", "date": "i4"})
MOST_LOTS = 368

ENTRY = _record(
    {
        "row": "i8",
        "column": "i4",
        "event": "i1",
        "reason": "i1",  # why less than wanted was traded
        "cause": "i1",  # why the broker traded, when the agent did not ask
        "wanted": "f8",
        "quantity": "f8",  # the change in the position, before a fee that is taken in kind
        "price": "f8",
        "fee": "f8",
        "cash": "f8",
    }
)
MOST_ENTRIES_A_POSITION = 10  # in one bar

RATES = _record({"since": "i8"}, dict.fromkeys(RATE_NAMES, "f8"))


class Book(NamedTuple):
    """One account's share of the arrays."""

    account: Record
    positions: Records
    lots: Records
    journal: Records
