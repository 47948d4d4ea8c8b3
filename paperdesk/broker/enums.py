"""The broker's codes for requests, events and reasons. The ledger stores them, so a new one takes a new number."""

from enum import IntEnum
from typing import NamedTuple


class RequestKind(IntEnum):
    """How the broker reads a request's amount, and how long it keeps trying."""

    NONE = 0
    ORDER = 1  # a signed quantity, for one bar
    POSITION = 2  # a quantity to hold, until it is reached
    WEIGHT = 3  # a share of equity to hold, until it is reached


class Request(NamedTuple):
    """An agent's request to trade one symbol, as an order, a target position or a target weight."""

    kind: RequestKind
    amount: float


class OrderKind(IntEnum):
    """The kind of a waiting order."""

    NONE = 0  # a request, which is no waiting order
    MARKET = 1
    LIMIT = 2
    STOP = 3
    STOP_LIMIT = 4
    TRAILING_STOP = 5
    STOP_LOSS = 6  # an exit, which may trail
    TAKE_PROFIT = 7  # an exit


class Validity(IntEnum):
    """How long an order waits."""

    BAR = 0
    DAY = 1
    GTC = 2  # good until cancelled


class Event(IntEnum):
    """The kind of a journal entry."""

    TRADE = 0  # a fill, a cut, a refusal, or anything else that happens to a waiting order
    DIVIDEND = 1
    SPLIT = 2
    BORROW_FEE = 3
    DIVIDEND_TAX = 4
    DELISTING = 5
    MERGER = 6
    HALT = 7
    ADJUSTMENT = 8  # a split or dividend that the data shows only as a step in its adjustment factor
    INTEREST = 9
    WRITE_OFF = 10
    WRITE_BACK = 11  # shares that were written off have a price again


class Reason(IntEnum):
    """Why the broker cut or refused an order, or closed a position unasked."""

    NONE = 0
    # Why an order was cut or refused.
    LOT_SIZE = 1
    MIN_NOTIONAL = 2
    SUSPENSION = 3
    PRICE_LIMIT = 4
    T_PLUS_1 = 5
    NO_SHORTING = 6
    SHORT_RESTRICTION = 7
    DAY_TRADING = 8
    VOLUME = 9
    CASH = 10
    MARGIN = 11
    POSITION_CAP = 12
    GROSS_EXPOSURE = 13
    OTHER_LEG = 14
    DELISTED = 15
    STALE_PRICE = 21
    MISPRINT = 22
    # Why the broker closes a position, and refuses the agent meanwhile.
    STOP_LOSS = 16
    TAKE_PROFIT = 17
    DRAWDOWN_HALT = 18
    MARGIN_CALL = 19
    FLATTEN = 20
    WRITTEN_OFF = 23
    # Why a waiting order was refused.
    BAD_PRICE = 24
    WRONG_SIDE = 25
    OUTSIDE_PRICE_LIMITS = 26
    TOO_MANY_ORDERS = 27
    # Why a waiting order ended.
    FILLED = 28  # never in the journal, where the fill itself stands
    EXPIRED = 29
    CANCELLED = 30
    REPLACED = 31
    OTHER_EXIT = 32
    EXIT_REACHED = 33
    NO_POSITION = 34
    # Why a cancellation did nothing.
    ALREADY_ENDED = 35
    UNKNOWN_ORDER = 36
    # A remark on an order that goes on waiting.
    ROUNDED_TO_TICK = 37


def display_name(code: IntEnum) -> str:
    """Return the code's name in plain words, or an empty string for NONE."""
    return {"NONE": "", "T_PLUS_1": "T+1"}.get(code.name, code.name.lower().replace("_", " "))
