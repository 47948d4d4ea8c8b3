"""The bars on which factors are scored, and the periods into which they fall."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from math import ceil

import numpy as np

from ..errors import InputError
from ..formulas.requirements import require_stocks, require_tradable
from ..market.industries import NO_INDUSTRY, Industries
from ..market.panel import Panel
from ..market.times import DAY
from ..market.tradability import month_starts, tradable
from ..market.venues import VENUES

MAX_HORIZON = 1_000

_BLOCK_CELLS = 1_200_000  # bars × symbols
_SAMPLE_CELLS, _MAX_SAMPLE_BARS = 500_000, 2_500
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MONTHS_A_YEAR = 12


class ScoringSpan:
    """Consecutive rows of a panel. Its own arrays have an item for each of those rows, which are called its bars.

    Deciles are formed anew every `rebalance` bars. Without that, it is monthly on daily bars, and otherwise every
    `horizon` bars.
    """

    def __init__(self, panel: Panel, rows: range, horizon: int = 20, rebalance: int | None = None) -> None:
        if not (isinstance(horizon, int | np.integer) and 1 <= horizon <= MAX_HORIZON):
            raise InputError(f"horizon = {horizon!r}. Give a whole number of bars, from 1 to {MAX_HORIZON:,}.")
        if rebalance is not None and not (isinstance(rebalance, int | np.integer) and rebalance >= 1):
            raise InputError(f"rebalance = {rebalance!r}. Give a whole number of bars, such as 5 for weekly.")
        require_stocks(len(panel.symbols))
        self.panel, self.rows, self.horizon = panel, np.array(rows), horizon
        self.rebalance = rebalance or (None if panel.interval == DAY else horizon)
        self.dates = panel.clock["day"][self.rows].astype("datetime64[D]")
        self.tradable = np.concatenate([tradable(panel, self.rows[bars]) for bars in self.blocks()])
        require_tradable(self.tradable)
        self.starts_period = self._period_starts()
        self.is_sampled = self._sample()

    def blocks(self) -> Iterator[slice]:
        """Yield slices of the bars, of about equal length, for which a few dozen arrays fit in memory."""
        count = min(ceil(len(self.rows) * len(self.panel.symbols) / _BLOCK_CELLS), len(self.rows))
        return (slice(*ends) for ends in pairwise(len(self.rows) * place // count for place in range(count + 1)))

    @cached_property
    def industries(self) -> dict[str, int]:
        """The code of each industry by its name, starting with the one that has the most tradable stocks."""
        industries = Industries(self.panel)
        has_own = industries.own != NO_INDUSTRY
        sizes = np.bincount(industries.own[has_own], self.tradable.sum(axis=0)[has_own], len(industries.names))
        return {industries.names[code]: code for code in np.argsort(-sizes, kind="stable").tolist()}

    @cached_property
    def periods_a_year(self) -> float:
        if self.rebalance is None:
            return _MONTHS_A_YEAR
        _, bars_a_day = np.unique(self.panel.clock["day"], return_counts=True)
        return VENUES[self.panel.market].days_a_year * float(bars_a_day.mean()) / self.rebalance

    def _period_starts(self) -> np.ndarray:
        if self.rebalance is None:
            return month_starts(self.panel, self.rows)
        return np.arange(len(self.rows)) % min(self.rebalance, len(self.rows)) == 0

    def _sample(self) -> np.ndarray:
        """Return a mask of the bars on which the costlier breakdowns are measured. In a small span that is all."""
        share = min(_SAMPLE_CELLS / np.count_nonzero(self.tradable), _MAX_SAMPLE_BARS / len(self.rows))
        # These are spread evenly, yet unlike every n-th bar they favour no weekday or time of day.
        return np.arange(len(self.rows)) * _GOLDEN_RATIO % 1 < share
