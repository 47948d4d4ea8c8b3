"""Keeps the book from step to step: it selects pairs, retires those that break, and trades the rest by the network."""

from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from paperdesk import AccountView, Decision, MarketView, Orders, Panel, Wait
from paperdesk.agent import Finding
from paperdesk.learning.dqn.learner import Policy
from paperdesk.learning.model import Model, read_facts, require_features
from paperdesk.learning.networks import load_network

from ..params import PairsParams, StepFacts
from .inputs import POSITION, Fits, Spreads, bar_returns, input_names, spreads, step_returns, trading_costs
from .network import ACTIONS, SIDES, BookNetwork
from .orders import book_size, has_traded, plan_orders
from .retirement import cooling_off, retire_broken
from .selection import fewest_steps, select
from .state import Book, WatchedPair, fits_of, name_of, new_book
from .status import finding_of, note_of, status_of


class _Facts(StepFacts):
    critical_value: float = Field(ge=-100, le=100)
    learned_from: int = Field(ge=0)


class BookTrader:
    """Trades a book of pairs with a model of `train_book`. Open pairs share no symbol, so each owns its positions."""

    def __init__(self, params: PairsParams, model: Model) -> None:
        self._params, self._model, self._digest = params, model, model.digest
        self._facts = read_facts(model, _Facts)
        self._every = self._facts.every
        self._inputs = input_names(params)
        if self._facts.learned_from:
            require_features(model, self._inputs)
            self._policy = Policy(load_network(model, partial(BookNetwork, params)), model, params.seed)

    def describe(self) -> str:
        if not self._facts.learned_from:
            return self._facts.summary
        params = self._params
        pace = f" It decides every {self._every:,} bars." if self._every > 1 else ""
        schedule = f"chosen afresh every {params.reselect * self._every:,} bars"
        return f"It trades a book of up to {params.book:,} pairs, {schedule}.{pace}"

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        return {"_returns": bar_returns(panel)} if self._facts.learned_from else {}

    def findings(self, state: dict[str, Any]) -> list[Finding]:
        return [finding_of(state["book"])] if "book" in state else []

    def decide(self, market: MarketView, account: AccountView, state: dict[str, Any]) -> Decision:
        if not self._facts.learned_from:
            return _stay_flat(account, state, "no pair passed selection in training, so it stays flat")
        if account.age % self._every:
            return Wait(f"it decides every {self._every:,} bars")
        today = market.latest()
        book: Book = state.setdefault("book", new_book())
        book["pairs"] = [pair for pair in book["pairs"] if pair["a"] in today.columns and pair["b"] in today.columns]
        is_selecting = self._bars_to_selection(book, account.age) <= 0
        if is_selecting and not self._select(book, market, account, today):
            needed = fewest_steps(self._params) * self._every + 1
            return _stay_flat(account, state, f"it needs {needed:,} bars of two symbols' prices to select pairs")

        held_throughout = _read_positions(book, today, account)
        deviations = self._spreads(market, fits_of(book["pairs"], today), 1).deviations[-1]
        retired = retire_broken(book, deviations, today, account, self._params, self._every)

        pairs = book["pairs"]
        fits = fits_of(pairs, today)
        seen = self._spreads(market, fits, 2 if self._params.learn_daily else 1)
        seen.states[..., POSITION] = [pair["side"] for pair in pairs]
        if self._params.learn_daily:
            self._learn(state, seen, np.array([name_of(pair) in held_throughout for pair in pairs], bool))
        states = seen.states[-1]
        q_values = self._policy.q_values(states)
        plan = plan_orders(book, fits, q_values, today, account, self._params)

        bars_left = self._bars_to_selection(book, account.age)
        state["status"] = status = status_of(book, book_size(self._params, today), bars_left)
        because: dict[str, Any] = {"book": status["text"], "open": status["open"], "retired": retired}
        for index in plan.changed:
            name = name_of(pairs[index])
            because[f"{name} inputs"] = dict(zip(self._inputs, states[index].tolist(), strict=True))
            because[f"{name} Q-values"] = dict(zip(ACTIONS, q_values[index].tolist(), strict=True))
        note = note_of(book, plan, list(retired), is_selecting)
        return Orders(plan.quantities, note, because, plan.together) if plan.quantities else Wait(note, because)

    def _bars_to_selection(self, book: Book, age: int) -> int:
        """Return the bars until the next selection, which comes after a cooling-off if there is nothing to watch."""
        if book["model"] != self._digest:
            return 0
        due = book["selected"] + self._params.reselect * self._every
        if all(pair["misses"] for pair in book["pairs"]):
            last = max([book["selected"], *(retirement["age"] for retirement in book["retired"])])
            due = min(due, last + max(self._params.cool_off, 1) * self._every)
        return due - age

    def _select(self, book: Book, market: MarketView, account: AccountView, today: Panel) -> bool:
        """Replace the watched pairs, but keep the open ones. Return False if there is too little history."""
        params = self._params
        selection = select(self._returns(market, params.formation), today, params, self._facts.critical_value)
        if selection is None:
            return False
        chosen = selection.chosen
        value = params.gross * max(account.equity, 0.0) / book_size(params, today)
        costs = trading_costs(account.trading_terms, chosen.a, chosen.b, chosen.hedge, value)
        fits = Fits(chosen.a, chosen.b, chosen.hedge, chosen.deviation, chosen.statistic, costs)
        pairs = {name_of(pair): pair for pair in book["pairs"] if pair["owns_legs"]}
        for pair in pairs.values():
            pair["misses"] += 1
        cooling = cooling_off(book, account.age, params, self._every)
        for a, b, hedge, deviation, statistic, cost in zip(*(values.tolist() for values in fits), strict=True):
            pair = WatchedPair(
                a=today.symbols[a], b=today.symbols[b], hedge=hedge, deviation=deviation, statistic=statistic,
                cost=cost, misses=0, owns_legs=False, side=0, traded=market.day,
            )  # fmt: skip
            if held := pairs.get(name_of(pair)):
                pair.update(owns_legs=True, side=held["side"], traded=held["traded"])
            if name_of(pair) not in cooling:
                pairs[name_of(pair)] = pair
        book.update(model=self._digest, selected=account.age, date=today.label(0)[:10], tested=len(selection.verdicts))
        book["pairs"] = list(pairs.values())
        return True

    def _returns(self, market: MarketView, steps: int) -> np.ndarray:
        return step_returns(market.recent("_returns", steps * self._every), self._every)

    def _spreads(self, market: MarketView, fits: Fits, steps: int) -> Spreads:
        """Describe the pairs at each of the last `steps` steps."""
        return spreads(self._returns(market, max(self._params.windows) + steps - 1), fits, self._params.windows)

    def _learn(self, state: dict[str, Any], seen: Spreads, was_held: np.ndarray) -> None:
        """Update the policy online, from the pairs that were held throughout the last step."""
        held = np.flatnonzero(was_held & np.isfinite(seen.states).all(axis=(0, 2)))
        transitions = None
        if len(held) and len(seen.states) == 2:
            states, next_states = seen.states[:, held]
            sides = states[:, POSITION]
            rewards = sides * seen.move[-1, held] / seen.volatility[0, held] - self._params.hurdle
            actions = (sides[:, None] == SIDES).argmax(axis=1)
            transitions = {"states": states, "actions": actions, "rewards": rewards, "next_states": next_states}
        self._policy.learn(self._params, state, transitions, len(self._inputs))


def _read_positions(book: Book, today: Panel, account: AccountView) -> set[str]:
    """Update the pairs from the account and the bar. Return the names of those that were held throughout the step."""
    quantities, is_trading = account.quantities.tolist(), has_traded(today.bars[0]).tolist()
    day, held_throughout = int(today.clock["day"][0]), set()
    for pair in book["pairs"]:
        a, b = today.columns[pair["a"]], today.columns[pair["b"]]
        held_a, held_b = (quantities[a], quantities[b]) if pair["owns_legs"] else (0, 0)
        side = 1 if held_a > 0 > held_b else -1 if held_a < 0 < held_b else 0
        if side and side == pair["side"]:
            held_throughout.add(name_of(pair))
        elif side:
            book["opened"] += 1
        pair["side"], pair["owns_legs"] = side, bool(held_a or held_b)
        if is_trading[a] and is_trading[b]:
            pair["traded"] = day
    return held_throughout


def _stay_flat(account: AccountView, state: dict[str, Any], reason: str) -> Decision:
    """Forget any book, and close what is held."""
    state.pop("book", None)
    state.pop("status", None)
    closing = {symbol: -quantity for symbol, quantity in account.positions.items()}
    return Orders(closing, f"close what it holds: {reason}") if closing else Wait(reason)
