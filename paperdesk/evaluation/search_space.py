"""The parameters that a search may vary, as optuna distributions."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ..agent import DataNeeds
from ..errors import InputError, suggest
from ..settings import Range, Ranges
from .agent_spec import AgentSpec


class SearchSpace:
    """The ranges to search: those that the agent declares and the user has not fixed, and the user's own."""

    def __init__(self, spec: AgentSpec, user_ranges: Ranges) -> None:
        fields = spec.agent_cls.Params.model_fields
        for name in user_ranges:
            if name not in fields:
                raise InputError(f"--range: {spec.name} has no parameter {name!r}. {suggest(name, fields)}")
            if name in spec.overrides:
                raise InputError(f"{name} is given by both --set and --range. Leave out one of them.")
        declared = {name: values for name, values in spec.agent_cls.Params.ranges.items() if name not in spec.overrides}
        if not (ranges := {**declared, **user_ranges}):
            raise InputError(
                f"{spec.name} has nothing to search. Name a parameter with --range NAME=LOW:HIGH, or declare "
                "`ranges` in its Params."
            )
        self.distributions = {
            name: _distribution(name, values, isinstance(getattr(spec.params, name, None), float))
            for name, values in ranges.items()
        }
        self._spec = spec
        self._ranges = ranges
        self._defaults = spec.params.model_dump(mode="json")

    @property
    def needs(self) -> DataNeeds:
        """The series, news and fields that the agent needs under any of the choices in the space."""
        needs = [self._spec.needs]
        for name, values in self._ranges.items():
            for choice in () if isinstance(values, Range) else values:
                with suppress(InputError):  # that trial will fail, and say why
                    needs.append(self._spec.with_params({name: choice}).needs)
        series = dict.fromkeys(name for need in needs for name in need.series)
        fields = dict.fromkeys(name for need in needs for name in need.fields)
        return DataNeeds(tuple(series), any(need.news for need in needs), tuple(fields))

    def suggest(self, trial: Trial) -> None:
        """Draw a value for each parameter that the trial does not have yet."""
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                trial.suggest_categorical(name, distribution.choices)
            elif isinstance(distribution, IntDistribution):
                trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
            else:
                trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)

    def values(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the values that optuna drew for a trial into the agent's parameters."""
        values = {name: drawn[name] for name in self.distributions}
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                values[name] = json.loads(drawn[name])
            elif isinstance(distribution, FloatDistribution):
                values[name] = float(f"{drawn[name]:.4g}")  # short enough to type again
        return values

    def defaults(self) -> dict[str, Any]:
        """Return those of the agent's default values that lie in the space, as optuna would have drawn them."""
        drawn = {}
        for name, distribution in self.distributions.items():
            default = self._defaults.get(name)
            if isinstance(distribution, CategoricalDistribution):
                if json.dumps(default) in distribution.choices:
                    drawn[name] = json.dumps(default)
            elif isinstance(default, int | float) and distribution.low <= default <= distribution.high:
                drawn[name] = default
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
