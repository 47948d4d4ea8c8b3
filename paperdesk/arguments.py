"""Checking the arguments that a program gives to the functions of `paperdesk.api`."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, cast

from .errors import InputError, suggest
from .market.times import parse_moment
from .market.venues import VENUES, Market
from .selection import Selection

Day = date | str | None
Names = str | Sequence[str] | None  # a list, or one text with commas
PathLike = Path | str
Progress = Callable[[int, int, str], None]  # called with the steps done, their total, and a remark


def quiet(*_: Any) -> None:
    """Do nothing. This is the default for `progress` and `say`."""


def as_day(day: Day) -> date | None:
    """Return a date, or a datetime with its zone if a time of day is given."""
    if day is None:
        return None
    text = day_text(day)
    return parse_moment(text, "A date") if ":" in text else parse_moment(text, "A date").date()


def day_text(day: date | str) -> str:
    # A pandas or numpy time without a zone is a label in UTC, and at midnight it is a session.
    return day if isinstance(day, str) else re.sub(r"[T ]00:00:00(\.0+)?$", "", str(day))


def as_span(first: Day, last: Day) -> tuple[date | None, date | None]:
    start, end = as_day(first), as_day(last)
    if start and end and str(start)[:10] > str(end)[:10]:
        raise InputError(f"first = {start} is after last = {end}, so the span is empty. Swap or correct them.")
    return start, end


def as_dates(first: Day, last: Day) -> tuple[date | None, date | None]:
    """Return the first and last dates, or raise InputError if either has a time of day."""
    span = as_span(first, last)
    for end in span:
        if ":" in str(end):
            raise InputError(f"{end} has a time of day, which cannot be used here. Give only the date.")
    return span


def as_market(market: str) -> Market:
    if str(market).lower() not in VENUES:
        raise InputError(f"There is no market {market!r}. {suggest(str(market), VENUES)}")
    return cast(Market, market.lower())


def as_names(names: Names) -> list[str]:
    if names is None:
        return []
    texts = names.split(",") if isinstance(names, str) else map(str, names)
    return [text.strip() for text in texts if text.strip()]


def as_path(path: PathLike) -> Path:
    try:
        return Path(path).expanduser()
    except TypeError:
        raise InputError(f"A {type(path).__name__} was given in place of a path. Give a text or a Path.") from None


def as_selection(first: Day, last: Day, symbols: Names = None) -> Selection:
    return Selection(*as_span(first, last), as_names(symbols))
