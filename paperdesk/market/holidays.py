"""An exchange's holidays and short days, which come from exchange-calendars and are kept in the user's cache."""

from contextlib import suppress
from datetime import date
from functools import cache
from importlib import import_module
from importlib.metadata import version

import pandas as pd
from platformdirs import user_cache_path
from pydantic import TypeAdapter

from ..fileio import write_atomically
from .times import HOUR, MINUTE, day_number

Holidays = tuple[list[date], dict[int, int]]  # the closed days, and each short day's close in seconds after midnight


@cache
def exchange_holidays(code: str, zone: str) -> Holidays:
    """Return the Holidays of the exchange with this code. The library takes 0.15 s, so its answer is stored."""
    path = user_cache_path("paperdesk") / "holidays" / f"{code}-{version('exchange-calendars')}.json"
    stored = TypeAdapter(Holidays)
    with suppress(OSError, ValueError):  # not stored yet, or damaged
        return stored.validate_json(path.read_bytes())
    holidays = _from_library(code, zone)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, stored.dump_json(holidays))
    return holidays


def _from_library(code: str, zone: str) -> Holidays:
    module = import_module(f"exchange_calendars.exchange_calendar_{code.lower()}")
    calendar_cls = getattr(module, f"{code}ExchangeCalendar")
    has_rules = vars(calendar_cls).keys() & {"regular_holidays", "special_closes", "special_closes_adhoc"}
    if hasattr(calendar_cls, "precomputed_holidays") and not has_rules:  # the list is all, and is quicker to read
        return [day.date() for day in pd.DatetimeIndex(calendar_cls.precomputed_holidays())], {}

    first, last = pd.to_datetime(["1970-01-01", "2060-12-31"])
    first = max(first, calendar_cls.bound_min() or first)
    last = min(last, calendar_cls.bound_max() or last)
    exchange = calendar_cls(first, last)
    closed = pd.bdate_range(exchange.first_session, last).difference(exchange.sessions)
    short = [close.tz_convert(zone) for close in exchange.closes.loc[exchange.early_closes]]
    return [day.date() for day in closed], {day_number(at.date()): at.hour * HOUR + at.minute * MINUTE for at in short}
