"""The compiled loop: every account through its bars, in the one order of events."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import numpy as np
from numba import njit

from ..market import bars as bar_layout
from ..market.bars import MONTH, Record, Records
from .corporate import apply_actions, delist
from .fills import fill_requests
from .money import post_borrow_fee
from .records import MOST_ENTRIES_A_POSITION, NO_COUNTS, Book, compiled
from .risk import mark_and_check


@compiled
def _step(book: Book, bars: Records, now: Record, rates: Record) -> None:
    account = book.account
    row, before = bars[account.row], bars[max(account.row - 1, 0)]
    if account.steps and now.day != account.day:
        _pass_night(book, before, now, rates)
    account.day, account.date = now.day, now.date

    waiting = leaving = False
    for slot, position in enumerate(book.positions):
        if position.quantity or position.request or position.receivable:
            bar = row[position.column]
            if bar.dividend or bar.split != 1 or position.receivable:
                apply_actions(book, slot, row, before)
            leaving |= position.quantity != 0 and now.day >= position.delisted
        waiting |= position.request != 0 or position.forced != 0
    if leaving:  # after all actions, so that an heir's own never apply to the shares that a merger brings
        for slot, position in enumerate(book.positions):
            if position.quantity and now.day >= position.delisted:
                delist(book, slot, row, before, rates)
    if waiting:
        fill_requests(book, row, before, rates)
    mark_and_check(book, row, rates)
    account.steps += 1


@compiled
def _pass_night(book: Book, before: Records, now: Record, rates: Record) -> None:
    account = book.account
    if account.steps > 1:  # the opening bar alone is no day of trading
        gain = account.equity / account.day_start_equity - 1 if account.day_start_equity > 0 else 0.0
        account.days += 1
        account.return_sum += gain
        account.return_squares += gain * gain
        account.day_start_equity = account.equity
    for position in book.positions:
        position.fresh = 0.0
        if position.quantity < 0:
            value = -position.quantity * before[position.column].mark
            position.accrued_borrow += value * rates.borrow * (now.day - account.day) / 360
        if position.accrued_borrow and now.date // MONTH != account.date // MONTH:
            post_borrow_fee(book, position)


@compiled
def _rates_on(eras: Records, day: int) -> Record:
    first, past = 0, len(eras)
    while past - first > 1:
        middle = (first + past) // 2
        first, past = (middle, past) if eras[middle].since <= day else (first, middle)
    return eras[first]


def _compile(sources: str) -> Callable[..., int]:
    @njit(cache=True, **NO_COUNTS)
    def advance(
        bars: Records,
        clock: Records,
        eras: Records,
        accounts: Records,
        positions: np.ndarray,
        lots: np.ndarray,
        journals: np.ndarray,
        curves: np.ndarray,
        count: int,
    ) -> int:
        """Take every account through `count` more bars, or until a journal is full. Return the rest."""
        _ = sources
        room = journals.shape[1] - MOST_ENTRIES_A_POSITION * positions.shape[1]
        for done in range(count):
            for index in range(len(accounts) if journals.shape[1] else 0):
                if accounts[index].entries > room:
                    return count - done
            for index, account in enumerate(accounts):
                if account.row + 1 < len(bars):
                    account.row += 1
                    now = clock[account.row]
                    book = Book(account, positions[index], lots[index], journals[index])
                    _step(book, bars, now, _rates_on(eras, now.day))
                    if curves.shape[1]:
                        curves[index, account.row] = account.equity
        return 0

    return advance


# numba's cache watches only this file, but its key includes closure variables. Closing over a digest of
# all the broker's sources keeps an edit to any of them from leaving stale rules in use.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(bar_layout.__file__)]
advance = _compile(sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest())
