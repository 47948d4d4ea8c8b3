"""Whether an account is doing what was promised for it, by a backtest or else by the first part of its own record."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pandas as pd

from ..metrics.returns import is_ruin
from ..metrics.tracking import Check, Tracking

# For each test: its label, the pattern of its figures, and the sentence for its failure.
FIGURES = {
    "return": ("Edge a year", "{:+.1%}", "In the last {days} days its edge was {actual} a year, against {promised}."),
    "drawdown": ("Worst drawdown", "{:.1%}", "Its drawdown reached {actual}, against {promised} at worst."),
    "turnover": (
        "Turnover a year",
        "{:,.1f}×",
        "In the last {days} days it turned over {actual} a year, against {promised}.",
    ),
    "costs": ("Costs a year", "{:.2%}", "In the last {days} days its costs were {actual} a year, against {promised}."),
}


class Promise(NamedTuple):
    """The days that an account is expected to resemble, as `Record.by_day` gives them, and where they come from."""

    source: str  # "backtest", "validation" or "own record"
    description: str
    days: pd.DataFrame


@dataclass(frozen=True)
class TrackFinding:
    """The answer to whether an account is on track, which is None while it cannot be given."""

    on_track: bool | None
    reason: str
    promise: Promise | None = field(default=None, repr=False)
    tracking: Tracking | None = field(default=None, repr=False)

    @classmethod
    def of(cls, actual: pd.DataFrame, backtest: Promise | str, min_days: int, days_a_year: int) -> Self:
        """Compare the `actual` days with the `backtest`. Given why there is none, compare them with their own start."""
        if is_ruin(actual["return"]):
            return cls(False, "It lost all its equity.")
        if isinstance(backtest, str):
            actual, own_days = since_first_trade(actual), 2 * min_days
            lack = f"There is no backtest, as {backtest}"
            if actual.empty:
                return cls(None, f"{lack}. It has not traded, so its own record promises nothing either.")
            if (needed := own_days + min_days - len(actual)) > 0:
                return cls(None, f"{lack}. In {needed} more days it will be compared with its own first {own_days}.")
            description = f"its own first {own_days} days, {describe_span(actual.iloc[:own_days])}. {lack}"
            promise, actual = Promise("own record", description, actual.iloc[:own_days]), actual.iloc[own_days:]
        elif (needed := min_days - len(actual)) > 0:
            return cls(None, f"It needs {needed} more days under its present settings.")
        else:
            promise = backtest
        tracking = Tracking(promise.days, actual, days_a_year)
        checks = tracking.checks
        if failures := [_describe_failure(name, check) for name, check in checks.items() if not check.on_track]:
            return cls(False, " ".join(failures), promise, tracking)
        reason = "Its return, drawdown, turnover and costs are within chance of the promise."
        if checks["return"].promised < -0.005:
            reason += " But that is no good news: the promise is a negative edge."
        return cls(True, reason, promise, tracking)

    def summary(self) -> dict[str, Any]:
        promise = self.promise
        return {
            "on_track": self.on_track,
            "on_track_reason": self.reason,
            "promise": promise
            and {"source": promise.source, "description": promise.description, "days": len(promise.days)},
            "checks": {name: check._asdict() for name, check in self.tracking.checks.items()} if self.tracking else {},
        }


def since_first_trade(days: pd.DataFrame) -> pd.DataFrame:
    return days.loc[days["turnover"].cumsum() > 0]


def describe_span(days: pd.DataFrame) -> str:
    return f"{days.index[0]:%Y-%m-%d} to {days.index[-1]:%Y-%m-%d}"


def _describe_failure(name: str, check: Check) -> str:
    _, pattern, sentence = FIGURES[name]
    return sentence.format(
        days=f"{check.days:,}", actual=pattern.format(check.actual), promised=pattern.format(check.promised)
    )
