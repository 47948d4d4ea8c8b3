"""Whether a growing record shows skill, and how many more days it will take to know."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..metrics.returns import is_ruin, sharpe_of
from ..metrics.sequential import USUAL_SHARPE, EProcess
from ..metrics.smoothness import describe_smoothness, too_smooth
from .edge_tests import LEVEL
from .record import Record

SKILL, NO_EVIDENCE, TOO_LITTLE = "skill", "no evidence", "too little data"
_MIN_SHARPE = 0.5  # a record below this is projected as if it had USUAL_SHARPE from now on


@dataclass(frozen=True)
class SkillFinding:
    """The answer to whether there is skill, which stays valid however often it is asked."""

    verdict: str
    reason: str
    days_needed: int | None  # trading days until there is an answer; none if waiting cannot bring one
    days_needed_reason: str
    p_value: float | None = None  # corrected for the trials
    p_value_alone: float | None = None
    edge: float | None = None  # the mean edge a year, not compounded
    edge_sharpe: float | None = None

    @classmethod
    def too_short(cls, days: int, min_days: int) -> Self:
        reason = f"It has {days:,} of the {min_days} days of evidence that a first answer needs."
        later = "That is for a first answer. An edge with a Sharpe ratio of 2 takes about two years to show."
        return cls(TOO_LITTLE, reason, min_days - days, later)

    @classmethod
    def of(cls, record: Record, periods: pd.Index, trials: int, min_days: int, days_a_year: int) -> Self:
        """Judge the `periods` that are evidence, which cover `min_days` or more, as one of so many `trials`."""
        gains = record.edge.returns.reindex(periods)
        days = pd.DatetimeIndex(periods).floor("D")
        daily = np.asarray(gains.groupby(days).sum())
        edge, sharpe = float(daily.mean() * days_a_year), sharpe_of(daily, days_a_year)
        if causes := _cannot_have_skill(record):
            return cls(NO_EVIDENCE, causes[0], None, causes[1], 1.0, 1.0, edge, sharpe)

        process = EProcess.of(gains, days_a_year)
        alone = float(process.p_values(first_look=int(days.searchsorted(days.unique()[min_days - 1])))[-1])
        p_value = min(alone * trials, 1.0)
        figures = p_value, alone, edge, sharpe
        gain = f"It earned {abs(edge):.1%} a year {'more' if edge > 0 else 'less'} than {record.edge.describe_hedge()}"
        luck = "luck" if trials == 1 else f"the luckiest of {trials:,} accounts"
        if p_value >= LEVEL:
            reason = f"{gain}, but {luck} may do as well." if edge > 0 else f"{gain}."
            return cls(NO_EVIDENCE, reason, *_days_to_skill(process, LEVEL / trials, sharpe, days_a_year), *figures)
        traded = record.fills["symbol"].unique().tolist()
        if smoothness := too_smooth(replace(record.edge, returns=gains), record.factors, traded, LEVEL / trials):
            needed = math.ceil((smoothness.multiple - 1) * len(daily))
            later = "By then such a loss should have come, if there is one."
            return cls(TOO_LITTLE, f"{gain}, but {describe_smoothness(smoothness)}.", needed, later)
        return cls(SKILL, f"{gain}, which {luck} seldom does.", 0, "The record is long enough.", *figures)


def _cannot_have_skill(record: Record) -> tuple[str, str] | None:
    """Return why the record has no edge to test, and why waiting will not help; or None if it has one."""
    if record.fills.empty:
        return "It has never traded.", "It must trade first. `paperdesk why` shows what it decides."
    if is_ruin(record.returns):
        return "It lost all its equity.", "It has nothing left to trade with."
    if record.edge.is_negligible:
        return (
            f"It earned what {record.edge.describe_hedge()} earns.",
            "While it only follows the market, there is no edge to test.",
        )
    return None


def _days_to_skill(process: EProcess, level: float, sharpe: float, days_a_year: int) -> tuple[int, str]:
    """Return the days until the p-value would reach `level`, and a sentence on what that assumes."""
    if sharpe >= _MIN_SHARPE:
        years = process.years_to_reach(level, sharpe)
        return math.ceil(
            years * days_a_year
        ), f"Skill would show by then if its edge keeps its Sharpe ratio of {sharpe:.1f}."
    so_far = f"Its edge has a Sharpe ratio of {sharpe:z.1f} so far"
    if process.odds_of_usual_edge < LEVEL:
        against = f"which speaks against a true one of {USUAL_SHARPE:g} by over {1 / LEVEL:.0f} to 1"
        so_far = f"It is not worth the wait. {so_far}, {against}"
    reason = f"{so_far}. Skill would show by then only if the ratio were {USUAL_SHARPE:g} from now on."
    return math.ceil(process.years_to_reach(level, USUAL_SHARPE) * days_a_year), reason
