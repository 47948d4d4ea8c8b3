"""Reading calendar days, and settling whether a file puts the day or the month first."""

import re
from collections.abc import Iterable
from datetime import date

MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:size]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
FILLER = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b|\bat\b")


def read_day(text: str, order: str) -> date | None:
    """`order`, such as "dmy", applies only where neither a month's name nor a leading year shows it."""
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


def are_half_converted(texts: Iterable[str]) -> bool:
    """A spreadsheet that expects the other order swaps each date that it can, and leaves those after the 12th."""
    readings = [(read_day(text, "mdy"), read_day(text, "dmy")) for text in texts]
    converted = [one for one, other in readings if one and one == other]
    left = [(one, other) for one, other in readings if one != other]
    return min(len(converted), len(left)) >= 5 and all(day.day <= 12 for day in converted) and not any(map(all, left))


def likely_orders(texts: Iterable[str]) -> list[str]:
    """The orders of day, month and year that fit these days. More than one means that they are ambiguous."""
    texts = list(texts)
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

    # One mistyped day does not outvote a file, but a real mix of orders leaves the rest in doubt.
    rivals = [
        order
        for order in days
        if readings[order] != readings[best] and only_in(best, order) <= 5 * only_in(order, best)
    ]
    return [best, *rivals]
