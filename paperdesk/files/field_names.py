"""Matching the names of users' own fields against the headings of a table."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ..errors import InputError, join_names
from .columns import plain_heading

ALL_FIELDS = ("*",)  # asks for every extra column, under its own heading
MAX_FIELDS = 1_000

_NO_HEADING = re.compile(r"-?|Unnamed: \d+|__index_level_\d+__")  # pandas writes the last two for an index


class UnknownFieldError(InputError):
    """A field was asked for that the data lacks."""

    def __init__(self, message: str, available: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.available = available


def match_field(name: str, headings: Sequence[str]) -> str | None:
    """Return the heading that matches a field's name, ignoring letter case and punctuation, or None if none does."""
    matches = [heading for heading in headings if heading == name]
    matches = matches or [heading for heading in headings if plain_heading(heading) == plain_heading(name)]
    if len(matches) > 1:
        columns = join_names(map(repr, matches))
        raise InputError(f"The field {name!r} could be any of the columns {columns}. Rename them.")
    return matches[0] if matches else None


def extra_headings(header: Sequence[str], known_positions: Collection[int]) -> list[str]:
    """Return the headings of the columns that are not at `known_positions`, which may be the user's own fields."""
    headings = (heading.strip() for at, heading in enumerate(header) if at not in known_positions)
    return [heading for heading in headings if not _NO_HEADING.fullmatch(heading)]


def find_fields(header: Sequence[str], known_positions: Collection[int], names: Sequence[str]) -> dict[str, int]:
    """Return the position of each named field that a header has, among the columns not at `known_positions`."""
    headings = extra_headings(header, known_positions) if names else []
    if names == ALL_FIELDS:
        matches = {heading: heading for heading, count in Counter(headings).items() if count == 1}
    else:
        matches = {name: match_field(name, headings) for name in names}
    positions = {heading.strip(): at for at, heading in enumerate(header) if at not in known_positions}
    return {name: positions[heading] for name, heading in matches.items() if heading is not None}
