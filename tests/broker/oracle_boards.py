"""These are the oracle's A-share boards and their price limits."""

from datetime import date
from decimal import ROUND_DOWN, ROUND_UP, Decimal

from .oracle_decimals import CENT, ZERO, to_unit

CHINEXT_REFORM, MAIN_REFORM = date(2020, 8, 24), date(2023, 4, 10)
NAMED_FUNDS = {"159915.SZ": "chinext-fund", "159934.SZ": "t0-fund"}
CODES = (
    ("main", "SH", ("60",)),
    ("main", "SZ", ("00",)),
    ("chinext", "SZ", ("30",)),
    ("star", "SH", ("688", "689")),
    ("beijing", "BJ", ("43", "83", "87", "88", "92")),
    ("star-fund", "SH", ("588", "589")),
    ("t0-fund", "SH", ("511", "513", "518")),
    ("fund", "SH", ("51", "52", "53", "56", "58")),
    ("fund", "SZ", ("15",)),
)


def board_of(symbol):
    fitting = (board for board, exchange, starts in CODES if symbol.endswith(exchange) and symbol.startswith(starts))
    return NAMED_FUNDS.get(symbol) or next(fitting)


def is_fund(board):
    return board is not None and board.endswith("fund")


def tick_of(board):
    return Decimal("0.001") if is_fund(board) else CENT


def lot_of(board):
    """Return the smallest purchase, and the step above it."""
    return map(Decimal, {"star": (200, 1), "beijing": (100, 1)}.get(board, (100, 100)))


def board_rules(board, day, listed):
    """Return the limit, the ST limit, and for how many sessions a new listing has none."""
    if board == "beijing":
        return "0.3", "0.3", 1
    if board == "star":
        return "0.2", "0.2", 5
    if board == "chinext":
        limits = ("0.2", "0.2") if day >= CHINEXT_REFORM else ("0.1", "0.05")
        return *limits, 5 if listed >= CHINEXT_REFORM else 0
    if board == "main":
        return "0.1", "0.1" if day >= date(2026, 7, 6) else "0.05", 5 if listed >= MAIN_REFORM else 0
    limit = "0.2" if board == "star-fund" or (board == "chinext-fund" and day >= CHINEXT_REFORM) else "0.1"
    return limit, limit, 0


def band(board, reference, fall, rise):
    down, up, tick = reference * (1 - Decimal(fall)), reference * (1 + Decimal(rise)), tick_of(board)
    if board == "beijing":
        return to_unit(down, tick, ROUND_UP), to_unit(up, tick, ROUND_DOWN)
    return to_unit(down, tick), to_unit(up, tick)


def bands(holding, day, reference):
    """Return the band by the board's rules, and the band of an ST stock where the data does not say."""
    board, is_st, no_limit = holding.board, holding.bar.is_st, (None, None)
    usual, special, free_sessions = board_rules(board, day, holding.listing.listed or date.min)
    if not reference or 0 < holding.sessions_listed <= free_sessions:
        return no_limit, no_limit
    if holding.sessions_listed == 1 and not is_fund(board):
        return band(board, reference, "0.36", "0.44") if day.year >= 2014 else no_limit, no_limit
    usual, special = band(board, reference, usual, usual), band(board, reference, special, special)
    return special if is_st else usual, special if is_st is None and not is_fund(board) else no_limit


def lock(holding, day, buying):
    """Name the rule by which the bar is locked against a purchase or a sale, or return None."""
    bar, tick, one_price = holding.bar, tick_of(holding.board), holding.estimates.one_price
    all_day = one_price and holding.estimates.is_daily
    reference = to_unit(holding.reference or ZERO, tick)
    (down, up), (st_down, st_up) = bands(holding, day, reference)
    down, up = bar.limit_down or down, bar.limit_up or up
    limit, st_limit, side = (up, st_up, 1) if buying else (down, st_down, -1)
    if bar.limit_up if buying else bar.limit_down:
        st_limit = None
    if not limit:
        return None
    tolerance = tick + reference * Decimal("0.003") if bar.open % tick or one_price else ZERO

    def compare_move(share, price):
        """Return -1, 0 or 1 as the open lies short of, at or beyond this share of the way to `price`."""
        return (side * (bar.open - reference)).compare(Decimal(share) * side * (price - reference))

    if all_day and reference and compare_move("0.9", limit) >= 0:
        return "locked all day"
    if st_limit and all_day and compare_move("0.9", st_limit) >= 0 and compare_move("1.15", st_limit) <= 0:
        return "locked all day as ST"
    if st_limit and not all_day and bar.high == bar.low and abs(bar.open - st_limit) <= tolerance:
        return "locked as ST"
    if (up and bar.high > up + tick + tolerance) or (down and bar.low < down - tick - tolerance):
        return None
    if side * (limit - bar.open) > tolerance:
        return None
    if holding.board == "beijing" and to_unit(reference * (1 + side * Decimal("0.3")), tick) == bar.open + side * tick:
        return "locked by Beijing's rounding"
    return "locked off the tick" if tolerance else "locked at the open"
