"""The pairs agent's actions, and the Q-network that values them."""

from collections.abc import Sequence
from enum import IntEnum

from paperdesk.learning.networks import MLP, QNetwork, generators_for

from .features import input_names
from .params import PairsParams


class Action(IntEnum):
    """The four things that the agent can do with its pair at a bar's close."""

    BUY = 0  # buy A and sell B
    SELL = 1
    HOLD = 2
    STOP = 3  # close both legs


def build_network(params: PairsParams, seeds: Sequence[int]) -> QNetwork:
    """Return an untrained Q-network for each seed: a small perceptron, which is 7-16-16-4 in the paper."""
    generators = generators_for(seeds)
    body = MLP([len(input_names(params)), *params.hidden], generators)
    return QNetwork(body, params.hidden[-1], len(Action), params.dueling, generators)
