"""The caches that save requests, and the rule for when one request for the whole market replaces many."""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import pandas as pd

from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY

from ..frames import action_table, bar_table
from .conventions import auction_day, final_session

T = TypeVar("T")

FEW_SYMBOLS = 10

# A top-up reaches back this far for a stock that was suspended lately.
_KEPT_SESSIONS = 70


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


class Quote(NamedTuple):
    """One session's prices of a stock, with volume in shares. A suspended stock has no volume."""

    open: float
    high: float
    low: float
    close: float
    volume: float
    amount: float
    pre_close: float


_COLUMNS = ["time", *Quote._fields, "adj_factor"]


class Bar(NamedTuple):
    """A daily bar: a session's label, its prices and its adjustment factor."""

    time: int
    quote: Quote
    adj_factor: float

    @classmethod
    def from_row(cls, row: list[float]) -> Self:
        return cls(int(row[0]), Quote(*row[1:-1]), row[-1])

    def row(self) -> list[float]:
        return [self.time, *self.quote, self.adj_factor]


class Window(NamedTuple):
    """All of one stock's daily bars and corporate actions from the label `start` to the label `until`."""

    start: int
    until: int
    bars: list[Bar]
    actions: list[tuple[int, float, float]]  # the ex-date, the dividend and the split

    def dataset(self, symbol: str, start: int, end: int) -> Dataset:
        """Return the window's bars and actions from `start` to `end`, in the form that a feed returns."""
        bars = pd.DataFrame(map(Bar.row, self.bars), columns=_COLUMNS).astype({"time": "datetime64[s]"})
        actions = pd.DataFrame(self.actions, columns=["date", "dividend", "split"]).astype({"date": "datetime64[s]"})
        return Dataset(
            bar_table(bars, "cn", symbol, DAY, start, end), actions=action_table(actions, symbol, start, end)
        )


class WindowCache:
    """Keeps each stock's Window of recent sessions in the cache folder."""

    def __init__(self, cache: Path | None) -> None:
        self._disk = DiskCache(cache, "ashares/recent")

    def get(self, symbol: str) -> Window | None:
        if (saved := self._disk.get(symbol)) is None:
            return None
        start, until, rows, actions = saved
        return Window(start, until, list(map(Bar.from_row, rows)), actions)

    def put(self, symbol: str, window: Window) -> None:
        start = max(window.start, final_session(_KEPT_SESSIONS))
        rows = [bar.row() for bar in window.bars if bar.time >= start]
        actions = [(day, dividend, split) for day, dividend, split in window.actions if day >= start]
        self._disk.put(symbol, (start, window.until, rows, actions))

    def remember(self, symbol: str, dataset: Dataset, start: int, until: int) -> None:
        """Cache a dataset that is complete from `start` to `until`, unless it is stale or a newer one is cached."""
        cached = self.get(symbol)
        if dataset.actions is None or until < max(final_session(1), cached.until if cached else 0):
            return
        table = dataset.bars.reindex(columns=_COLUMNS).assign(time=seconds_of(dataset.bars["time"]))
        bars = [Bar.from_row(row) for row in table.tail(2 * _KEPT_SESSIONS).to_numpy().tolist() if row[0] <= until]
        actions = zip(*(dataset.actions[name].tolist() for name in ("date", "dividend", "split")), strict=True)
        self.put(symbol, Window(start, until, bars, [(int(day.timestamp()), *rest) for day, *rest in actions]))
