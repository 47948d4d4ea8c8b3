"""The rows of a dataset that a job reads, so that a large one's other rows need no memory."""

from collections.abc import Callable
from datetime import date
from typing import NamedTuple

import numpy as np

from .bars import MONTH
from .panel import empty_span_error, rows_between
from .times import label_text
from .venues import Market

MAX_WHOLE_CELLS = 2_000_000  # a panel of up to this size, 256 MB, is built at once and keeps all its rows
# The benchmarks and the styles read the last 13 month ends, and whether a symbol has traded for a year.
_EARLIER_MONTHS, _EARLIER_SESSIONS = 14, 256


class Outline(NamedTuple):
    """The rows and columns of a whole dataset's panel, which are known before its bars are built."""

    market: Market
    interval: int
    symbols: tuple[str, ...]
    clock: np.ndarray

    @property
    def is_large(self) -> bool:
        return len(self.clock) * len(self.symbols) > MAX_WHOLE_CELLS

    def label(self, row: int) -> str:
        return label_text(self.clock["time"].item(row), self.interval)

    def rows(self, first: date | None, last: date | None) -> range:
        """Return the rows from `first` to `last` inclusive, and raise InputError if there are none."""
        if not (rows := rows_between(self.clock, first, last)):
            raise empty_span_error(first, last, self.label(0), self.label(-1))
        return rows

    def matches(self, other: "Outline") -> bool:
        return self[:3] == other[:3] and np.array_equal(self.clock, other.clock)


class Span(NamedTuple):
    """The dates that a job works on, and how many earlier bars it reads. The default is all of the data."""

    first: date | None = None
    last: date | None = None
    warm_up: Callable[[Outline], int] = lambda outline: 0  # a function, since an agent's may depend on the data

    def rows(self, outline: Outline) -> range:
        """Return the rows of the dataset that the job's panel has."""
        clock = outline.clock
        if not outline.is_large:
            return range(len(clock))
        rows = outline.rows(self.first, self.last)
        earlier = clock[: rows.start + 1]
        start = min(
            _first_row(earlier["date"] // MONTH, _EARLIER_MONTHS), _first_row(earlier["day"], _EARLIER_SESSIONS)
        )
        if start:
            start = max(min(start, rows.start - self.warm_up(outline)), 0)
        return range(start, rows.stop)


def _first_row(periods: np.ndarray, count: int) -> int:
    """Return the first row of the period that lies `count` periods before the last row's, or 0 if there is none."""
    starts = np.flatnonzero(np.diff(periods)) + 1
    return int(starts[-count - 1]) if len(starts) > count else 0


WHOLE = Span()
