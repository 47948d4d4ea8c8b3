"""Replays an agent together with its variants, such as each of its seeds alone, so that they share their work.

The replays advance one bar at a time, each with its own agent and account. They share the features where those are
known to be the same, and whatever the agents ask for through `sharing.shared`.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NoReturn

from .agent import Agent, LearningAgent
from .broker.terms import Terms
from .feature_check import Features, differing_features
from .hooks import checked_features
from .market.panel import Panel
from .replay import PROGRESS_UPDATES, Replay, check_features, finish_replay, replay, start_replay
from .sharing import sharing
from .step import Trader


def replay_together(
    runs: Sequence[tuple[Agent, Terms]],
    panel: Panel,
    first: date | None = None,
    last: date | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> list[Replay]:
    """Return what `replay` would for each agent and its terms. Only the first agent's features are spot-checked.

    The agents must be of one class, with the same model and parameters but for `seed`.
    """
    if len(runs) == 1:
        return [replay(runs[0][0], panel, runs[0][1], first, last, progress=progress)]
    rows = panel.rows(first, last)
    traders = [start_replay(agent, panel, rows, terms) for agent, terms in runs]
    results: dict[Hashable, Any] = {}
    with sharing(results):
        _compute_features(traders)
        steps, stride = [trader.step for trader in traders], len(rows) // PROGRESS_UPDATES + 1
        for done in range(len(rows)):
            if not done % stride:
                progress(done / len(rows))
            results.clear()
            for step in steps:
                step()
    return [finish_replay(trader, len(rows)) for trader in traders]


def _compute_features(traders: Sequence[Trader]) -> None:
    lead, *others = traders
    lead.compute_features()
    check_features(lead)
    has_other_seeds = any(trader.agent.params != lead.agent.params for trader in others)
    of_any_seed = _features_without_seed(lead.agent, lead.features_panel) if has_other_seeds else None
    for trader in others:
        features = lead.cursor.features if trader.agent.params == lead.agent.params else of_any_seed
        # An agent that returns no features may keep them itself, and then needs its own call on the whole panel.
        if features and _agrees_on_last_bar(trader, features):
            trader.cursor.features = features
        else:
            trader.compute_features()


def _agrees_on_last_bar(trader: Trader, features: Features) -> bool:
    """Return whether the agent computes the last row of these features, from the bars that the daemon would give it.

    The call also lets an agent set up whatever it does in `features`, as the portfolio builder does.
    """
    agent, panel = trader.agent, trader.broker.panel
    if any(len(values) != len(panel) for values in features.values()) or agent.reads_future(agent.params):
        return False
    return not differing_features(agent.features, features, panel, len(panel) - 1, agent.declared.history)


class _UnknownSeed:
    """Stands for any one seed, and fails wherever its number is used."""

    def _fail(self, *_: object) -> NoReturn:
        raise TypeError("The seed is unknown.")

    __eq__ = __hash__ = __bool__ = __repr__ = _fail  # a plain object already refuses all other uses


def _features_without_seed(agent: Agent, panel: Panel) -> Features | None:
    """Return the features that the agent computes without knowing its seed, which are thus every seed's, or None."""
    assert isinstance(agent, LearningAgent)
    params = agent.params.model_copy(update={"seed": _UnknownSeed()})
    # An agent's code may fail in any way without its seed. Then each seed computes its own features.
    with suppress(Exception):
        try:
            twin = type(agent)(params, agent.model)
            twin.prepare(panel.market, panel.interval, panel.symbols)
        except Exception:  # it sets up its seed's network, say, which `features` may well do without
            twin = object.__new__(type(agent))
            LearningAgent.__init__(twin, params, agent.model)
        return checked_features(twin.features(panel), len(panel))
    return None
