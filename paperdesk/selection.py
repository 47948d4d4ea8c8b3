"""The dates and symbols to which a user narrows a table of an account's record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from .market.symbols import canonical_symbol
from .market.times import DAY, day_number, midnight, utc_datetime
from .market.venues import VENUES, Market


class JournalFilter(NamedTuple):
    """The labels of the first and last bar to keep, and the symbols to keep, which are all if there are none."""

    first: float = -math.inf
    last: float = math.inf
    symbols: frozenset[str] = frozenset()

    def has_bar(self, label: float) -> bool:
        return self.first <= label <= self.last

    def has_symbol(self, symbol: str) -> bool:
        return not self.symbols or symbol in self.symbols


@dataclass(frozen=True)
class Selection:
    """A span, inclusive at both ends, and some symbols in any spelling. Whatever is left out selects everything."""

    first: date | None = None  # a session's date, or a datetime with its zone
    last: date | None = None
    symbols: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.first or self.last or self.symbols)

    def in_market(self, market: Market, interval: int) -> JournalFilter:
        """Return the selection in terms of the bar labels and the spelling of one account."""
        spellings = frozenset({*self.symbols, *(canonical_symbol(symbol, market) for symbol in self.symbols)})
        return JournalFilter(*self._span(None if interval == DAY else market), spellings)

    def in_utc(self) -> tuple[float, float]:
        """Return the first and last time in seconds since 1970, with a date taken as a day in UTC."""
        return self._span(None)

    def _span(self, market: Market | None) -> tuple[float, float]:
        def start_of(day: date) -> float:
            return midnight(day, market) if market else day_number(day) * DAY

        first, last = -math.inf, math.inf
        if self.first:
            first = self.first.timestamp() if isinstance(self.first, datetime) else start_of(self.first)
        if isinstance(self.last, datetime):
            last = self.last.timestamp()
        elif self.last:
            last = math.nextafter(start_of(self.last + timedelta(days=1)), -math.inf)
        return first, last


EVERYTHING = Selection()


def session_of(label: int, market: Market, interval: int) -> date:
    """Return the date of the session to which a bar belongs."""
    time = utc_datetime(label)
    return (time if interval == DAY else time.astimezone(ZoneInfo(VENUES[market].zone))).date()
