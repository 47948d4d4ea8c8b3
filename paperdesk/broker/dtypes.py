"""The numpy record types of the broker's accounts, positions, tax lots, orders, journal entries and rates."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..compiling import LINKED_ONLY
from ..market.bars import Record, Records

# Nothing in the broker allocates, so it needs no reference counts, which would cost more than the work.
# `_nrt` is a private option of numba, which is why pyproject.toml pins numba narrowly.
NO_REFCOUNTS: dict[str, Any] = {"_nrt": False}
compiled = njit(error_model="numpy", **LINKED_ONLY, **NO_REFCOUNTS)  # only compiled code may call these functions


def _record(*groups: dict[str, str]) -> np.dtype:
    return np.dtype([field for group in groups for field in group.items()], align=True)


# The ledger stores these fields of an account, and POSITION_STATE of a position. The rest follow from the terms.
ACCOUNT_STATE = {
    "cash": "f8",
    "equity": "f8",
    "peak": "f8",
    "halt_peak": "f8",  # the peak since the account last resumed
    "max_drawdown": "f8",
    "fees": "f8",
    "slippage": "f8",  # the fixed cost, or else the sum of the next two
    "spread": "f8",
    "impact": "f8",
    "borrow": "f8",  # posted so far
    "interest": "f8",
    "accrued_borrow": "f8",  # not yet posted
    "accrued_interest": "f8",
    "taxes": "f8",
    "dividends": "f8",
    "turnover": "f8",  # the sum of each fill's value over the equity then
    "short_years": "f8",  # the shorts' value over equity, summed over time in years
    "borrow_drag": "f8",  # the sum of each day's borrow fees over the equity then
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
    "fixed_slippage": "f8",
    "spread_multiplier": "f8",  # zero where slippage is fixed, as is the next
    "impact_coefficient": "f8",
    "volume_cap": "f8",
    "haircut": "f8",
    "write_down_start": "f8",  # in idle days, as is the next
    "write_down_end": "f8",
    "stop_loss": "f8",  # risk limits are infinite when off
    "take_profit": "f8",
    "position_cap": "f8",
    "gross_exposure": "f8",
    "drawdown_halt": "f8",
    "has_daily_bars": "?",
}
# The properties of a Venue that the broker tests.
VENUE_FLAGS = (
    "allows_shorts",
    "restricts_shorts_after_fall",
    "lends_on_margin",
    "takes_fee_in_kind",
    "trades_shares",
    "drops_bonus_fractions",
)
# `short_rate_drag` sums each night's short rate on the invested share of equity. A ledger's steps give it again.
_TALLIES = {"row": "i8", "entries": "i8", "short_rate_drag": "f8"}
_ORDER_COUNTS = {"orders": "i8", "last_order_id": "i8"}  # `orders` counts those that wait
ACCOUNT = _record(_TALLIES, _ORDER_COUNTS, ACCOUNT_STATE, _ACCOUNT_TERMS, dict.fromkeys(VENUE_FLAGS, "?"))

POSITION_STATE = {
    "quantity": "f8",
    "amount": "f8",  # the request's quantity or weight
    "receivable": "f8",  # dividends earned but not yet paid
    "entry": "f8",  # average cost, less dividends since
    "fresh": "f8",  # the quantity opened today
    "accrued_borrow": "f8",
    "bought_today": "f8",  # the value bought so far today, which raises a further purchase's impact
    "sold_today": "f8",
    "written_down": "f8",  # the share of its value that an idle holding has lost
    "written_off": "f8",  # shares that have left the books, and come back if they ever have a price again
    "idle_days": "i4",  # since the holding's last trade
    "pay_day": "i4",
    "request": "i1",  # a RequestKind
    "forced": "i1",  # the Reason for which the broker is closing it
    "refused": "i1",  # the Reason that last held up the request
}
# Scratch space for one bar's fills.
_PLAN = {
    "cut": "i1",  # the Reason why `planned` is less than `wanted`
    "ends": "?",  # the request will not be tried again
    "wanted": "f8",
    "planned": "f8",
    "close": "f8",  # the price at which the request is sized
    "limit": "f8",  # the worst price allowed for the trade in hand, or 0
    "bar_volume": "f8",  # the quantity traded in this bar; this and the next two hold only while an order waits
    "late": "f8",  # the quantity that limit orders opened after this bar's open
    "late_price": "f8",  # the furthest of their prices
}
INSTRUMENT = {
    "column": "i4",
    "board": "i1",  # the index among the venue's boards
    "settles_next_day": "?",
    "sells_odd_lots": "?",
    "has_price_limit": "?",
    "limit_rounds_inward": "?",
    "min_buy": "f8",
    "step": "f8",
    "min_notional": "f8",
    "tick": "f8",
    "tick_below_one": "f8",
    "taker_fee": "f8",  # NaN where the market's rate applies, as is the next
    "borrow_fee": "f8",
    "delisting_return": "f8",  # NaN if unknown
    "merge_ratio": "f8",  # zero if unknown
    "acquirer": "i4",  # a column, or -1
    "first_day": "i4",  # the day on which the limits for a new listing apply
    "unlimited_until": "i4",  # the last day of a new listing's freedom from price limits
    "delisted": "i4",
}
POSITION = _record(POSITION_STATE, _PLAN, {"lots": "i4"}, INSTRUMENT)  # `lots` counts its tax lots

# A day's purchase, kept for the tax on its dividends. Those older than a year are merged.
LOT = _record({"quantity": "f8", "dividends": "f8", "date": "i4"})
MAX_TAX_LOTS = 368

# The ledger stores these fields of a waiting order, with its symbol. A price that it lacks is 0.
ORDER_STATE = {
    "id": "i8",
    "group": "i8",  # the first id of an entry and its exits, or 0
    "quantity": "f8",  # signed, and still to fill
    "filled": "f8",
    "limit": "f8",
    "stop": "f8",
    "trail": "f8",  # the stop's distance from the best price, as a share of that price
    "trail_amount": "f8",
    "day": "i4",  # on which it was placed, or began once it `has_begun`
    "kind": "i1",  # an OrderKind
    "side": "i8",  # 1 to buy, -1 to sell
    "valid": "i1",  # a Validity
    "refused": "i1",  # the Reason that last held it up
    "halted": "i1",  # the Reason for a halt since the last bar, which ends it at the next
    "has_begun": "?",
    "triggered": "?",
    "reduce_only": "?",
    "is_exit": "?",
    "covers_position": "?",  # an exit for the whole position, which has no entry
}
# Scratch space between two bars, and within one.
_ORDER_PLAN = {
    "is_new": "?",
    "is_rounded": "?",
    "ending": "i8",  # the Reason why it is about to be removed
    "in_play": "?",  # this bar may still act on it
    "at_open": "?",
    "rests": "?",
    "slot": "i8",
    "start": "f8",  # for an exit, the price at which its entry filled after the open, or 0
    "late": "f8",  # the quantity of that fill, if it was at a limit
    "size": "f8",  # the quantity whose impact the price must cover
    "best": "f8",  # the best price that is known to come after the order is live
    "price": "f8",
}
# The fields that placing an order sets. They come first in the record, and the rest begin at zero.
ORDER_GIVEN = (
    *("id", "group", "slot", "kind", "side", "quantity", "limit", "stop", "trail", "trail_amount", "valid"),
    *("reduce_only", "is_exit", "covers_position", "ending", "is_new"),
)
ORDER = _record(dict.fromkeys(ORDER_GIVEN, "") | ORDER_STATE | _ORDER_PLAN)

ENTRY = _record(
    {
        "row": "i8",
        "column": "i4",  # -1 for the cancelling of an id whose symbol is not known
        "event": "i1",
        "reason": "i1",  # why less than wanted was traded
        "cause": "i1",  # why the broker traded, when the agent did not ask
        "wanted": "f8",
        "quantity": "f8",  # the change in the position, before a fee that is taken in kind
        "price": "f8",
        "fee": "f8",
        "cash": "f8",
        "spread": "f8",  # the money that each of the two estimates added to a fill's price
        "impact": "f8",
        # These are zero unless the entry is about a waiting order.
        "order": "i8",
        "kind": "i1",  # an OrderKind
        "limit": "f8",
        "stop": "f8",
        "left": "f8",  # the signed quantity that goes on waiting
    }
)
MAX_ENTRIES_PER_POSITION = 13  # in one bar
MAX_ENTRIES_PER_ORDER = 8

# One board's rates in one period. Those that its market lacks are zero.
_RATE_NAMES = (
    *("commission", "min_commission", "stamp_buy", "stamp_sell", "transfer", "taker"),
    *("sec_per_million", "taf_per_share", "taf_cap", "dividend_tax_month", "dividend_tax_year"),
    *("borrow", "short_rate", "margin_markup", "risk_free"),
    *("limit", "st_limit", "limit_first_day_up", "limit_first_day_down"),
    *("initial_margin", "maintenance_long", "maintenance_short", "day_trading_equity"),
)
RATES = _record({"since": "i8"}, dict.fromkeys(_RATE_NAMES, "f8"), {"taker_overrides": "?"})


class Book(NamedTuple):
    """One account's part of the broker's arrays: its balances, positions, tax lots and journal."""

    account: Record
    positions: Records
    lots: Records
    journal: Records
