"""The MarketView, which shows an agent only what was known of the market at one bar's close."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import compress
from typing import Any

import numpy as np

from ..errors import InputError
from ..sharing import panel_key, shared
from .news import Story
from .panel import Panel, Security, join_panels
from .times import utc_datetime

_CELLS_AT_ONCE = 4_096  # few enough to stay in the processor's cache from one field to the next


@dataclass(slots=True)
class Cursor:
    """The current bar of a MarketView and the agent's features. The trader moves it, and an agent is never given it."""

    row: int
    features: Mapping[str, np.ndarray]


class MarketView:
    """The market as an agent sees it at one bar's close: the last `history` bars of each of its `symbols`.

    Prices and volume are arrays of bars × symbols, oldest first, with NaN where there was no bar. Prices are adjusted
    for the splits and dividends known so far, so the newest equal the traded ones. Each array is a fresh copy: the rest
    of the panel cannot be reached through it.
    """

    __slots__ = (
        "_adjustment",
        "_cursor",
        "_days",
        "_fields",
        "_history",
        "_known_securities",
        "_labels",
        "_last_action",
        "_members",
        "_optional_fields",
        "_panel",
        "symbols",
    )

    def __init__(self, panel: Panel, history: int, cursor: Cursor, optional_fields: tuple[str, ...] = ()) -> None:
        self.symbols = panel.symbols
        self._panel, self._history, self._cursor = panel, history, cursor
        self._optional_fields = optional_fields
        self._fields: dict[str, np.ndarray] = {}
        self._last_action: Any = None  # by row, the last one at which any symbol's adjustment factor changed
        self._adjustment = -1, np.empty(0)  # a row, and the factors that adjust its window's prices
        self._known_securities: tuple[Security, ...] = ()
        self._labels, self._days, self._members = panel.clock["time"], panel.clock["day"], panel.bars["member"]

    @property
    def label(self) -> int:
        """The newest bar's label (its date if it is daily, or else its opening time), in seconds since 1970."""
        return self._labels.item(self._cursor.row)

    @property
    def time(self) -> datetime:
        """The newest bar's label as a datetime in UTC: its date if it is daily, or else its opening time."""
        return utc_datetime(self.label)

    @property
    def day(self) -> int:
        """The date of the newest bar's session, in days since 1970."""
        return self._days.item(self._cursor.row)

    @property
    def open(self) -> np.ndarray:
        """The adjusted opening prices, as bars × symbols."""
        return self._prices("open")

    @property
    def high(self) -> np.ndarray:
        """The adjusted highs, as bars × symbols."""
        return self._prices("high")

    @property
    def low(self) -> np.ndarray:
        """The adjusted lows, as bars × symbols."""
        return self._prices("low")

    @property
    def close(self) -> np.ndarray:
        """The adjusted closing prices, as bars × symbols."""
        return self._prices("close")

    @property
    def last_close(self) -> np.ndarray:
        """The adjusted closing prices as bars × symbols, with each gap filled by the close before it."""
        return self._prices("mark")

    @property
    def volume(self) -> np.ndarray:
        """The volumes as bars × symbols, as they were traded and not adjusted for splits."""
        return self._padded(self._field("volume").copy())

    @property
    def members(self) -> np.ndarray:
        """A mask of the symbols that are in today's universe."""
        return self._members[self._cursor.row].copy()

    @property
    def universe(self) -> list[str]:
        """The names of the symbols that are in today's universe."""
        return list(compress(self.symbols, self._members[self._cursor.row].tolist()))

    @property
    def panel(self) -> Panel:
        """A copy of the visible bars as a Panel, unadjusted and unpadded. It is slow, so it suits rare decisions."""
        return self._as_known(join_panels([self._panel[self._window]]))

    @property
    def read_only_panel(self) -> Panel:
        """The same as `panel`, but read-only. In the daemon, where no later bar is loaded yet, it needs no copy."""
        is_newest = self._cursor.row == len(self._panel) - 1
        return (self._as_known(self._panel[self._window]) if is_newest else self.panel).read_only()

    def latest(self, bars: int = 1) -> Panel:
        """Return a copy of only the last `bars` visible bars as a Panel, which is quick enough for every decision."""
        return self._as_known(join_panels([self._panel[self._window][-bars:]]))

    def column(self, symbol: str) -> int:
        """Return a symbol's column in the view's arrays. Raise InputError if the symbol is not among them."""
        return self._panel.column(symbol)

    def series(self, name: str) -> np.ndarray:
        """Return one of the macro or index series that the agent declares, as it was known at each bar's close."""
        return self._padded(self._panel.series[name][self._window].copy())

    def field(self, name: str) -> np.ndarray:
        """Return one of the agent's `reads_fields` as bars × symbols, as it was known at each bar's close.

        One of its `optional_fields` that the data lacks is all NaN.
        """
        if name not in self._panel.fields:
            if name in self._optional_fields:
                return np.full((self._history, len(self.symbols)), np.nan)
            raise InputError(f"The agent reads the field {name!r} without asking for it. Add it to `reads_fields`.")
        return self._padded(self._panel.fields[name][self._window].copy())

    def news(self, bars: int = 1) -> list[Story]:
        """Return the stories that became known in the last `bars` bars, oldest first, if the agent `reads_news`."""
        news = self._panel.news
        symbols = set(self.symbols)
        rows = news.rows[self._last_rows(bars)] if news else ()
        return [story for stories in rows for story in stories if story.symbol in symbols]

    def feature(self, name: str) -> np.ndarray:
        """Return the current bar's row of one of the arrays that the agent's `features` method computed."""
        cursor = self._cursor
        values = cursor.features[name]
        return values[cursor.row] if values.ndim == 1 else values[cursor.row].copy()

    def recent(self, name: str, bars: int) -> np.ndarray:
        """Return up to `bars` last rows of an agent's feature. The `history` must cover all that they depend on."""
        return self._cursor.features[name][self._last_rows(bars)].copy()

    def features(self) -> dict[str, np.ndarray]:
        """Return the current bar's row of each of the agent's features whose name has no leading underscore."""
        return {name: self.feature(name) for name in self._cursor.features if not name.startswith("_")}

    def largest(self, scores: np.ndarray, count: int) -> list[str]:
        """Return the `count` universe members with the highest finite scores, best first."""
        ranked = (self._members[self._cursor.row] & np.isfinite(scores)).ravel().nonzero()[0]
        best = ranked[np.asarray(-scores[ranked]).argsort(kind="stable")[:count]]
        return [self.symbols[column] for column in best.tolist()]

    @property
    def _window(self) -> slice:
        return slice(max(self._cursor.row + 1 - self._history, 0), self._cursor.row + 1)

    def _last_rows(self, bars: int) -> slice:
        """Return the rows of the last `bars` bars, as far as the window has them."""
        if bars < 0:
            raise InputError(f"The agent asks for the last {bars} bars. Ask for 0 or more.")
        window = self._window
        return slice(max(window.stop - bars, window.start), window.stop)

    def _field(self, name: str) -> np.ndarray:
        if name not in self._fields:
            self._copy_fields(name)
        return self._fields[name][self._window]

    def _copy_fields(self, *names: str) -> None:
        """Copy fields of the bar records into contiguous arrays, from which they are read several times faster."""
        panel, lacking = self._panel, tuple(name for name in names if name not in self._fields)
        self._fields |= shared(("view", panel_key(panel), lacking), lambda: _contiguous(panel.bars, lacking))

    def _prices(self, field: str) -> np.ndarray:
        traded, row = self._fields.get(field), self._cursor.row
        if traded is None:
            self._copy_fields(field, "factor")
            traded, self._last_action = self._fields[field], _last_changes(self._fields["factor"]).data
        start = row + 1 - self._history
        if start >= self._last_action[row]:  # no price in the window needs adjusting
            return traded[start : row + 1].copy()
        if self._adjustment[0] != row:
            factors = self._field("factor")
            self._adjustment = row, factors / factors[-1]
        return self._padded(self._adjustment[1] * self._field(field))

    def _padded(self, values: np.ndarray) -> np.ndarray:
        missing = self._history - len(values)
        return np.concatenate([np.full((missing, *values.shape[1:]), np.nan), values]) if missing else values

    def _as_known(self, window: Panel) -> Panel:
        if not self._known_securities:
            self._known_securities = tuple(each.before_delisting() for each in self._panel.securities)
        return replace(window, securities=self._known_securities, hindsight=None, history=self._history)


def _contiguous(bars: np.ndarray, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    copies = {name: np.empty(bars.shape) for name in names}
    stride = _CELLS_AT_ONCE // bars.shape[1] + 1
    for start in range(0, len(bars), stride):
        for name, copy in copies.items():
            copy[start : start + stride] = bars[name][start : start + stride]
    return copies


def _last_changes(values: np.ndarray) -> np.ndarray:
    """Return for each row the index of the last row, up to that one, that differs from the row before it, or 0."""
    changes = np.zeros(len(values), np.int64)
    changes[1:] = np.arange(1, len(values)) * (values[1:] != values[:-1]).any(axis=1)
    return np.maximum.accumulate(changes)
