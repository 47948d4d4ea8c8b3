"""The rules by which a pair is taken off the book's list before the next selection."""

import numpy as np

from paperdesk import AccountView, Panel

from ..params import PairsParams
from .orders import book_size
from .state import Book, Retirement, fits_of, name_of

_HALT_DAYS = 7  # calendar days without a trade in a leg
_MAX_MISSES = 2  # selections in a row that have not chosen an open pair
_KEPT = 10  # the latest retirements, or more while they are cooling off


def retire_broken(
    book: Book, deviations: np.ndarray, today: Panel, account: AccountView, params: PairsParams, every: int
) -> dict[str, str]:
    """Take the broken pairs off the list, and return their reasons by name. `deviations` has each spread's gap."""
    faults = _faults(book, deviations, today, account, params)
    date, retired = today.label(0)[:10], {}
    for index in np.flatnonzero(np.any(list(faults.values()), axis=0)):
        pair = book["pairs"][index]
        name, was_open = name_of(pair), pair["owns_legs"]
        retired[name] = reason = next(reason for reason, applies in faults.items() if applies[index])
        book["retired"].append(Retirement(pair=name, date=date, age=account.age, reason=reason, was_open=was_open))
        if was_open:
            book["closed_early"][reason] = book["closed_early"].get(reason, 0) + 1
    del book["retired"][: -max(len(cooling_off(book, account.age, params, every)), _KEPT)]
    sound = (pair for pair in book["pairs"] if name_of(pair) not in retired)
    book["pairs"] = [pair for pair in sound if pair["owns_legs"] or not pair["misses"]]
    return retired


def cooling_off(book: Book, age: int, params: PairsParams, every: int) -> list[str]:
    """Return the names of the pairs that were retired too recently to be chosen again."""
    return [each["pair"] for each in book["retired"] if age - each["age"] < params.cool_off * every]


def _faults(
    book: Book, deviations: np.ndarray, today: Panel, account: AccountView, params: PairsParams
) -> dict[str, np.ndarray]:
    """Return a mask of the pairs for each reason to retire one. The first reason that applies is the one reported."""
    pairs, bars = book["pairs"], today.bars[0]
    fits = fits_of(pairs, today)
    legs = np.array([fits.a, fits.b])
    is_open, sides, traded, misses = (
        np.array([pair[key] for pair in pairs], int) for key in ("owns_legs", "side", "traded", "misses")
    )
    profits = (account.quantities * (bars["mark"] - account.entry_prices))[legs].sum(axis=0)
    largest_loss = (params.stop_loss or np.inf) * abs(account.equity) / book_size(params, today)
    return {
        "one of its legs is gone": (is_open == 1) & (sides == 0),
        "a leg left the universe": ~bars["member"][legs].all(axis=0),
        "a leg stopped trading": today.clock["day"][0] - traded >= _HALT_DAYS,
        "its spread broke away": ~(np.abs(deviations) <= (params.break_at or np.inf)),
        "it reached the stop-loss": (is_open == 1) & (profits <= -largest_loss),
        "it is no longer chosen": misses >= _MAX_MISSES,
    }
