"""The parameters that a search may vary, as optuna takes them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ..agent import DataNeeds
from ..errors import InputError, suggest
from ..ranges import Range, Ranges
from .agent_spec import AgentSpec


class SearchSpace:
    """The agent's own ranges, less the parameters that the user has set, with the user's ranges over them."""

    def __init__(self, subject: AgentSpec, asked: Ranges) -> None:
        fields = subject.kind.Params.model_fields
        for name in asked:
            if name not in fields:
                raise InputError(f"--range: {subject.name} has no parameter {name!r}. {suggest(name, fields)}")
            if name in subject.given:
                raise InputError(f"{name} is given by both --set and --range. Leave out one of them.")
        declared = {name: values for name, values in subject.kind.Params.ranges.items() if name not in subject.given}
        if not (ranges := {**declared, **asked}):
            raise InputError(
                f"{subject.name} has nothing to search. Name a parameter with --range NAME=LOW:HIGH, or declare "
                "`ranges` in its Params."
            )
        self.distributions = {
            name: _distribution(name, values, isinstance(getattr(subject.params, name, None), float))
            for name, values in ranges.items()
        }
        self._subject, self._ranges, self._own = subject, ranges, subject.params.model_dump(mode="json")

    @property
    def needs(self) -> DataNeeds:
        """The series, news and fields that any of the choices needs."""
        needs = [self._subject.needs]
        for name, values in self._ranges.items():
            for choice in () if isinstance(values, Range) else values:
                with suppress(InputError):  # that trial will fail, and say why
                    needs.append(self._subject.varied({name: choice}).needs)
        series = dict.fromkeys(name for each in needs for name in each.series)
        fields = dict.fromkeys(name for each in needs for name in each.fields)
        return DataNeeds(tuple(series), any(each.news for each in needs), tuple(fields))

    def values(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: json.loads(drawn[name])
            if isinstance(kind, CategoricalDistribution)
            else float(f"{drawn[name]:.4g}")  # short enough to type again
            if isinstance(kind, FloatDistribution)
            else drawn[name]
            for name, kind in self.distributions.items()
        }

    def defaults(self) -> dict[str, Any]:
        """The agent's own values, wherever they lie in the space."""
        drawn = {}
        for name, kind in self.distributions.items():
            own = self._own.get(name)
            if isinstance(kind, CategoricalDistribution):
                drawn |= {name: json.dumps(own)} if json.dumps(own) in kind.choices else {}
            elif isinstance(own, int | float) and kind.low <= own <= kind.high:
                drawn[name] = own
        return drawn


def _distribution(
    name: str, values: Any, is_float: bool
) -> CategoricalDistribution | FloatDistribution | IntDistribution:
    try:
        if not isinstance(values, Range):
            return CategoricalDistribution([json.dumps(choice) for choice in values])
        if not math.isfinite(values.high - values.low):
            raise ValueError("its ends must be finite")
        if isinstance(values.low, int) and isinstance(values.high, int) and not is_float:
            return IntDistribution(values.low, values.high, values.log)
        return FloatDistribution(values.low, values.high, values.log)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The range of {name}, {values}, cannot be searched ({error}). Correct it.") from None
