"""The ways to run an agent over the same bars, as replay or as the daemon would, and how two such runs differ."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paperdesk.agent import Agent
from paperdesk.broker.enums import Request, display_name
from paperdesk.broker.terms import Terms
from paperdesk.decisions import Decision
from paperdesk.errors import describe_exception, join_names
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training, train_into
from paperdesk.loading import clear_plugin_cache, make_agent, resolve_trainable
from paperdesk.market.panel import Panel
from paperdesk.market.view import Cursor
from paperdesk.step import Trader, bars_kept

from ...storage.books import PackedState, pack_state, unpack_state
from ..accounts.decision_record import cancelled_by, describe_decision, order_terms

_TRAINING_SESSIONS = 1_000
_RELOAD_EVERY = 7  # bars between imports of the agent's file, which may be slow

PlacedOrder = tuple[str, dict[str, Any]]  # a new order's symbol and terms


@dataclass(frozen=True)
class BarOutput:
    """An agent's decision and features on one bar, in a form that can be compared between runs."""

    requests: dict[str, Request]
    flags: tuple[bool, ...]
    orders: list[PlacedOrder]
    cancel: list[int | str]
    features: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, decision: Decision | None, cursor: Cursor) -> "BarOutput":
        decision = decision or Decision({})
        requests = {symbol: Request(kind, float(amount)) for symbol, (kind, amount) in decision.requests.items()}
        flags = decision.closes_others, decision.together and bool(requests), decision.unlevered and bool(requests)
        orders = [(symbol, order_terms(order)) for symbol, order in decision.orders]
        features = {name: values[cursor.row] for name, values in cursor.features.items()}
        return cls(requests, flags, orders, cancelled_by(decision), features)

    @property
    def trades(self) -> bool:
        has_order = any(terms.get("quantity") for _, terms in self.orders)
        return has_order or any(request.amount for request in self.requests.values())


@dataclass(frozen=True)
class AgentUnderTest:
    """The name or class, parameters and model from which the checked agent is built anew, also in another process."""

    name: str | type[Agent]
    overrides: Mapping[str, Any]
    model: Model | None
    folder: Path

    def make_agent(self) -> Agent:
        return make_agent(self.name, self.overrides, self.model, self.folder)

    def trained(self, panel: Panel, stop: int) -> Model:
        """Return a model trained on the CPU, with one seed, on at most the last 1,000 sessions before row `stop`."""
        name, agent_cls, params = resolve_trainable(self.name, self.overrides, self.folder)
        days = panel.clock["day"]
        first_row = int(days.searchsorted(np.unique(days[: stop + 1])[-_TRAINING_SESSIONS:][0]))
        training = Training(name, panel[:stop], first_row, seeds=[params.seed or 0], device="cpu")
        return train_into(None, agent_cls, params, training)

    def whole_span(self, panel: Panel, rows: range, changed: set[str] | None = None) -> Iterator[BarOutput]:
        """Yield the agent's output on each bar, with the features computed for all bars at once as in a replay.

        The names of the agent's attributes that change during the run are added to `changed`.
        """
        agent = self._prepared(panel)
        agent.check_data(panel)
        agent.check_times(panel.clock["time"], panel.interval)
        trader = Trader.starting_at(agent, panel, rows, Terms())
        before = {} if changed is None else _attributes(agent)
        for row in rows:
            output = BarOutput.of(trader.step(), trader.cursor)
            if changed is not None and row == rows[-1]:
                changed.update(name for name, value in _attributes(agent).items() if before.get(name) != value)
            yield output

    def bar_by_bar(self, panel: Panel, rows: range, restarts: bool = False) -> Iterator[BarOutput]:
        """Yield the agent's output on each bar, given only a trailing window of bars as in the daemon.

        With `restarts`, a new agent takes over from the stored state after each bar.
        """
        trader = Trader(self._prepared(panel), panel[: rows.start + 1], Terms())
        for row in rows:
            warm_up = min(row, bars_kept(trader.agent))
            trader.move_to(panel[row - warm_up : row + 1], warm_up)
            trader.compute_features()
            decision = trader.step()
            yield BarOutput.of(decision, trader.cursor)
            if restarts:
                describe_decision(decision, trader)  # the daemon stores the reasons too, and halts if it cannot
                stored = pack_state(trader.agent.state)
                if (row - rows.start) % _RELOAD_EVERY == 0:
                    clear_plugin_cache()  # this drops whatever the agent kept in its class or its module
                trader.agent = self._prepared(panel)
                trader.agent.state = unpack_state(*stored)

    def _prepared(self, panel: Panel) -> Agent:
        agent = self.make_agent()
        agent.prepare(panel.market, panel.interval, panel.symbols)
        return agent


def _attributes(agent: Agent) -> dict[str, PackedState]:
    """Return by name the serialised value of each attribute of the agent that can be stored, except `state`."""
    packed = {}
    for name in vars(agent).keys() - {"state"}:
        with suppress(Exception):
            packed[name] = pack_state({name: getattr(agent, name)})
    return packed


class Difference(NamedTuple):
    """The first bar on which two runs of an agent differ, and a description of how."""

    row: int
    what: str


def first_difference(rows: range, expected: Iterable[BarOutput], found: Iterator[BarOutput]) -> Difference | None:
    """Return the first of `rows` at which two runs' outputs differ or one raises, and how, or None if they agree."""
    expected = iter(expected)
    for row in rows:
        try:
            what = _difference(next(expected), next(found))
        except (Exception, SystemExit) as error:
            what = f"it fails with {describe_exception(error).rstrip('.')}"
        if what:
            return Difference(row, what)
    return None


def model_difference(expected: Model, found: Model) -> str:
    """Return a phrase that names the tensors and manifest keys in which two models differ, or an empty string."""
    if expected.digest == found.digest:
        return ""
    old, new = expected.tensors, found.tensors
    names = [name for name in old | new if not np.array_equal(old.get(name, []), new.get(name, []), equal_nan=True)]
    names += [name for name, value in expected.manifest if repr(value) != repr(getattr(found.manifest, name))]
    return f"the model differs in {join_names(names, 3)}"


def _difference(expected: BarOutput, found: BarOutput) -> str:
    for name, values in found.features.items():
        if name not in expected.features or not _arrays_match(np.asarray(expected.features[name]), np.asarray(values)):
            return f"the feature {name!r} differs"
    for symbol in expected.requests | found.requests:
        before, after = expected.requests.get(symbol), found.requests.get(symbol)
        if before == after:
            continue
        if before and after and before.kind == after.kind and math.isclose(before.amount, after.amount, rel_tol=1e-6):
            return f"the {display_name(after.kind)} of {symbol} differs in its last digits, so round it"
        return f"it asks for {_describe_request(after)} in {symbol} instead of {_describe_request(before)}"
    for before, after in zip_longest(expected.orders, found.orders):
        if before != after:
            return _order_difference(before, after)
    if expected.cancel != found.cancel:
        return (
            f"it cancels {join_names(found.cancel) or 'nothing'} instead of {join_names(expected.cancel) or 'nothing'}"
        )
    return "" if expected.flags == found.flags else "it makes another kind of decision"


def _order_difference(before: PlacedOrder | None, after: PlacedOrder | None) -> str:
    if before and after and before[0] == after[0] and before[1].keys() == after[1].keys():
        name, old, new = next((name, old, after[1][name]) for name, old in before[1].items() if old != after[1][name])
        if isinstance(old, float) and isinstance(new, float) and math.isclose(old, new, rel_tol=1e-6):
            return f"the `{name}` of its order for {after[0]} differs in its last digits, so round it"
    return f"it places {_describe_order(after)} instead of {_describe_order(before)}"


def _describe_order(order: PlacedOrder | None) -> str:
    if order is None:
        return "no order"
    symbol, terms = order
    given = (f"{name}={value:.7g}" if isinstance(value, float) else f"{name}={value}" for name, value in terms.items())
    return f"Order({', '.join(given)}) for {symbol}"


def _arrays_match(expected: np.ndarray, found: np.ndarray) -> bool:
    if expected.shape != found.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    return np.allclose(expected, found, rtol=1e-9, atol=1e-12, equal_nan=True)


def _describe_request(request: Request | None) -> str:
    return f"the {display_name(request.kind)} {request.amount:.7g}" if request else "nothing"
