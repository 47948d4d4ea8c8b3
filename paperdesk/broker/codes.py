"""The broker's vocabulary. The ledger stores these by name."""

from enum import IntEnum


class Request(IntEnum):
    NONE = 0
    ORDER = 1  # a signed quantity, for one bar
    POSITION = 2  # a quantity to hold, until it is reached
    WEIGHT = 3  # a share of equity to hold, until it is reached


class Event(IntEnum):
    TRADE = 0  # a fill, a cut or a refusal
    DIVIDEND = 1
    SPLIT = 2
    BORROW_FEE = 3
    DIVIDEND_TAX = 4
    DELISTING = 5
    MERGER = 6
    HALT = 7
    ADJUSTMENT = 8  # a split or dividend that the data shows only as a step in its adjustment factor


class Reason(IntEnum):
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
    # Why the broker closes a position, and refuses the agent meanwhile.
    STOP_LOSS = 16
    TAKE_PROFIT = 17
    DRAWDOWN_HALT = 18
    MARGIN_CALL = 19
    FLATTEN = 20


def spoken(code: IntEnum) -> str:
    """The name in plain words, or nothing for NONE."""
    return {"NONE": "", "T_PLUS_1": "T+1"}.get(code.name, code.name.lower().replace("_", " "))
