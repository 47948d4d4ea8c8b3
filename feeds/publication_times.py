"""Reading the time of a news item, in the many ways that publishers write it."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from dateutil import parser, tz

from paperdesk.market.times import HOUR

_HOURS_AHEAD = {"UT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
                "BST": 1, "CET": 1, "CEST": 2, "MET": 1, "MEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
                "BJT": 8, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}  # fmt: skip
_ZONES = {"ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver", "PT": "America/Los_Angeles"}
_RESPELLINGS = (
    (r"(?:GMT|UTC?)\s*(?=[+-]\d)", " "),  # dateutil reads GMT+8 as POSIX does, which is eight hours behind
    (r"(?<=\d)\s*\([^)]*\)$", ""),  # a zone's name after its offset
    (r"(\d{4})\s*年\s*(\d\d?)\s*月\s*(\d\d?)\s*日", r"\1-\2-\3 "),
    (r"(?:周|星期)[一二三四五六日天],?", " "),
    (r"(.*)北京时间(.*)", r"\1 \2 +0800"),
)
_NO_DATE = datetime(1970, 1, 1)


def publication_time(text: str, zone: ZoneInfo) -> datetime | None:
    """Parse a news item's time into UTC, or return None. A time without a time zone is taken to be in `zone`."""
    text = text.strip()
    if re.fullmatch(r"\d{10}(\d{3})?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    try:
        at = parser.parse(text, default=_NO_DATE, tzinfos=lambda name, offset: _zone_of(name, offset, zone))
        return at.astimezone(UTC) if at.year > _NO_DATE.year else None
    except (ValueError, OverflowError):
        return None


def _zone_of(name: str | None, offset: int | None, own: ZoneInfo) -> tzinfo:
    """Return the zone that an offset or an abbreviation stands for. CST is China's only on China's clock."""
    if offset is not None:
        return tz.tzoffset(None, offset)
    if name is None:
        return own
    for month in (1, 7):
        season = datetime(datetime.now(UTC).year, month, 1, tzinfo=own)
        if season.tzname() == name:
            return tz.tzoffset(None, season.utcoffset() or 0)
    if name in _ZONES:
        return ZoneInfo(_ZONES[name])
    if name in _HOURS_AHEAD:
        return tz.tzoffset(None, _HOURS_AHEAD[name] * HOUR)
    raise ValueError(f"{name} is no known time zone.")
