"""The contract for feeds that ask a service over the network. A feed implements the parts that it has."""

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
    """The service failed in a way that may pass. What will not pass is an InputError."""


class Throttled(Unavailable):
    """The service asks to be left alone, so trying again at once would make it worse."""


class RemoteFeed(Feed):
    """Answers one small question at a time. Storing, topping up and fallback are done for it.

    Times are seconds since 1970. Each method may raise Unavailable or InputError.
    """

    class Params(Feed.Params):
        timeout: float = Field(10, gt=0, le=300)  # seconds, for each request
        pause: float = Field(0.5, ge=0)  # the least seconds between two requests
        news_budget: int = Field(2_000, ge=1)  # the most requests for news in a day
        proxy: SecretStr | None = None

        @field_validator("proxy", mode="before")
        @classmethod
        def _proxy_address(cls, given: Any) -> Any:
            """Refuse what is no proxy's address, without quoting it, since it may hold a password."""
            text = given.get_secret_value() if isinstance(given, SecretStr) else given
            if text is not None and not re.match(r"(https?|socks(4a?|5h?))://[^/]", str(text)):
                raise ValueError("It is not a proxy's address. Write http://HOST:PORT or socks5h://HOST:PORT.")
            return given

    markets: ClassVar[tuple[Market, ...]] = ()
    # Each interval that the service has, with how many seconds back it reaches, or None for no limit.
    intervals: Mapping[int, int | None] = {}
    series_names: ClassVar[tuple[str, ...]] = ()
    has_news_by_symbol: ClassVar[bool] = True  # with False, one request brings the news of all symbols
    probe_symbols: ClassVar[Mapping[Market, str]] = {}  # sure to exist, for `doctor`

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        """Makes no request. `cache` is a folder for the client's own files."""
        super().__init__(params)
        self.cache = cache

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        """The raw bars labelled from `start` to `end`, with their actions and what is known of the security.

        Volume is in shares or coins. There may be none, and the newest may be unfinished: the caller drops it.
        """
        raise InputError(f"{type(self).__name__} has no bars. Use it for `news` or `series` only.")

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        """One of `series_names`, as series, date, value and known_at."""
        raise NotImplementedError

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        """The newest items, as symbol, time, headline and body.

        It runs on a thread of its own, perhaps while bars are being asked for, so give it its own Gate.
        """
        raise InputError(f"{type(self).__name__} has no news. Name another feed for `news`.")

    def members(self, index: str) -> list[str]:
        """The index's members today."""
        raise InputError(f"{type(self).__name__} knows no index, so not {index!r}. Name symbols instead.")

    def dated_members(self, index: str) -> pd.DataFrame | None:
        """Return the index's history as index, symbol, joined and left, or None if only today's list is known."""
        return None

    def requests_a_day(self, symbols: int, bars: int) -> int:
        """Return about how many requests it takes to keep this many symbols topped up, with this many bars a day."""
        return symbols * bars

    def assumptions(self) -> Mapping[str, Callable[[], str]]:
        """Return the checks for `doctor`, by name. Each asks the service, and says what it found or raises."""
        return {}
