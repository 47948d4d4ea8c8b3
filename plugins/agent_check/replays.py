"""The ways to take an agent through the same bars, which must all give the same answers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from paperdesk.agent import Agent
from paperdesk.broker.enums import display_name
from paperdesk.broker.terms import Terms
from paperdesk.decisions import Decision
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training, train_into
from paperdesk.loading import forget_files, make_agent, resolve_trainable
from paperdesk.market.panel import Panel
from paperdesk.step import Trader, bars_kept

from ...daemon.accounts.session import describe_decision
from ...storage.state import PackedState, pack_state, unpack_state

_TRAINING_SESSIONS = 1_000
_RELOAD_EVERY = 7  # bars; an agent's file may be slow to run


@dataclass(frozen=True)
class BarOutput:
    """What an agent made of one bar."""

    requests: dict[str, tuple[str, float]]
    manner: tuple[bool, ...]
    features: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, decision: Decision | None, features: Mapping[str, np.ndarray], row: int) -> "BarOutput":
        decision = decision or Decision({})
        requests = {symbol: (display_name(kind), float(amount)) for symbol, (kind, amount) in decision.requests.items()}
        manner = decision.closes_others, decision.together and bool(requests), decision.unlevered and bool(requests)
        return cls(requests, manner, {name: values[row] for name, values in features.items()})

    @property
    def trades(self) -> bool:
        return any(amount for _, amount in self.requests.values())


@dataclass(frozen=True)
class AgentUnderTest:
    """All that it takes to make the agent afresh, also in another process."""

    name: str
    given: Mapping[str, Any]
    model: Model | None
    folder: Path

    def make_agent(self) -> Agent:
        return make_agent(self.name, self.given, self.model, self.folder)

    def trained(self, panel: Panel, stop: int) -> Model:
        """On the rows before `stop`, as `train --to` would."""
        name, kind, params = resolve_trainable(self.name, self.given, self.folder)
        days = panel.clock["day"]
        first_row = int(days.searchsorted(np.unique(days[: stop + 1])[-_TRAINING_SESSIONS:][0]))
        training = Training(name, panel[:stop], first_row, seeds=[params.seed or 0], device="cpu")
        return train_into(None, kind, params, training)

    def whole_span(self, panel: Panel, rows: range, changed: set[str] | None = None) -> Iterator[BarOutput]:
        """As in a replay: the features of all bars at once. `changed` gets the attributes that deciding changes."""
        agent = self._prepared(panel)
        agent.check_times(panel.clock["time"], panel.interval)
        warm_up = min(rows.start, bars_kept(agent))
        span = panel[rows.start - warm_up : rows.stop]
        trader = Trader(agent, span, Terms())
        trader.move_to(span, warm_up)
        features = trader.compute_features()
        before = {} if changed is None else _attributes(agent)
        for row in range(warm_up, len(span)):
            answer = BarOutput.of(trader.step(), features, row)
            if changed is not None and row == len(span) - 1:
                changed.update(name for name, value in _attributes(agent).items() if before.get(name) != value)
            yield answer

    def bar_by_bar(self, panel: Panel, rows: range, restarts: bool = False) -> Iterator[BarOutput]:
        """As in the daemon: only the trailing window. With `restarts`, a new agent takes over after each bar."""
        trader = Trader(self._prepared(panel), panel[: rows.start + 1], Terms())
        for row in rows:
            warm_up = min(row, bars_kept(trader.agent))
            trader.move_to(panel[row - warm_up : row + 1], warm_up)
            features, decision = trader.compute_features(), trader.step()
            yield BarOutput.of(decision, features, warm_up)
            if restarts:
                describe_decision(decision, trader.market)  # the daemon stores the reasons too, and halts if it cannot
                stored = pack_state(trader.agent.state)
                if (row - rows.start) % _RELOAD_EVERY == 0:
                    forget_files()  # with what the agent kept in its class or its module
                trader.agent = self._prepared(panel)
                trader.agent.state = unpack_state(*stored)

    def _prepared(self, panel: Panel) -> Agent:
        agent = self.make_agent()
        agent.prepare(panel.market, panel.interval, panel.symbols)
        return agent


def _attributes(agent: Agent) -> dict[str, PackedState]:
    """Those that hold plain data, which could have been kept in its state."""
    packed = {}
    for name in vars(agent).keys() - {"state"}:
        with suppress(Exception):
            packed[name] = pack_state({name: getattr(agent, name)})
    return packed
