"""The caches that save requests, and the rule for when one request for the whole market replaces many."""

import json
import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import pandas as pd

from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY

from ..frames import bar_table
from .conventions import ExDateAction, actions_in, auction_day, final_session, table_of

Method = TypeVar("Method", bound=Callable[..., Any])

FEW_SYMBOLS = 10
_KEPT_SESSIONS = 70  # a top-up reaches back this far for a stock that was suspended lately


class SymbolCounter:
    """Counts the distinct symbols that have needed one kind of data, since a feed is asked for one at a time."""

    def __init__(self) -> None:
        self._symbols: set[str] = set()

    def is_many(self, symbol: str) -> bool:
        """Count this symbol, and return whether over FEW_SYMBOLS are counted, so that a whole-market call pays."""
        self._symbols.add(symbol)
        return len(self._symbols) > FEW_SYMBOLS


def cached_daily(method: Method) -> Method:
    """Cache a method's results on its object until the next 09:15 in Beijing, when the sources have that day's data."""

    @wraps(method)
    def cached(self: Any, *arguments: Hashable) -> Any:
        if getattr(self, "_cached_on", None) != (today := auction_day()):
            self._cached_on, self._cached_results = today, {}
        key = method, arguments
        if key not in self._cached_results:
            self._cached_results[key] = method(self, *arguments)
        return self._cached_results[key]

    return cast(Method, cached)


class DiskCache:
    """Keeps a JSON file for each key in the cache folder. A lost or damaged file reads as absent."""

    def __init__(self, cache: Path | None, name: str) -> None:
        self._folder = cache and cache / name
        self._unwritten: dict[str, str] = {}

    def get(self, key: str) -> Any:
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


class Bar(NamedTuple):
    """A stock's daily bar, with volume in shares. A suspended stock has no volume."""

    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    amount: float
    pre_close: float
    adj_factor: float = math.nan


class Window(NamedTuple):
    """All of one stock's daily bars and corporate actions from the label `start` to the label `until`."""

    start: int
    until: int
    bars: list[Bar]
    actions: list[ExDateAction]

    def dataset(self, symbol: str, start: int, end: int) -> Dataset:
        """Return the window's bars and actions from `start` to `end`, in the form that a feed returns."""
        rows = pd.DataFrame(self.bars, columns=Bar._fields).astype({"time": "datetime64[s]"})
        bars = bar_table(rows, "cn", symbol, DAY, start, end)
        return Dataset(bars, actions=table_of(self.actions, symbol, start, end))


class WindowCache:
    """Keeps each stock's Window of recent sessions in the cache folder.

    Both feeds write it, so akshare can extend the bars from closing quotes on the first day that it replaces baostock.
    """

    def __init__(self, cache: Path | None) -> None:
        self._disk = DiskCache(cache, "ashares/recent")

    def get(self, symbol: str) -> Window | None:
        if (saved := self._disk.get(symbol)) is None:
            return None
        start, until, bars, actions = saved
        return Window(start, until, list(map(Bar._make, bars)), list(map(ExDateAction._make, actions)))

    def put(self, symbol: str, window: Window) -> None:
        start = max(window.start, final_session(_KEPT_SESSIONS))
        bars = [bar for bar in window.bars if bar.time >= start]
        actions = [action for action in window.actions if action.date >= start]
        self._disk.put(symbol, Window(start, window.until, bars, actions))

    def remember(self, symbol: str, dataset: Dataset, start: int, until: int) -> None:
        """Cache the latest daily bars, unless actions are missing or `until` lags the cache or is 2+ sessions old."""
        cached = self.get(symbol)
        if dataset.actions is None or until < max(final_session(1), cached.until if cached else 0):
            return
        table = dataset.bars.reindex(columns=Bar._fields).assign(time=seconds_of(dataset.bars["time"]))
        rows = table.tail(2 * _KEPT_SESSIONS).to_numpy().tolist()
        bars = [Bar(int(label), *values) for label, *values in rows if label <= until]
        self.put(symbol, Window(start, until, bars, actions_in(dataset.actions)))
