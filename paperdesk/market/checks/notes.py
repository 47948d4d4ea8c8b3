"""What a check says about the data, with its place among the notes on all the symbols."""

from collections.abc import Iterable
from typing import NamedTuple


class Note(NamedTuple):
    """A line for the user. Symbols are checked a group at a time, and `rank` keeps that from showing in the order."""

    rank: tuple[int, ...]
    text: str


def in_order(notes: Iterable[Note]) -> list[str]:
    """Return the notes' lines by rank. Those of one rank keep their order."""
    return [note.text for note in sorted(notes, key=lambda note: note.rank)]
