"""The hints with which a user says how to read a price file, and the assumptions that are made without them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Hints:
    """The flags of `data show` and `data import` that say how to read a price file. What is None is inferred."""

    symbol: str | None = None
    columns: tuple[str, ...] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal["point", "comma"] | None = None
    zone: str | None = None
    label: Literal["open", "close"] | None = None
    volume: Literal["shares", "lots", "ticks"] | None = None
    prices: Literal["raw", "adjusted"] | None = None


class Assumed(NamedTuple):
    """The value that was taken for one property of a price file, such as its time zone, and the reason."""

    value: str
    because: str


class Guessed(Assumed):
    """An assumption about a price file that the file does not prove, and that would change a result if wrong."""


GIVEN = "as you said"


def ask_for(*flags: str) -> str:
    """Return the sentence of an error that tells the user which import flags settle an ambiguous file."""
    return f"Give `paperdesk data import` {' or '.join(flags)}, and use the dataset that it writes."
