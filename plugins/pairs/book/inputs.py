"""What the network sees of a pair, computed from its legs' recent returns in training and in trading alike."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paperdesk import Panel
from paperdesk.broker.broker import TradingTerms

from ..params import PairsParams

# The last columns of a state. All before STATISTIC change sign when the legs are swapped.
DEVIATION, STATISTIC, COST, POSITION = -4, -3, -2, -1
_JUMP = 2.0  # in volatilities; what a move has beyond that is mostly news, which does not revert
_LARGEST_INPUT = 6.0
_TYPICAL_STATISTIC = -4.0


class Spreads(NamedTuple):
    """Some pairs at some steps. Arrays are steps × pairs, and `states` has the inputs as a further dimension."""

    states: np.ndarray  # with a position of zero
    volatility: np.ndarray  # of a step's return on both legs' value, which is the unit of costs and rewards
    move: np.ndarray  # the step's own return
    deviations: np.ndarray  # the spread's gap to its mean over the longest window, in the deviations of its selection


class Fits(NamedTuple):
    """What selection found of some pairs, with an element for each."""

    a: np.ndarray  # the legs' columns
    b: np.ndarray
    hedge: np.ndarray
    deviation: np.ndarray
    statistic: np.ndarray
    cost: np.ndarray  # of opening or closing, as a share of both legs' value


def input_names(params: PairsParams) -> list[str]:
    return [*(f"gap {window}" for window in params.windows), "deviation", "statistic", "cost", "position"]


def bar_returns(panel: Panel) -> np.ndarray:
    """Return each bar's log return, which is NaN until a symbol has had a price, and zero while it does not trade."""
    prices = panel.adjusted()
    returns = np.full(prices.shape, np.nan)
    np.log(prices[1:] / prices[:-1], out=returns[1:])
    return returns.round(9, out=returns)  # the adjustment's last bits depend on where the bars begin


def step_returns(returns: np.ndarray, every: int) -> np.ndarray:
    """Return the sums of each `every` bars' returns, for the whole steps that end with the last bar."""
    whole = returns[len(returns) % every :]
    return whole if every == 1 else whole.reshape(-1, every, returns.shape[1]).sum(axis=1)


def trading_costs(terms: TradingTerms, a: np.ndarray, b: np.ndarray, hedge: np.ndarray, value: float) -> np.ndarray:
    """Return the estimated cost of opening or closing each pair with legs of this total value, as a share of it."""
    shares = np.array([np.ones(len(hedge)), hedge]) / (1 + hedge)
    legs = np.array([a, b])
    rates = (terms.buying[legs] + terms.selling[legs]) / 2 + terms.impact[legs] * np.sqrt(value * shares)
    return (shares * rates).sum(axis=0).round(9)


def spreads(returns: np.ndarray, fits: Fits, windows: tuple[int, ...]) -> Spreads:
    """Describe the pairs at each step of `returns` that has the longest window up to it."""
    moves = (returns[:, fits.a] - fits.hedge * returns[:, fits.b]) / (1 + fits.hedge)
    recent = sliding_window_view(moves, max(windows), axis=0)  # steps × pairs × window
    volatility = np.sqrt(np.square(recent).mean(axis=-1)).clip(1e-6)
    without_jumps = (recent / volatility[..., None]).clip(-_JUMP, _JUMP)
    deviations = _gap(recent, max(windows)) * (1 + fits.hedge) / fits.deviation

    states = np.zeros((*volatility.shape, len(windows) - DEVIATION))
    for column, window in enumerate(windows):
        states[..., column] = _gap(without_jumps, window) / np.sqrt(window / 3)  # a random walk's has deviation 1
    states[..., DEVIATION] = deviations
    states[..., STATISTIC] = fits.statistic - _TYPICAL_STATISTIC
    states = states.clip(-_LARGEST_INPUT, _LARGEST_INPUT)
    states[..., COST] = fits.cost / volatility
    return Spreads(states.round(9), volatility, recent[..., -1], deviations.round(9))


def _gap(moves: np.ndarray, window: int) -> np.ndarray:
    """Return how far a level lies from its mean over `window` steps, given its moves along the last axis."""
    return (moves[..., -window:] * np.arange(window)).sum(axis=-1) / window
