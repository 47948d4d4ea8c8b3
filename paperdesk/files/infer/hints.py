"""What a user may say about price files, where they do not say it themselves."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Hints:
    """Each is a flag of `data show` and `data import`. What is None is worked out from the file."""

    symbol: str | None = None
    columns: tuple[str, ...] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    zone: str | None = None
    label: Literal["open", "close"] | None = None
    volume: Literal["shares", "lots", "ticks"] | None = None
    prices: Literal["raw", "adjusted"] | None = None


class Assumed(NamedTuple):
    """What was taken for one of the hints, and on what grounds."""

    value: str
    because: str


class Guessed(Assumed):
    """One that the file does not prove, and that would change a result if it were wrong."""


GIVEN = "as you said"


def ask_for(*flags: str) -> str:
    """The fix for a file that could be read in several ways."""
    return f"Give `paperdesk data import` {' or '.join(flags)}, and use the dataset that it writes."
