"""The span of a large dataset that must be loaded to replay or train an agent."""

from collections.abc import Callable
from datetime import date
from typing import Any

from ..agent import Agent, LearningAgent
from ..errors import agent_errors
from ..market.span import WHOLE, Outline, Span
from ..step import bars_kept
from .weights_agent import WeightsAgent


def replay_span(name: str, agent: Agent, make: Callable[[], Agent], first: date | None, last: date | None) -> Span:
    """Return the span for a replay of `agent`. `make` returns a new one like it, since each is prepared only once."""
    if isinstance(agent, WeightsAgent) or type(agent).check_times is not Agent.check_times:
        return WHOLE  # it compares dates of its own with those of the whole dataset

    def warm_up(outline: Outline) -> int:
        prepared = make()
        with agent_errors(name):
            prepared.prepare(outline.market, outline.interval, outline.symbols)
            return bars_kept(prepared)

    return Span(first, last, warm_up)


def training_span(agent_cls: type[LearningAgent], params: Any, first: date | None, last: date | None) -> Span:
    """Return the span for a training. An agent that does not state its `training_history` gets all the earlier bars."""
    states_own = any("training_history" in vars(base) for base in agent_cls.__mro__ if base is not LearningAgent)
    return Span(first, last, lambda outline: agent_cls.training_history(params) if states_own else len(outline.clock))
