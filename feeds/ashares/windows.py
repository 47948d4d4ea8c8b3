"""Each stock's recent daily bars, kept between runs.

Both feeds write them. So akshare can extend them from closing quotes on the first day that it stands in for baostock.
"""

from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY

from ..frames import action_table, bar_table
from .caching import Saved
from .days import final_session

# A top-up reaches back this far for a stock that was suspended lately.
_KEPT_SESSIONS = 70


class Quote(NamedTuple):
    """A session's prices, with volume in shares. A suspended stock has no volume."""

    open: float
    high: float
    low: float
    close: float
    volume: float
    amount: float
    pre_close: float


_COLUMNS = ["time", *Quote._fields, "adj_factor"]


class Bar(NamedTuple):
    time: int
    quote: Quote
    adj_factor: float

    @classmethod
    def of_row(cls, row: list[float]) -> Self:
        return cls(int(row[0]), Quote(*row[1:-1]), row[-1])

    def row(self) -> list[float]:
        return [self.time, *self.quote, self.adj_factor]


class Window(NamedTuple):
    """All of a stock's bars and actions from `start` to `until`."""

    start: int
    until: int
    bars: list[Bar]
    actions: list[tuple[int, float, float]]  # the ex-date, the dividend and the split

    def answer(self, symbol: str, start: int, end: int) -> Dataset:
        """Return a span as a feed gives it."""
        bars = pd.DataFrame(map(Bar.row, self.bars), columns=_COLUMNS).astype({"time": "datetime64[s]"})
        actions = pd.DataFrame(self.actions, columns=["date", "dividend", "split"]).astype({"date": "datetime64[s]"})
        return Dataset(
            bar_table(bars, "cn", symbol, DAY, start, end), actions=action_table(actions, symbol, start, end)
        )


class Windows:
    def __init__(self, cache: Path | None) -> None:
        self._saved = Saved(cache, "ashares/recent")

    def get(self, symbol: str) -> Window | None:
        if (saved := self._saved.get(symbol)) is None:
            return None
        start, until, rows, actions = saved
        return Window(start, until, list(map(Bar.of_row, rows)), actions)

    def put(self, symbol: str, window: Window) -> None:
        start = max(window.start, final_session(_KEPT_SESSIONS))
        rows = [bar.row() for bar in window.bars if bar.time >= start]
        self._saved.put(symbol, (start, window.until, rows, [each for each in window.actions if each[0] >= start]))

    def remember(self, symbol: str, answer: Dataset, start: int, until: int) -> None:
        """Keep an answer that is complete from `start` to `until`, unless it is too old or a newer one is kept."""
        kept = self.get(symbol)
        if answer.actions is None or until < max(final_session(1), kept.until if kept else 0):
            return
        table = answer.bars.reindex(columns=_COLUMNS).assign(time=seconds_of(answer.bars["time"]))
        bars = [Bar.of_row(row) for row in table.tail(2 * _KEPT_SESSIONS).to_numpy().tolist() if row[0] <= until]
        actions = zip(*(answer.actions[name].tolist() for name in ("date", "dividend", "split")), strict=True)
        self.put(symbol, Window(start, until, bars, [(int(day.timestamp()), *rest) for day, *rest in actions]))
