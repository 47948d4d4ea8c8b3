"""What the book remembers from step to step. It is all plain JSON, which the daemon stores with each step."""

from typing import TypedDict

import numpy as np

from paperdesk import Panel

from .inputs import Fits


class WatchedPair(TypedDict):
    """A pair that the book may open, or still holds."""

    a: str
    b: str
    hedge: float
    deviation: float
    statistic: float
    cost: float
    misses: int  # the selections in a row that have not chosen it; with any, it is not opened again
    owns_legs: bool  # what the account holds of its symbols is this pair's position
    side: int  # the position at the last step
    traded: int  # the last day on which both legs traded


class Retirement(TypedDict):
    """A pair that was taken off the list, and closed if it was open."""

    pair: str
    date: str
    age: int  # the account's, in bars
    reason: str
    was_open: bool


class Book(TypedDict):
    """All that the book keeps in the agent's state."""

    model: str  # the digest of the one that made the last selection
    selected: int  # the account's age at the last selection
    date: str  # of that selection
    tested: int  # its number of pairs
    pairs: list[WatchedPair]
    retired: list[Retirement]  # the latest, oldest first
    opened: int  # the number of positions so far
    closed_early: dict[str, int]  # the number of open pairs that were retired, by reason
    turnover: float | None  # the account's, if the last step sent orders that fill together


def new_book() -> Book:
    return Book(model="", selected=0, date="", tested=0, pairs=[], retired=[], opened=0, closed_early={}, turnover=None)


def name_of(pair: WatchedPair) -> str:
    return f"{pair['a']}/{pair['b']}"


def fits_of(pairs: list[WatchedPair], today: Panel) -> Fits:
    """Return the pairs' figures as arrays, with their legs as columns of `today`."""
    legs = (np.array([today.columns[pair[leg]] for pair in pairs], int) for leg in ("a", "b"))
    return Fits(*legs, *(np.array([pair[key] for pair in pairs], float) for key in Fits._fields[2:]))
