"""The compiled loop that takes every account through its bars, and fixes the order of events within a bar."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import numpy as np
from numba.core.types import none

from ..compiling import cached_njit
from ..market import bars as bar_layout
from ..market.bars import Record, Records
from .accounting import has_traded
from .corporate import apply_actions, delist, reverse_write_off, write_off_if_asked
from .costs import with_slippage
from .dtypes import MAX_ENTRIES_PER_ORDER, MAX_ENTRIES_PER_POSITION, NO_REFCOUNTS, Book, compiled
from .fills import fill_requests
from .holding_costs import charge_financing, tally_short_rate
from .order_fills import fill_orders
from .order_life import begin_bar, end_bar, settle_orders
from .risk import mark_and_check

_ORDERS_ARGUMENT = -3  # its place among the arguments of `advance`


@compiled
def _step(
    book: Book,
    orders: Records | None,
    bars: Records,
    now: Record,
    rates: Records,
    scratch: np.ndarray,
    quotes: np.ndarray,
) -> None:
    """Take one account through one bar. `rates` has a record for each board, and `scratch` room for each slot."""
    account, order_count = book.account, book.account.orders
    row, before = bars[account.row], bars[max(account.row - 1, 0)]
    active = scratch[: _find_active(book.positions, scratch)]
    if account.steps and now.day != account.day:
        _roll_day(book, active, before, now, rates)
    account.day, account.date = now.day, now.date

    waiting = leaving = False
    for slot in active:
        position = book.positions[slot]
        bar = row[position.column]
        if bar.dividend or bar.split != 1 or position.receivable:
            apply_actions(book, slot, row, before)
        if position.written_off and (has_traded(bar) or now.day >= position.delisted):
            reverse_write_off(book, slot, row, before)
        leaving |= now.day >= position.delisted or position.idle_days >= account.write_down_end
        waiting |= position.request != 0 or position.forced != 0
    if leaving:  # after all actions, so that an acquirer's own never apply to the shares that a merger brings
        for slot, position in enumerate(book.positions):
            if position.quantity and now.day >= position.delisted:
                delist(book, slot, row, before, rates[position.board])
            if position.quantity and position.idle_days >= account.write_down_end:
                write_off_if_asked(book, slot, row, before, rates[position.board])
        active = scratch[: _find_active(book.positions, scratch)]
    if orders is not None and order_count:
        begin_bar(book, orders[:order_count], row, rates)
    if waiting:
        fill_requests(book, active, row, before, rates)
    if orders is not None and order_count:
        fill_orders(book, orders[:order_count], row, before, rates, quotes)
        active = scratch[: _find_active(book.positions, scratch)]
    mark_and_check(book, active, row, rates)
    if orders is not None and order_count:
        end_bar(book, orders[:order_count], row)
        settle_orders(book, orders[:order_count], row)
    account.steps += 1


@compiled
def _find_active(positions: Records, slots: np.ndarray) -> int:
    """Write into `slots` the indices of positions that are held, owed, requested or traded today. Return the count.

    An account holds few of a wide universe's symbols, so the rest of a step visits only these.
    """
    count = 0
    for slot, position in enumerate(positions):
        is_open = position.quantity or position.receivable or position.accrued_borrow or position.written_off
        has_traded_today = position.bought_today or position.sold_today or position.fresh
        if is_open or has_traded_today or position.request or position.forced:
            slots[count] = slot
            count += 1
    return count


@compiled
def _roll_day(book: Book, active: np.ndarray, before: Records, now: Record, rates: Records) -> None:
    account = book.account
    if account.steps > 1:  # the opening bar alone is no day of trading
        gain = account.equity / account.day_start_equity - 1 if account.day_start_equity > 0 else 0.0
        account.days += 1
        account.return_sum += gain
        account.return_squares += gain * gain
        account.day_start_equity = account.equity
    tally_short_rate(account, now, rates[0])
    owes = account.cash < 0 or account.accrued_interest != 0
    for slot in active:
        position = book.positions[slot]
        position.fresh = position.bought_today = position.sold_today = 0.0
        if position.quantity:
            position.idle_days += now.day - account.day
        owes |= position.quantity < 0 or position.accrued_borrow != 0
    if owes:
        charge_financing(book, before, now, rates)


@compiled
def _period_of(rate_periods: Records, day: int) -> int:
    first, stop = 0, len(rate_periods)
    while stop - first > 1:
        middle = (first + stop) // 2
        if rate_periods[middle, 0].since <= day:
            first = middle
        else:
            stop = middle
    return first


def _compile(sources: str) -> tuple[Callable[..., int], Callable[..., None]]:
    @cached_njit(**NO_REFCOUNTS)
    def advance(
        bars: Records,
        clock: Records,
        rate_periods: Records,
        accounts: Records,
        positions: np.ndarray,
        lots: np.ndarray,
        journals: np.ndarray,
        curves: np.ndarray,
        scratch: np.ndarray,
        quotes: np.ndarray,
        orders: np.ndarray | None,
        has_changes: bool,
        count: int,
    ) -> int:
        """Take every account through `count` bars and return -1, or return how many are left once a journal is full.

        The first account has the `orders`, which are settled first if it `has_changes` to them. For None, numba
        leaves out the rules of waiting orders, which are a third of the compile time.
        """
        _ = sources
        room = journals.shape[1] - MAX_ENTRIES_PER_POSITION * positions.shape[1]
        for done in range(max(count, 1)):
            for index in range(len(accounts) if journals.shape[1] else 0):
                if accounts[index].entries > room - MAX_ENTRIES_PER_ORDER * accounts[index].orders:
                    return count - done
            if orders is not None and has_changes and not done:
                first = Book(accounts[0], positions[0], lots[0], journals[0])
                settle_orders(first, orders[: accounts[0].orders], bars[max(accounts[0].row, 0)])
            for index in range(len(accounts) if count else 0):
                account = accounts[index]
                if account.row + 1 < len(bars):
                    account.row += 1
                    now = clock[account.row]
                    book = Book(account, positions[index], lots[index], journals[index])
                    rates = rate_periods[_period_of(rate_periods, now.day)]
                    _step(book, orders, bars, now, rates, scratch, quotes)
                    if curves.shape[1]:
                        curves[index, account.row] = account.equity
        return -1

    @cached_njit(**NO_REFCOUNTS)
    def slippage(bars: Records, account: Record, positions: Records, value: float, fractions: np.ndarray) -> None:
        """Fill `fractions`, by bar and symbol, with the relative slippage of buying this value at the last close."""
        _ = sources
        for row in range(len(bars)):
            for column, position in enumerate(positions):
                bar = bars[row, column]
                if bar.mark > 0:
                    price = with_slippage(account, position, bar, value / bar.mark, bar.mark).price
                    fractions[row, column] = abs(price / bar.mark - 1)  # a value of zero is priced as a sale

    return advance, slippage


# numba's cache watches only this file, but its key includes closure variables. Closing over a digest of
# all the broker's sources keeps an edit to any of them from leaving stale rules in use.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(bar_layout.__file__)]
advance, slippage = _compile(sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest())


def advance_unchecked(has_orders: bool) -> Callable[..., int]:
    """Return `advance` for arguments of the types that it has just been called with.

    Finding the compiled version that fits the arguments takes longer than a bar, so that is skipped if there is one.
    """
    versions = advance.overloads.items()  # pyright: ignore[reportFunctionMemberAccess]
    first, *others = (version for types, version in versions if (types[_ORDERS_ARGUMENT] is not none) == has_orders)
    return advance if others else first.entry_point
