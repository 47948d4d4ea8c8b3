"""The base class of feeds that use a network service, and the errors that they raise."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, SecretStr, field_validator

from ..errors import InputError
from ..feed import Feed

if TYPE_CHECKING:
    import pandas as pd

    from ..files.dataset import Dataset
    from ..market.venues import Market


class Unavailable(Exception):
    """A request failed for a reason that may pass, such as an outage. A lasting failure is an InputError."""


class Throttled(Unavailable):
    """The service is refusing requests for a while, so retrying at once would make it worse."""

    def __init__(self, message: str = "", retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # the seconds for which to stay away, if the service has said


class Blocked(InputError):
    """The service refuses this country or network, whatever is requested."""


class RemoteFeed(Feed):
    """The base class of a feed that fetches from a network service, one symbol or series at a time.

    A subclass implements the methods that its service supports. Storage, top-ups and fallback are done for it. Times
    are seconds since 1970. Each method may raise Unavailable or InputError.
    """

    class Params(Feed.Params):
        timeout: float = Field(10, gt=0, le=300)  # seconds, for each request
        pause: float = Field(0.5, ge=0)  # the minimum seconds between two requests
        news_budget: int = Field(2_000, ge=1)  # the maximum number of requests for news in a day
        proxy: SecretStr | None = None

        @field_validator("proxy", mode="before")
        @classmethod
        def _proxy_address(cls, value: Any) -> Any:
            """Refuse a value that is not a proxy's address, without quoting it, since it may hold a password."""
            text = value.get_secret_value() if isinstance(value, SecretStr) else value
            if text is not None and not re.match(r"(https?|socks(4a?|5h?))://[^/]", str(text)):
                raise ValueError("It is not a proxy's address. Write http://HOST:PORT or socks5h://HOST:PORT.")
            return value

    markets: ClassVar[tuple[Market, ...]] = ()
    # Each interval that the service has, with how many seconds back it reaches, or None for no limit.
    intervals: Mapping[int, int | None] = {}
    series_names: ClassVar[tuple[str, ...]] = ()
    has_news_by_symbol: ClassVar[bool] = True  # with False, one request brings the news of all symbols
    probe_symbols: ClassVar[Mapping[Market, str]] = {}  # sure to exist, for `doctor`

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        """Set the feed up without making a request. `cache` is a folder in which it may keep files of its own."""
        super().__init__(params)
        self.cache = cache

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        """Return a symbol's raw bars labelled from `start` to `end`, with its actions and its row of `securities`.

        Volume is in shares or coins. There may be no bars, and the newest may be unfinished: the caller drops it.
        """
        raise InputError(f"{type(self).__name__} has no bars. Use it for `news` or `series` only.")

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        """Return one of `series_names` as a table with the columns series, date, value and known_at."""
        raise NotImplementedError

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        """Return the newest news items as a table with the columns symbol, time, headline and body.

        It runs on a thread of its own, perhaps while bars are being fetched, so give it its own Gate.
        """
        raise InputError(f"{type(self).__name__} has no news. Name another feed for `news`.")

    def members(self, index: str) -> list[str]:
        """Return the symbols that are in the index today."""
        raise InputError(f"{type(self).__name__} knows no index, so not {index!r}. Name symbols instead.")

    def dated_members(self, index: str) -> pd.DataFrame | None:
        """Return a table with the columns index, symbol, joined and left, or None if past members are unknown."""
        return None

    def requests_a_day(self, symbols: int, bars: int) -> int:
        """Return about how many requests it takes to keep this many symbols topped up, with this many bars a day."""
        return symbols * bars

    def assumptions(self) -> Mapping[str, Callable[[], str]]:
        """Return the checks for `doctor`, by name. Each queries the service, and returns what it found or raises."""
        return {}
