"""Reading dates and times, keeping both the wall clock as written and its offset from UTC."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from ...errors import InputError
from ...market.bars import local_times
from ...market.venues import VENUES, Market
from ..raw_table import RawTable
from .hints import ask_for
from .values import arrow_of, as_text, compute, distinct, without_blanks

MAX_DATETIME_CHARS = 100
NO_OFFSET = np.timedelta64("NaT", "s")
_FIRST_ZONED, _LAST_ZONED = np.datetime64("1900"), np.datetime64("2100")
DAY_AND_CLOCK = r"(?i)^(?P<day>.*?)(?:(?:T|[ _,]+)(?P<clock>\d\d?:\d\d.*|\d\d? ?[AP]M|\d{6}Z?)| ?(?:Z|UTC))?$"
CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d)(?:[.,]\d+)?)?)?\s*(?P<half>[AP]M)?\s*"
    r"(?P<zone>(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?)"
)
COMPACT = r"^((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)(?:([0-2]\d)([0-5]\d)([0-5]\d)?(?:000)?|\.0+)$"
# Only the names with one meaning: CST is both Chicago's and China's, and ET changes with the season.
ZONE_NAMES = {"EST": "-5", "EDT": "-4", "CDT": "-5", "MST": "-7", "MDT": "-6", "PST": "-8", "PDT": "-7",
              "CET": "+1", "CEST": "+2", "HKT": "+8", "SGT": "+8", "JST": "+9"}  # fmt: skip
SPREADSHEET_EPOCH = 25_569  # The number of 1970-01-01 in a spreadsheet.
MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:size]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b|\bat\b")


@dataclass(frozen=True)
class Datetimes:
    """The distinct dates and times of a column. `codes` gives each row's position among them."""

    codes: np.ndarray
    written: np.ndarray  # NaT where blank or unreadable
    offsets: np.ndarray  # NaT where no zone is given
    order: str | None = None  # of day, month and year, such as "dmy", unless all are plain ISO dates
    is_order_proved: bool = False  # so that no later row can change it

    @property
    def dates(self) -> np.ndarray:
        return self.written.astype("M8[D]").astype("M8[s]")

    def session_dates(self, market: Market) -> np.ndarray:
        """Return the dates, taking those of times that have a zone in the market's own zone.

        Midnight in Shanghai is 16:00 of the day before in UTC, and that date would be a look-ahead.
        A midnight, as written or in UTC, stands for its own date on any clock.
        """
        utc = self.utc
        written = self.written.copy()
        is_timed = ~np.isnat(self.offsets) & (written != self.dates) & (utc > _FIRST_ZONED) & (utc < _LAST_ZONED)
        instants = pd.DatetimeIndex(utc[is_timed])
        local = local_times(instants, VENUES[market].zone)
        # A vendor that writes UTC may put New York's midnight an hour early, so there the date is never moved back.
        keeps_utc = (instants == instants.normalize()) | ((written[is_timed] == instants) & (local < instants))
        written[is_timed] = np.where(keeps_utc, instants, local)
        return replace(self, written=written).dates

    @property
    def utc(self) -> np.ndarray:
        return np.where(np.isnat(self.offsets), self.written, self.written - self.offsets)


def read_datetimes(table: RawTable, name: str, order: str | None = None) -> Datetimes:
    """Read a column's dates and times. `order` is that of day, month and year, if other rows have shown it."""
    codes, values = distinct(table.column(name))
    stored = arrow_of(values).type
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return Datetimes(codes, *_from_timestamps(arrow_of(values)))
    # Arrow would write a large float with an exponent, like an epoch that a spreadsheet has rounded.
    text = values.map("{:f}".format, "ignore").astype("str").fillna("") if pa.types.is_floating(stored) else values
    return _from_text(as_text(text), table, name, codes, order or (table.hints and table.hints.dates))


def _from_timestamps(stored: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    utc = stored.to_numpy().astype("M8[s]")
    if not getattr(stored.type, "tz", None):
        return utc, np.full(len(utc), NO_OFFSET)
    written = compute("local_timestamp", stored).to_numpy().astype("M8[s]")
    return written, written - utc


def _from_text(text: pd.Series, table: RawTable, name: str, codes: np.ndarray, given: str | None) -> Datetimes:
    with suppress(pa.ArrowInvalid):  # Most files hold plain ISO dates, which need none of the rest.
        return Datetimes(codes, *_from_timestamps(without_blanks(text).cast(pa.timestamp("s"))))
    numeric = text.str.replace(COMPACT, r"\1 \2:\3:\4", regex=True).str.rstrip(": ")
    counted, offsets = _from_epoch_numbers(numeric)
    is_text = np.isnat(counted)
    readable = numeric.where(is_text & (numeric.str.len() <= MAX_DATETIME_CHARS), "")
    parts = readable.astype(pd.ArrowDtype(pa.string())).str.extract(DAY_AND_CLOCK)
    day_codes, days = pd.factorize(parts["day"].fillna(""))
    clock_codes, clocks = pd.factorize(parts["clock"].fillna(""))
    if has_swapped_day_month(days):
        raise InputError(
            f"{table.path} spells its dates up to the 12th in another way than the rest, as when a spreadsheet has "
            "swapped their day and month. Use the file as it was downloaded."
        )
    order, *other_orders = [given] if given else likely_date_orders(list(days))
    for position, day in enumerate(days if other_orders else []):
        one, other = read_day(day, order), read_day(day, other_orders[0])
        if one and other and one != other:
            line = table.frame.index[np.argmax(day_codes[codes] == position)]
            fix = ask_for(f"--dates {order}", other_orders[0]) if table.hints else "Write the dates as YYYY-MM-DD."
            raise InputError(
                f"{table.quote(name, line)} could be {one} or {other}, and the other rows do not settle which. {fix}"
            )
    midnights = np.array([read_day(day, order) for day in days], "M8[s]")[day_codes]
    clock, zone = np.array([_read_clock(clock) for clock in clocks], "m8[s]")[clock_codes].T
    is_proved = not other_orders and any(read_day(day, "mdy") != read_day(day, "dmy") for day in days)
    written = np.where(is_text, midnights + clock, counted)
    return Datetimes(codes, written, np.where(is_text, zone, offsets), order, is_proved)


def _from_epoch_numbers(text: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and UTC offsets of numbers that count from 1970 or a spreadsheet's days, with NaT for others."""
    digits = text.where(text.str.fullmatch(r"[0-9]+(?:\.[0-9]+)?"))
    count = arrow_of(digits).cast(pa.float64()).to_numpy()
    seconds = np.full(len(count), np.nan)
    for unit in (1, 1e3, 1e6, 1e9):
        seconds = np.where((count >= 1e8 * unit) & (count < 4.2e9 * unit), np.floor(count / unit), seconds)
    offsets = np.where(np.isnan(seconds), NO_OFFSET, np.timedelta64(0, "s"))
    serial = (count >= SPREADSHEET_EPOCH) & (count < 60_000)
    seconds = np.where(serial, np.round((count - SPREADSHEET_EPOCH) * 86_400), seconds)
    return seconds.astype("M8[s]"), offsets


def _read_clock(text: str) -> tuple[int | None, int | None]:
    """Parse a time of day into seconds since midnight and ahead of UTC, with None if unreadable or without a zone."""
    text = re.sub(r"\b[A-Z]{3,4}$", lambda name: ZONE_NAMES.get(name[0], name[0]), text.upper())
    match = CLOCK.fullmatch(text or "0")
    if not match or int(match["hour"]) > (12 if match["half"] else 23):
        return None, None
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "PM" else 0)
    ahead = 3600 * int(match["hours"] or 0) + 60 * int(match["minutes"] or 0)
    zone = (-ahead if match["sign"] == "-" else ahead) if match["zone"] else None
    return 3600 * hour + 60 * int(match["minute"] or 0) + int(match["second"] or 0), zone


def read_day(text: str, order: str) -> date | None:
    """Parse a date, or return None. `order`, such as "dmy", applies unless a month name or a leading year shows it."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    parts = re.findall(r"[0-9]+|[a-z]+", FILLER.sub(" ", text.lower()))
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0] in MONTHS or parts[1] in MONTHS:
        order = "mdy" if parts[0] in MONTHS else "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) == 2:
        year = ("19" if year >= "50" else "20") + year
    try:
        return date(int(year), MONTHS.get(month) or int(month), int(day)) if len(year) == 4 else None
    except (ValueError, OverflowError):
        return None


def has_swapped_day_month(texts: Iterable[str]) -> bool:
    """Return whether a spreadsheet seems to have swapped day and month, which it can do only up to the 12th."""
    readings = [(read_day(text, "mdy"), read_day(text, "dmy")) for text in texts]
    converted = [one for one, other in readings if one and one == other]
    left = [(one, other) for one, other in readings if one != other]
    return min(len(converted), len(left)) >= 5 and all(day.day <= 12 for day in converted) and not any(map(all, left))


def likely_date_orders(texts: Collection[str]) -> list[str]:
    """Return the orders of day, month and year, such as "dmy", that fit these dates, best first. Several mean doubt."""
    readings = {order: [read_day(text, order) for text in texts] for order in ("mdy", "dmy", "ymd")}
    days = {order: [day for day in reading if day] for order, reading in readings.items()}
    spans = {order: max(found) - min(found) for order, found in days.items() if found}
    # 24/01/15 fits year-first and day-first alike, but a wrong order scatters the days over the years.
    if "ymd" in spans and any(
        spans[order] <= spans["ymd"] and len(days[order]) >= len(days["ymd"]) for order in spans.keys() - {"ymd"}
    ):
        del days["ymd"]
    best = max(days, key=lambda order: len(days[order]))

    def only_in(one: str, other: str) -> int:
        return sum(bool(a and not b) for a, b in zip(readings[one], readings[other], strict=True))

    # One mistyped day does not decide a whole file's order, but a real mix of orders leaves the rest in doubt.
    rivals = [order for order in days if readings[order] != readings[best]]
    return [best, *(order for order in rivals if only_in(best, order) <= 5 * only_in(order, best))]
