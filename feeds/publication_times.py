"""The parsing of a news item's time, in the many ways that publishers write it."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser, tz

from paperdesk.market.times import HOUR

_HOURS_AHEAD = {"UT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
                "BST": 1, "CET": 1, "CEST": 2, "MET": 1, "MEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
                "BJT": 8, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}  # fmt: skip
_ZONES = {"ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver", "PT": "America/Los_Angeles"}
_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CHINESE_NUMERALS = (*"一二三四五六七八九十", "十一", "十二")
_MONTHS = dict(zip((*_CHINESE_NUMERALS, *map(str, range(1, 13))), _MONTH_NAMES * 2, strict=True))
_RESPELLINGS = (
    (r"(?i)\b(?:gmt|utc)\b", "UTC"),
    (r"(?:GMT|UTC?)\s*(?=[+-]\d)", " "),  # dateutil reads GMT+8 as POSIX does, which is eight hours behind
    (r"(:\d\d[.\d]*\s*[+-]\d\d?:?(?:\d\d)?)\s*(?:\([^)]*\)|[A-Z]+)$", r"\1"),  # a zone's name after its offset
    (r"[()\uff08\uff09]", " "),
    (r"(\d{4})\s*年\s*(\d\d?)\s*月\s*(\d\d?)\s*日", r"\1-\2-\3 "),
    (r"(?:周|星期)[一二三四五六日天],?", " "),
    (r"(\d\d?)[时点](\d\d?)分(?:(\d\d?)秒)?", lambda match: ":".join(part.zfill(2) for part in match.groups("0"))),
    (r"([上下])午\s*([\d:]+)", lambda match: f" {match[2]} {'AM' if match[1] == '上' else 'PM'}"),
    (r"(?<= )(1[0-2]|[1-9]|十[一二]?|[一二三四五六七八九])月(?= \d{4})", lambda match: _MONTHS[match[1]]),
    (r"(.*)北京时间(.*)", r"\1 \2 +0800"),
)
_NO_DATE = datetime(1970, 1, 1)


def publication_time(text: str, zone: ZoneInfo) -> datetime | None:
    """Parse a news item's time into UTC, or return None. A time without a time zone is taken to be in `zone`."""
    text = text.strip()
    if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    try:
        if named := re.search(r"\b[A-Z][a-z]+/[A-Z][A-Za-z_]+$", text):
            zone = ZoneInfo(named[0])
            text = text[: named.start()]
        at = parser.parse(text, default=_NO_DATE, tzinfos=lambda name, offset: _zone_of(name, offset, zone))
        return at.astimezone(UTC) if at.year > _NO_DATE.year else None
    except (ValueError, OverflowError, ZoneInfoNotFoundError):
        return None


def _zone_of(name: str | None, offset: int | None, default_zone: ZoneInfo) -> tzinfo:
    """Return the time zone that an offset or abbreviation stands for. CST is China's only if `default_zone` is."""
    if offset is not None:
        return tz.tzoffset(None, offset)
    if name is None:
        return default_zone
    for month in (1, 7):
        season = datetime(datetime.now(UTC).year, month, 1, tzinfo=default_zone)
        if season.tzname() == name:
            return tz.tzoffset(None, season.utcoffset() or 0)
    if name in _ZONES:
        return ZoneInfo(_ZONES[name])
    if name in _HOURS_AHEAD:
        return tz.tzoffset(None, _HOURS_AHEAD[name] * HOUR)
    raise ValueError(f"{name} is no known time zone.")
