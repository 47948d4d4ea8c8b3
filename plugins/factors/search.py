"""The formula searches that need no neural network: random sampling and genetic programming."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from paperdesk.formulas.grammar import MAX_TOKENS, Grammar
from paperdesk.formulas.language import OPERATORS, Formula
from paperdesk.formulas.parser import parse

from .params import FactorsParams

Item = TypeVar("Item")
Proposals = Sequence[Formula | None]  # None stands for a formula that was unfinished at the length limit

_TOURNAMENT_SIZE = 5


class RandomSearch:
    """A search that writes formulas by drawing each token at random from the grammar. The other searches extend it."""

    def __init__(self, grammar: Grammar, params: FactorsParams, seed: int, device: str = "cpu") -> None:
        self._grammar, self._params = grammar, params

    def running(self) -> AbstractContextManager[None]:
        """Return a context to enter on the main thread, before any number of such searches run side by side."""
        return nullcontext()

    def propose(self, generator: np.random.Generator) -> Proposals:
        return self._grammar.sample(self._params.rollout, generator).formulas

    def learn(self, proposals: Proposals, rewards: np.ndarray, ics: np.ndarray, generator: np.random.Generator) -> None:
        """Update the search from the pool's reward for each of its last proposals, and from each one's own IC."""

    def snapshot(self) -> dict[str, np.ndarray]:
        return {}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        pass


class GeneticSearch(RandomSearch):
    """A search by genetic programming, whose population is the formulas with the largest absolute IC so far."""

    def __init__(self, grammar: Grammar, params: FactorsParams, seed: int, device: str = "cpu") -> None:
        super().__init__(grammar, params, seed)
        self._fitness: dict[Formula, float] = {}  # best first

    def propose(self, generator: np.random.Generator) -> Proposals:
        fresh, population = super().propose(generator), list(self._fitness)
        if len(population) < self._params.population:
            return fresh

        def winner() -> Formula:
            return population[generator.integers(len(population), size=_TOURNAMENT_SIZE).min()]

        # A fresh donor makes a mutation, and one from the population a crossover.
        donors = [formula if formula and generator.random() < 0.5 else winner() for formula in fresh]
        return [self._child(winner(), donor, generator) for donor in donors]

    def learn(self, proposals: Proposals, rewards: np.ndarray, ics: np.ndarray, generator: np.random.Generator) -> None:
        fitness = zip(proposals, abs(ics).tolist(), strict=True)
        self._fitness |= {formula: value for formula, value in fitness if formula and value}
        self._fitness = dict(sorted(self._fitness.items(), key=lambda pair: -pair[1])[: self._params.population])

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"fitness": to_json_array({str(formula): fitness for formula, fitness in self._fitness.items()})}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._fitness = {parse(text, None): fitness for text, fitness in from_json_array(arrays["fitness"]).items()}

    def _child(self, parent: Formula, donor: Formula, generator: np.random.Generator) -> Formula:
        for _ in range(10):
            old = _pick(list(self._grammar.branches(parent)), generator)
            graft = _pick(list(self._grammar.branches(donor)), generator)
            variants = self._mutated(old, generator), self._wrapped(old, graft, generator), graft
            child = _replaced(parent, old, _pick(variants, generator))
            fits = self._grammar.length(child) < MAX_TOKENS and child.lookback <= self._params.reach
            if fits and child != parent:
                return child
        return donor

    def _mutated(self, part: Formula, generator: np.random.Generator) -> Formula:
        if part in self._grammar.leaves:
            return _pick(self._grammar.leaves, generator)
        if part.window and generator.random() < 0.5:
            return part._replace(window=_pick(self._params.windows, generator))
        alike = [name for name in self._grammar.operators if OPERATORS[name] == OPERATORS[str(part.head)]]
        return part._replace(head=_pick(alike or [part.head], generator))

    def _wrapped(self, part: Formula, other: Formula, generator: np.random.Generator) -> Formula:
        name = _pick(self._grammar.operators, generator)
        shape = OPERATORS[name]
        window = _pick(self._params.windows, generator)
        return Formula(name, (part, other)[: shape.operands], window if shape.windowed else 0)


def _pick(items: Sequence[Item], generator: np.random.Generator) -> Item:
    return items[int(generator.integers(len(items)))]


def _replaced(formula: Formula, old: Formula, new: Formula) -> Formula:
    if formula == old:
        return new
    return formula._replace(operands=tuple(_replaced(operand, old, new) for operand in formula.operands))


def to_json_array(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)  # a checkpoint holds only arrays


def from_json_array(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
