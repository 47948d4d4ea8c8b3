"""What dividends, splits, mergers and delistings do to a position."""

from ..market.bars import Record, Records
from .codes import Event, Request
from .dividend_tax import add_lot, sell_lots
from .money import carried_price, half_up, move, plus, post, post_borrow_fee, tidy, whole_steps
from .records import CN, CRYPTO, Book, compiled


@compiled
def apply_actions(book: Book, slot: int, row: Records, before: Records) -> None:
    position = book.positions[slot]
    bar = row[position.column]
    _collect_dividend(book, position)  # first, or a new dividend would put off one that is due
    if bar.dividend and position.quantity:
        _earn_dividend(book, slot, bar)
    if bar.split != 1:
        _split(book, slot, bar, carried_price(position.column, row, before))
    _collect_dividend(book, position)


@compiled
def _collect_dividend(book: Book, position: Record) -> None:
    if position.receivable and book.account.day >= position.pay_day:
        post(book, position, Event.DIVIDEND, 0.0, 0.0, position.receivable)
        position.receivable, position.pay_day = 0.0, 0


@compiled
def _earn_dividend(book: Book, slot: int, bar: Record) -> None:
    account, position = book.account, book.positions[slot]
    earned = half_up(position.quantity * bar.dividend, account.scale)
    account.dividends = plus(account.dividends, earned, account.scale)
    position.receivable = plus(position.receivable, earned, account.scale)
    position.pay_day = max(position.pay_day, bar.pay_day)
    position.entry -= bar.dividend  # or the drop on the ex-date would trip a stop-loss
    for index in range(position.lots):
        lot = book.lots[slot, index]
        lot.dividends += lot.quantity * bar.dividend


@compiled
def _split(book: Book, slot: int, bar: Record, price: float) -> None:
    account, position = book.account, book.positions[slot]
    if position.request in (Request.ORDER, Request.POSITION):
        # A request for less than a share is kept, to be refused along with its other legs.
        scaled = position.amount * bar.split
        position.amount = _shares(account, scaled) or scaled
    held = position.quantity
    if not held:
        return
    due = tidy(held * bar.split)
    position.quantity = _shares(account, due)
    position.entry = position.entry / bar.split if position.quantity else 0.0
    # The fraction of a listed A-share bonus is lost; any other is paid in cash.
    fraction = 0.0 if account.market == CN and not bar.implied else tidy(due - position.quantity)
    cash = half_up(fraction * price, account.scale)
    event = Event.ADJUSTMENT if bar.implied else Event.SPLIT
    post(book, position, event, tidy(position.quantity - held), price, cash)
    position.lots = position.lots if position.quantity else 0
    for index in range(position.lots):
        book.lots[slot, index].quantity *= position.quantity / held


@compiled
def _shares(account: Record, quantity: float) -> float:
    return tidy(quantity) if account.market == CRYPTO else whole_steps(quantity, 1.0)


@compiled
def delist(book: Book, slot: int, row: Records, before: Records, rates: Record) -> None:
    """Convert a position or pay it out. A waiting request stays, to be refused along with its other legs."""
    account, position = book.account, book.positions[slot]
    held, price = position.quantity, carried_price(position.column, row, before)
    sell_lots(book, slot, abs(held), rates)
    post_borrow_fee(book, position)
    heir_slot = _heir_slot(book, position, before)
    if heir_slot >= 0:
        _merge(book, position, heir_slot, price, carried_price(position.successor, row, before))
    else:
        price *= 1 - account.haircut if held > 0 else 1.0
        post(book, position, Event.DELISTING, -held, price, half_up(held * price, account.scale))
    position.quantity, position.entry = 0.0, 0.0


@compiled
def _heir_slot(book: Book, position: Record, before: Records) -> int:
    for slot, heir in enumerate(book.positions):
        if heir.column == position.successor and book.account.day < heir.delisted:
            return slot if before[heir.column].mark > 0 else -1
    return -1


@compiled
def _merge(book: Book, position: Record, heir_slot: int, price: float, heir_price: float) -> None:
    account, heir = book.account, book.positions[heir_slot]
    due = tidy(position.quantity * position.merge_ratio)
    shares = _shares(account, due)
    cash = half_up(tidy(due - shares) * heir_price, account.scale)
    post(book, position, Event.MERGER, -position.quantity, price, cash)
    post(book, heir, Event.MERGER, shares, heir_price, 0.0)
    if move(heir, shares, position.entry / position.merge_ratio):
        add_lot(book, heir_slot, shares)
