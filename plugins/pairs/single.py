"""Trades a single pair, with the model that `train.py` makes and by the rules in `env.py`."""

from functools import partial
from typing import Any

import numpy as np

from paperdesk import AccountView, Decision, InputError, MarketView, Panel, Positions, Wait
from paperdesk.agent import Finding
from paperdesk.broker.enums import Request, RequestKind, display_name
from paperdesk.learning.dqn.learner import Policy
from paperdesk.learning.model import Model, Scale, read_facts, require_features, require_tensors
from paperdesk.learning.networks import load_network
from paperdesk.settings import StrictModel

from .env import Override, Rules, act, observe, rewards_of
from .features import Pair, history_bars, input_names, pair_features
from .network import Action, build_network
from .params import PairsParams, StepFacts


class _Pair(StrictModel, strict=True):
    a: str
    b: str
    hedge: Scale
    deviation: Scale


class _Facts(StepFacts):
    pair: _Pair | None
    symbols: list[str]


class _TradingFacts(_Facts):
    reward_unit: Scale


class SingleTrader:
    """Opens, holds and closes the one pair that training chose, or that two symbols force."""

    def __init__(self, params: PairsParams, model: Model, symbols: tuple[str, ...]) -> None:
        self.params, self.model = params, model
        self._every = read_facts(model, _TradingFacts if model.manifest.facts.get("pair") else _Facts).every
        self._pair = self._pair_among(symbols)
        self._rules = Rules.of(params)
        self._inputs = input_names(params)
        if self._pair:
            require_features(model, self._inputs)
            self._policy = Policy(load_network(model, partial(build_network, params)), model, params.seed)

    def describe(self) -> str:
        if self._pair:
            pace = f", and decides every {self._every:,} bars" if self._every > 1 else ""
            return f"It trades {self._pair}, with a hedge ratio of {self._pair.hedge:.2f}{pace}."
        return self.model.manifest.facts.get("summary", "")

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        return {"_pair": pair_features(self._pair, panel, self.params, self._every)} if self._pair else {}

    def findings(self, memory: dict[str, Any]) -> list[Finding]:
        return []

    def decide(self, market: MarketView, account: AccountView, memory: dict[str, Any]) -> Decision:
        for key in ("book", "status"):  # of an earlier model
            memory.pop(key, None)
        pair = self._pair
        legs = [pair.a, pair.b] if pair else []
        if uncovered := [symbol for symbol in account.positions if symbol not in legs]:
            return Positions(dict.fromkeys(uncovered, 0), "close what this model does not cover")
        if pair is None:
            return Wait("no pair passed selection, so it stays flat")
        features = market.feature("_pair")[None]  # the rules take many accounts, so each array here has one row
        if np.isnan(features).any():
            return Wait(f"it needs {history_bars(self.params, self._every)} unbroken bars of prices and series")
        if account.age % self._every:
            return Wait(f"it decides on {pair} every {self._every:,} bars")

        columns = [market.column(symbol) for symbol in legs]
        held, entries = account.quantities[None, columns], account.entry_prices[None, columns]
        equity = np.array([account.equity])
        state = observe(self._rules, features, held, equity, account.initial_cash)[0]
        if self.params.learn_daily:
            self._learn(memory, state, equity)
        q_values = self._policy.q_values(state)
        action = Action(q_values.argmax())

        cooling = np.array([memory.get("cooling", 0)])
        requests, amounts = np.zeros((1, 2), np.int8), np.zeros((1, 2))
        actions, hedges = np.array([action]), np.array([pair.hedge])
        override = act(self._rules, actions, features, hedges, held, entries, equity, cooling, requests, amounts)
        memory["cooling"] = int(cooling[0])
        if self.params.learn_daily:
            memory["last"] = {"state": state.tolist(), "action": int(action), "equity": account.equity}

        because = {
            "inputs": dict(zip(self._inputs, state.tolist(), strict=True)),
            "Q-values": dict(zip(map(str.lower, Action.__members__), q_values.tolist(), strict=True)),
        }
        note = f"{display_name(action)} {pair}"
        if override != Override.NONE:
            note = f"stop {pair} ({display_name(override)}), where the network chose {display_name(action)}"
        if not requests.any() or not (amounts.any() or held.any()):
            return Wait(f"{note}, which leaves the position as it is", because)
        wanted = zip(legs, map(RequestKind, requests[0]), amounts[0].tolist(), strict=True)
        orders = {symbol: Request(kind, amount) for symbol, kind, amount in wanted}
        return Decision(orders, note, because, together=True)

    def _learn(self, memory: dict[str, Any], state: np.ndarray, equity: np.ndarray) -> None:
        """Update the policy online, from the previous step's action and the reward that followed it."""
        transition = None
        if last := memory.get("last"):
            unit = np.array(self.model.manifest.facts["reward_unit"])
            reward = rewards_of(self.params, np.array([last["equity"]]), equity, unit)[0]
            transition = {"states": last["state"], "actions": last["action"], "rewards": reward, "next_states": state}
        self._policy.learn(self.params, memory, transition, len(state))

    def _pair_among(self, symbols: tuple[str, ...]) -> Pair | None:
        """Return the model's pair if `symbols` has it, or else a pair of just those two. None if the model has none."""
        facts = self.model.manifest.facts
        if not facts["pair"]:
            if len(symbols) != 2:
                return None
            listed = ",".join(symbols)
            raise InputError(f"The model found no pair, so it learned nothing. Train with --symbols {listed}.")
        pair = Pair(**facts["pair"])
        if pair.a == pair.b:
            raise InputError(f"The model's manifest pairs {pair.a} with itself, so it is damaged. Train it again.")
        if {pair.a, pair.b} <= set(symbols):
            return pair
        if len(symbols) == 2 and set(symbols) <= set(facts["symbols"]):
            require_tensors(self.model, {"covariance": (len(facts["symbols"]),) * 2}, limit=np.inf)
            legs = [facts["symbols"].index(symbol) for symbol in symbols]
            return Pair.fitted(symbols[0], symbols[1], self.model.tensors["covariance"][np.ix_(legs, legs)])
        fix = f"Add {pair.a} and {pair.b}, or train a model on these symbols."
        raise InputError(f"The model trades {pair}, which is not among the symbols. {fix}")
