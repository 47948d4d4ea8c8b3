"""The `rss` feed: news from any RSS or Atom URLs, matched to the symbols that it mentions."""

import io
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import pandas as pd
from dateutil import parser, tz
from pydantic import Field, SecretStr, StringConstraints, field_validator

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.market.news import plain_text
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import HOUR
from paperdesk.market.venues import VENUES, Market

from .frames import news_table
from .http_client import HttpClient

_HEADERS = {"User-Agent": "paperdesk (feed reader)"}  # many sites refuse the HTTP library's own
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=2)]

# News also prints these tickers in capitals as plain words, as it does all tickers of one or two letters.
_WORD_TICKERS = (
    "ADP AIR ALL AND ANY API APP ARE ARM ATH BIG BILL BOX BUY CAN CAR CASH CAT CEO CFO COO COST CPI CTO DAY DEI DOJ "
    "DOW EAT ECB EDIT EPS ESG EST ETF EUR FAST FBI FCC FDA FED FIVE FOR FOUR FTC FUN GAS GDP GMT GOLD GOOD HAS HOPE "
    "HOT ICE IMF IPO IRS JOB KEY LIFE LIVE LNG LOVE LOW MAN MAX NET NEW NEWS NEXT NFT NOT NOW NYC NYSE OIL ONE OPEC "
    "OPEN OUT PAY PLAY PMI POST PPI REAL RUN SAFE SAVE SEC SEE SELL TEAM TECH THE TOP TRUE TWO USA USD WELL WIN YOU"
)
_COMMON = frozenset(_WORD_TICKERS.split())
_EXCHANGE = r"(?i:NYSE|NASDAQ|AMEX|ARCA|CBOE|BATS|OTC)[\w ]{0,10}: ?"
# Not \b, since Chinese sets a Latin word between its own without spaces.
_BEGINS, _ENDS = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_NOT_A_QUANTITY = r"(?![.,]\d|\s?[元股万亿手人户吨台辆%])"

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


class _SiteClient(HttpClient):
    max_bytes = 5_000_000

    def read(self, reply: Any) -> list[tuple[str, str, str]]:
        """Return each item's time as the publisher wrote it, its headline and its summary."""
        import feedparser

        if reply.status_code in (401, 404, 410):
            raise InputError(f"{self.name} answered HTTP {reply.status_code}. Correct or remove its URL.")
        # As a stream, since feedparser would take bytes for a file's name.
        headers = {"content-type": reply.headers.get("Content-Type", "")}
        feed: Any = feedparser.parse(io.BytesIO(reply.content), response_headers=headers)
        if not feed.get("version"):
            raise Unavailable(f"{self.name} sent something other than RSS or Atom (HTTP {reply.status_code}).")
        return [
            (written, plain_text(entry.get("title")), plain_text(entry.get("summary")))
            for entry in feed.entries
            if (written := dict(entry).get("published") or dict(entry).get("updated"))
        ]

    def dated_items(self, url: str, zone: ZoneInfo) -> tuple[list[tuple[datetime, str, str]], list[str]]:
        """Fetch a URL, and return (time, headline, body) for each item with a readable time, and any warnings."""
        written = self.fetch(url, self.read, headers=_HEADERS)
        items = [(at, headline, body) for text, headline, body in written if (at := publication_time(text, zone))]
        if written and not items:
            return [], [f"{self.name} writes its times in a way that cannot be read. Use another URL."]
        if any(at.timestamp() > time.time() + HOUR for at, _, _ in items):
            return items, [f"{self.name} has items from the future on the clock of {zone.key}. Set the feed's `zone`."]
        return items, []


class RssFeed(RemoteFeed):
    """Polls RSS or Atom URLs, and gives each item to the symbols that its headline or summary mentions."""

    class Params(RemoteFeed.Params):
        urls: tuple[SecretStr, ...] = Field(min_length=1)
        names: dict[str, tuple[_Name, ...]] = Field(default_factory=dict)
        zone: str | None = None  # of times that name no zone; the market's by default

        @field_validator("zone")
        @classmethod
        def _known_zone(cls, zone: str | None) -> str | None:
            if zone is not None and zone not in (known := available_timezones()):
                raise ValueError(f"{zone!r} is no time zone, such as Asia/Shanghai or UTC. {suggest(zone, known)}")
            return zone

        @field_validator("urls", mode="before")
        @classmethod
        def _web_addresses(cls, value: Any) -> Any:
            """Refuse anything but web addresses. This is done here because pydantic's error would quote the URL."""
            urls = value if isinstance(value, list | tuple) else [value]
            for number, url in enumerate(urls, 1):
                text = url.get_secret_value() if isinstance(url, SecretStr) else url
                if not (isinstance(text, str) and re.match(r"https?://\w", text)):
                    raise ValueError(f"URL {number} is not a web address. Begin it with https:// or http://.")
            return urls

    markets = tuple(VENUES)
    has_news_by_symbol = False

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        urls = [url.get_secret_value() for url in self.params.urls]
        self._sites = {
            url: _SiteClient(f"News feed {number} ({urlsplit(url).hostname})", self.params)
            for number, url in enumerate(urls, 1)
        }

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        """Return a table of the items that mention the symbols, with any URL's failure in `attrs["failures"]`."""
        items, failures, warnings = [], [], []
        zone = ZoneInfo(self.params.zone or VENUES[market].zone)
        for url, site in self._sites.items():
            try:
                site_items, site_warnings = site.dated_items(url, zone)
            except (Unavailable, InputError) as error:
                failures.append(error)
            else:
                items += site_items
                warnings += site_warnings
        if len(failures) == len(self._sites):
            raise type(failures[0])(" ".join(map(str, failures)))
        names = {canonical_symbol(symbol, market): value for symbol, value in self.params.names.items()}
        matchers = {symbol: MentionMatcher(symbol, market, names.get(symbol, ())) for symbol in symbols}
        table = news_table(
            (symbol, at, headline, body)
            for at, headline, body in items
            for symbol, matcher in matchers.items()
            if matcher.is_in(headline) or matcher.is_in(body)
        )
        table.attrs["failures"] = [*map(str, failures), *warnings]
        return table


class MentionMatcher:
    """Recognises one symbol in a news text by its names, ticker, cashtag or A-share code."""

    def __init__(self, symbol: str, market: Market, names: Sequence[str]) -> None:
        certain = [_whole_word(name, *map(re.escape, {name, name.upper()})) for name in names]
        bare = None
        if VENUES[market].symbol_style == "code":
            code, _, exchange = symbol.partition(".")
            others = "|".join({"SH", "SZ", "BJ", "HK"} - {exchange})  # 000001.SH is an index, 000001.SZ a bank
            certain.append(
                rf"(?i:(?<![\d¥￥$])(?<!\d[.,])(?<!{others}){re.escape(code)}(?!\d|\.(?:{others})){_NOT_A_QUANTITY})"
            )
        else:
            base, _, quote = symbol.partition("/")
            ticker = "[-.]".join(map(re.escape, re.split(r"[-.]", base))) + r"(?![A-Za-z0-9]|\.[A-Z]\b)"
            certain += [rf"\$(?i:{ticker})", _EXCHANGE + ticker]
            if quote:
                certain.append(_whole_word(base, rf"{re.escape(base)}[-/]?(?:{re.escape(quote)}|USD)"))
            if len(base) > 2 and base not in _COMMON:
                certain.append(rf"\({ticker}\)")
                bare = re.compile(_BEGINS + ticker)
        self._certain, self._bare = re.compile("|".join(certain)), bare

    def is_in(self, text: str) -> bool:
        """Return whether a text mentions the symbol. In a text of capitals, a bare ticker does not count."""
        if self._certain.search(text):
            return True
        return bool(self._bare and self._bare.search(text) and not (text.isascii() and text.isupper()))


def _whole_word(word: str, *spellings: str) -> str:
    """Return a regex for any of the `spellings`, with a word boundary at each end where `word` is ASCII."""
    begins = _BEGINS if word[0].isascii() else ""
    ends = _ENDS if word[-1].isascii() else ""
    return f"{begins}(?:{'|'.join(spellings)}){ends}"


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
    """Return the zone of an offset, or else of an abbreviation as `default_zone` uses it, or else as is usual."""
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
