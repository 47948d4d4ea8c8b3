"""News from any RSS or Atom feed."""

import io
import re
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd
from pydantic import Field, SecretStr, StringConstraints, field_validator

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.text import plain_text
from paperdesk.market.times import HOUR
from paperdesk.market.venues import VENUES, Market

from .frames import news_table
from .mentions import Mention
from .publication_times import publication_time
from .service import Service

_HEADERS = {"User-Agent": "paperdesk (feed reader)"}  # many sites refuse the HTTP library's own
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=2)]


class _Site(Service):
    most_bytes = 5_000_000

    def read(self, reply: Any) -> list[tuple[str, str, str]]:
        """Return each item's time as it is written, its headline and its summary."""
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
        """Return the items whose time can be read, and what is wrong with the times."""
        written = self.fetch(url, self.read, headers=_HEADERS)
        items = [(at, headline, body) for text, headline, body in written if (at := publication_time(text, zone))]
        if written and not items:
            return [], [f"{self.name} writes its times in a way that cannot be read. Use another URL."]
        if any(at.timestamp() > time.time() + HOUR for at, _, _ in items):
            return items, [f"{self.name} has items from the future on the clock of {zone.key}. Set the feed's `zone`."]
        return items, []


class RssFeed(RemoteFeed):
    class Params(RemoteFeed.Params):
        urls: tuple[SecretStr, ...] = Field(min_length=1)
        names: dict[str, tuple[_Name, ...]] = Field(default_factory=dict)
        zone: str | None = None  # of times that name none; the market's by default

        @field_validator("zone")
        @classmethod
        def _known_zone(cls, zone: str | None) -> str | None:
            if zone is not None and zone not in (known := available_timezones()):
                raise ValueError(f"{zone!r} is no time zone, such as Asia/Shanghai or UTC. {suggest(zone, known)}")
            return zone

        @field_validator("urls", mode="before")
        @classmethod
        def _web_addresses(cls, given: Any) -> Any:
            """Checked here because pydantic's own complaint would quote the URL."""
            urls = given if isinstance(given, list | tuple) else [given]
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
            url: _Site(f"News feed {number} ({urlsplit(url).hostname})", self.params)
            for number, url in enumerate(urls, 1)
        }

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        """One dead URL does not hide the others' news: its message is in the table's `attrs["failures"]`."""
        items, failures, doubts = [], [], []
        zone = ZoneInfo(self.params.zone or VENUES[market].zone)
        for url, site in self._sites.items():
            try:
                own_items, own_doubts = site.dated_items(url, zone)
            except (Unavailable, InputError) as error:
                failures.append(error)
            else:
                items += own_items
                doubts += own_doubts
        if len(failures) == len(self._sites):
            raise type(failures[0])(" ".join(map(str, failures)))
        names = {canonical_symbol(symbol, market): given for symbol, given in self.params.names.items()}
        mentions = {symbol: Mention(symbol, market, names.get(symbol, ())) for symbol in symbols}
        table = news_table(
            (symbol, at, headline, body)
            for at, headline, body in items
            for symbol, mention in mentions.items()
            if mention.is_in(headline) or mention.is_in(body)
        )
        table.attrs["failures"] = [*map(str, failures), *doubts]
        return table
