"""The pairs agent's network: a small perceptron, 7-16-16-4 in the source."""

from collections.abc import Sequence

from paperdesk.learning.networks import Perceptron, QNetwork, generators_for

from .params import PairsParams
from .rules import Action
from .spread import input_names


def build_network(params: PairsParams, seeds: Sequence[int]) -> QNetwork:
    generators = generators_for(seeds)
    body = Perceptron([len(input_names(params)), *params.hidden], generators)
    return QNetwork(body, params.hidden[-1], len(Action), params.dueling, generators)
