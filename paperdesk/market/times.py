"""Times are whole seconds since 1970 in UTC, days are whole days since then, and intervals are seconds.

A bar's label is its open, except that a daily bar is labelled by its session's date at midnight.
"""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from ..errors import InputError
from .venues import VENUES, Market

MINUTE, HOUR, DAY = 60, 3_600, 86_400
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_interval(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d{0,4}) ?(d|h|m|min|s)", text.strip().lower())
    seconds = int(match[1]) * _UNITS[match[2][0]] if match else 0
    if not seconds or DAY % seconds:
        is_longer = seconds > DAY or re.fullmatch(r"\d* ?(w|wk|mo|week|month)(s|ly)?", text.strip().lower())
        hint = " An agent gets weekly and monthly bars from paperdesk.indicators." if is_longer else ""
        raise InputError(f"{text!r} is not an interval. Use one that divides a day, such as 1m, 30m, 1h or 1d.{hint}")
    return seconds


def interval_name(seconds: int) -> str:
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds % size == 0)


def day_number(day: date) -> int:
    return (day - _EPOCH.date()).days


def day_date(number: int) -> date:
    return _EPOCH.date() + timedelta(days=int(number))


def midnight(day: date, market: Market) -> int:
    """Return the time at which a date begins in the market's time zone, in seconds since 1970."""
    return int(datetime.combine(day, time(), ZoneInfo(VENUES[market].zone)).timestamp())


def utc_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=float(seconds))


def label_text(label: int, interval: int) -> str:
    """Return a bar's label as text: a date for daily bars, or else a time in UTC."""
    return utc_datetime(label).strftime("%Y-%m-%d" if interval == DAY else "%Y-%m-%dT%H:%M:%SZ")


def parse_moment(text: str, place: str) -> datetime:
    """Parse a date or time that the user typed at `place`. It must be year first, as 01/02/2024 has two readings."""
    year_first = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    padded = re.sub(year_first, lambda match: "{}-{:0>2}-{:0>2}".format(*match.groups()), text.strip())
    try:
        parsed = datetime.fromisoformat(padded)
    except ValueError:
        raise InputError(f"{place}: {text!r} is not a date. Write it year first, as in 2016-01-04.") from None
    if not 1900 <= parsed.year < 2100:
        raise InputError(f"{place}: {text!r} is out of range. Use a date from 1900 to 2099.")
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
