"""The network, the state that it sees, and the requests that its actions become. Training and trading share these."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from paperdesk import Risk
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.networks import MLP, QNetwork, generators_for

from .features import PRICE_A, PRICE_B, STRETCH, input_names
from .params import PairsParams

RISK = Risk(gross_exposure=2)


class Action(IntEnum):
    BUY = 0  # buy A and sell B
    SELL = 1
    HOLD = 2
    STOP = 3  # close both legs


class Override(IntEnum):
    """Why the network's action was replaced by a stop."""

    NONE = 0
    STOP_LOSS = 1
    BROKEN_PAIR = 2
    COOLING_OFF = 3
    LONE_LEG = 4


class Rules(NamedTuple):
    """The parameters that the compiled functions need."""

    shares: float  # zero to size by the hedge ratio
    gross: float
    stop_loss: float
    break_at: float
    cool_off: int
    see_value: bool
    see_position: bool

    @classmethod
    def of(cls, params: PairsParams) -> Self:
        return cls(
            float(params.shares if params.sizing == "shares" else 0),
            params.gross,
            params.stop_loss or np.inf,
            params.break_at or np.inf,
            params.cool_off,
            params.inputs == "paper",
            params.see_position,
        )


@njit(cache=True)
def observe(rules: Rules, tracks: np.ndarray, held: np.ndarray, equity: np.ndarray, capital: float) -> np.ndarray:
    """Each account's state, from its row of its pair's track and its books."""
    inputs = tracks.shape[1] + PRICE_A
    states = np.empty((len(tracks), inputs + rules.see_value + rules.see_position))
    for n in range(len(tracks)):
        for k in range(inputs):
            states[n, k] = tracks[n, k]
        if rules.see_value:
            states[n, inputs] = equity[n] / capital
        if rules.see_position:
            states[n, -1] = held[n, 0] * tracks[n, PRICE_A] / capital if rules.shares else np.sign(held[n, 0])
    return states


@njit(cache=True)
def act(
    rules: Rules,
    actions: np.ndarray,
    tracks: np.ndarray,
    hedges: np.ndarray,
    held: np.ndarray,
    entries: np.ndarray,
    equity: np.ndarray,
    cooling: np.ndarray,
    requests: np.ndarray,
    amounts: np.ndarray,
) -> Override:
    """Write each account's requests for both legs, and count down `cooling`. Returns the last one's override."""
    override = Override.NONE
    for n, action in enumerate(actions):
        a, b, price_a, price_b = held[n, 0], held[n, 1], tracks[n, PRICE_A], tracks[n, PRICE_B]
        profit = a * (price_a - entries[n, 0]) + b * (price_b - entries[n, 1])
        override = Override.NONE
        if abs(tracks[n, STRETCH]) > rules.break_at:
            override, cooling[n] = Override.BROKEN_PAIR, rules.cool_off
        elif (a or b) and profit <= -rules.stop_loss * equity[n]:
            override, cooling[n] = Override.STOP_LOSS, rules.cool_off
        elif cooling[n]:
            override, cooling[n] = Override.COOLING_OFF, cooling[n] - 1
        elif (a or b) and a * b >= 0:
            override = Override.LONE_LEG

        side = 1 if action == Action.BUY else -1 if action == Action.SELL else 0
        # Adjustments scale holdings, so the last step back to flat may be a few shares over `shares`.
        last_step = side * a < 0 and abs(a) < 1.5 * rules.shares
        if override != Override.NONE or action == Action.STOP or last_step:
            request, order_a, order_b = RequestKind.POSITION, 0.0, 0.0
        elif side and rules.shares:
            request, order_a, order_b = RequestKind.ORDER, side * rules.shares, -side * rules.shares
        elif side and side * a <= 0:
            value = rules.gross * max(equity[n], 0.0) / (1 + hedges[n])
            size_a, size_b = np.floor(value / price_a), np.floor(value * hedges[n] / price_b)
            if not (size_a and size_b):
                continue
            request, order_a, order_b = RequestKind.ORDER, side * size_a - a, -side * size_b - b
        else:
            continue
        requests[n, 0], amounts[n, 0] = request, order_a
        requests[n, 1], amounts[n, 1] = request, order_b
    return override


def build_network(params: PairsParams, seeds: Sequence[int]) -> QNetwork:
    """Return an untrained Q-network for each seed: a small perceptron, which is 7-16-16-4 in the source."""
    generators = generators_for(seeds)
    body = MLP([len(input_names(params)), *params.hidden], generators)
    return QNetwork(body, params.hidden[-1], len(Action), params.dueling, generators)
