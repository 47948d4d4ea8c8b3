"""An account's result against a benchmark: its excess return, tracking error and information ratio.

This needs no numpy, so that `status` can use it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple, Self

from ..market.times import day_date

EXCESS_FIGURES = ("excess_return", "tracking_error", "information_ratio")
_ROUNDING = 1e-12  # a daily deviation below this is an error of the arithmetic


class Close(NamedTuple):
    """The values of an account and of its benchmark at the account's opening, or at the end of a session."""

    session: int  # counted from the opening, so that a step of more than one shows a gap
    day: int
    equity: float
    level: float


@dataclass(frozen=True)
class Excess:
    """An account beside its benchmark, on the sessions at whose end both have a value. An unknown figure is None.

    Where the benchmark has a gap, both returns run across it, and count for as many sessions as they span.
    """

    closes: Sequence[Close]
    days_a_year: int

    @classmethod
    def of(cls, sessions: Iterable[tuple[int, float, float]], days_a_year: int) -> Self:
        """Compare the (day, equity, level) of consecutive sessions. The level is NaN where the benchmark has none."""
        closes = [Close(number, day, max(equity, 0.0), level) for number, (day, equity, level) in enumerate(sessions)]
        return cls([close for close in closes if close.level >= 0], days_a_year)

    @property
    def sessions(self) -> int:
        """The number of sessions from the first close that is compared to the last."""
        return self.closes[-1].session - self.closes[0].session if self.closes else 0

    @property
    def missing_sessions(self) -> int:
        """The number of those sessions for which the benchmark has no value."""
        return self.sessions - len(self.differences)

    @cached_property
    def differences(self) -> list[float]:
        """The account's return less the benchmark's, from each close to the next."""
        return [own - benchmark for own, benchmark in map(returns_between, self.closes, self.closes[1:])]

    @cached_property
    def excess_return(self) -> float | None:
        """The mean daily difference of the returns, times the sessions in a year."""
        return math.fsum(self.differences) / self.sessions * self.days_a_year if self.sessions else None

    @cached_property
    def tracking_error(self) -> float | None:
        """The standard deviation of the daily differences, times the square root of the sessions in a year."""
        if len(self.differences) < 2:
            return None
        mean = math.fsum(self.differences) / self.sessions
        lengths = (end.session - start.session for start, end in pairwise(self.closes))
        squares = ((gain - mean * length) ** 2 / length for gain, length in zip(self.differences, lengths, strict=True))
        deviation = math.sqrt(math.fsum(squares) / (len(self.differences) - 1))
        return deviation * math.sqrt(self.days_a_year) if deviation > _ROUNDING else 0.0

    @property
    def information_ratio(self) -> float | None:
        """The excess return over the tracking error, or zero if the differences do not vary."""
        if self.excess_return is None or self.tracking_error is None:
            return None
        return self.excess_return / self.tracking_error if self.tracking_error else 0.0

    def figures(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in EXCESS_FIGURES}

    @cached_property
    def curve(self) -> list[float]:
        """The account's growth over the benchmark's at each close, which starts at 1."""
        growths = (returns_between(self.closes[0], close) for close in self.closes)
        return [(1 + own) / (1 + benchmark) if benchmark > -1 else math.nan for own, benchmark in growths]

    @property
    def max_drawdown(self) -> float:
        """The largest fall of `curve` from an earlier peak, as a positive fraction."""
        peaks = accumulate(self.curve, max)
        return max((1 - value / peak for value, peak in zip(self.curve, peaks, strict=True)), default=0.0)

    def by_year(self) -> dict[int, "Excess"]:
        """Return the comparison within each calendar year, from the last close of the year before."""
        years = {}
        for year, steps in groupby(pairwise(self.closes), lambda step: day_date(step[1].day).year):
            starts, ends = zip(*steps, strict=True)
            years[year] = Excess([starts[0], *ends], self.days_a_year)
        return years

    def summary(self) -> dict[str, Any]:
        """Return the dates that are compared, both total returns, the excess's drawdown and the three figures."""
        if not self.sessions:
            return {"sessions": 0}
        first, last = self.closes[0], self.closes[-1]
        own, benchmark = returns_between(first, last)
        return {
            "first": day_date(first.day).isoformat(),
            "last": day_date(last.day).isoformat(),
            "sessions": self.sessions,
            "missing_sessions": self.missing_sessions,
            "total_return": own,
            "benchmark_return": benchmark,
            "difference": own - benchmark,
            "max_drawdown": self.max_drawdown,
            **self.figures(),
        }

    def details(self) -> dict[str, Any]:
        """Return the `summary`, with that of each calendar year under "by_year"."""
        return self.summary() | {"by_year": {year: excess.summary() for year, excess in self.by_year().items()}}


def returns_between(start: Close, end: Close) -> tuple[float, float]:
    """Return the account's return and the benchmark's. One that has lost everything returns nothing more."""
    own = end.equity / start.equity - 1 if start.equity else 0.0
    return own, end.level / start.level - 1 if start.level else 0.0
