"""The hints with which a user says how to read a price file, and the assumptions that are made without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args
from zoneinfo import available_timezones

from ...errors import InputError, suggest
from ..limits import MAX_SYMBOL_CHARS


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

    @classmethod
    def checked(
        cls,
        symbol: str | None = None,
        columns: str | Sequence[str] | None = None,
        zone: str | None = None,
        **choices: Any,
    ) -> Self:
        """Return the hints that a user gave, or raise InputError for one that has no meaning."""
        if symbol is not None and not (0 < len(symbol.strip()) <= MAX_SYMBOL_CHARS and symbol.isprintable()):
            raise InputError(
                f"--symbol {symbol[:40]!r} is no symbol. Give 1 to {MAX_SYMBOL_CHARS} printable characters."
            )
        kinds = Hints.__annotations__
        for name, value in choices.items():
            if name not in kinds:
                raise InputError(f"There is no hint {name!r}. {suggest(name, kinds)}")
            allowed = get_args(get_args(kinds[name])[0])
            if value not in (None, *allowed):
                raise InputError(f"The hint {name} cannot be {value!r}. {suggest(str(value), allowed)}")
        headings = columns.split(",") if isinstance(columns, str) else columns
        names = tuple(name.strip() for name in headings) if columns and headings else None
        return cls(symbol=symbol, columns=names, zone=None if zone is None else _parse_zone(zone), **choices)


def _parse_zone(text: str) -> str:
    # Names such as EST are left out, since they ignore daylight saving time.
    zones = {name.lower(): name for name in available_timezones() if "/" in name or name == "UTC"}
    if text.lower() not in zones:
        nearest = suggest(text, zones.values()) if "/" in text else "Name one like America/New_York, or UTC."
        raise InputError(f"--zone {text!r} is not a time zone. {nearest}")
    return zones[text.lower()]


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
