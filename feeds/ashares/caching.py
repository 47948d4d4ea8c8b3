"""The caches that save requests, and the rule for when one request for the whole market replaces many."""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .days import auction_day

T = TypeVar("T")

FEW_SYMBOLS = 10


class SymbolCounter:
    """Counts the distinct symbols that have needed one kind of data, since a feed is asked for one at a time."""

    def __init__(self) -> None:
        self._symbols: set[str] = set()

    def is_many(self, symbol: str) -> bool:
        """Count this symbol, and return whether a whole-market call now costs less than a request for each."""
        self._symbols.add(symbol)
        return len(self._symbols) > FEW_SYMBOLS


class DailyCache:
    """Caches values until the next 09:15 in Beijing, by when the sources have that day's lists and adjustments."""

    def __init__(self) -> None:
        self._day, self._values = 0, {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if (day := auction_day()) != self._day:
            self._day, self._values = day, {}
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]


class DiskCache:
    """Keeps a JSON file for each key in the cache folder. A lost or damaged file reads as absent."""

    def __init__(self, cache: Path | None, name: str) -> None:
        self._folder = cache and cache / name
        self._unwritten: dict[str, str] = {}

    def get(self, key: str) -> Any:
        """Return the value last put under the key, or None."""
        if key in self._unwritten:
            return json.loads(self._unwritten[key])
        if self._folder:
            with suppress(OSError, ValueError):
                return json.loads((self._folder / f"{key}.json").read_bytes())
        return None

    def put(self, key: str, value: Any) -> None:
        """Keep the value in its file, or in memory if that cannot be written."""
        self._unwritten[key] = json.dumps(value)
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / f"{key}.json").write_text(self._unwritten[key])
                del self._unwritten[key]
