"""Infers an index's weights from its returns, since vendors of prices seldom give them."""

import numpy as np

from .risk import MIN_BARS, recency_weights
from .solver import Problem, solve

_SIZE_POWERS = (1.0, 0.75, 0.5, 0.25, 0.0)  # of market value, in the first guesses: from value weights to equal weights
_SHRINKAGE = 0.5  # the penalty on relative changes to the first guess, against the tracking variance


def infer_weights(returns: np.ndarray, index_returns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the long weights in these stocks that would have tracked the index best, shrunk toward a first guess.

    `returns` is bars × stocks. The weights are those of the last bar, and `values` are the stocks' market values then.
    """
    guesses = np.array([values**power / (values**power).sum() for power in _SIZE_POWERS])
    usable = np.isfinite(index_returns) & np.isfinite(returns).any(axis=1)
    if usable.sum() < MIN_BARS or not index_returns[usable].any():
        return guesses[0]
    returns, index_returns = returns[usable], index_returns[usable, None]
    relative = (1 + np.nan_to_num(returns)) / (1 + index_returns)  # an index holds a suspended stock at its last price
    # An index lets its weights drift, so a stock that has since beaten it weighed less on an earlier bar.
    earlier_weights = 1 / np.cumprod(relative[::-1], axis=0)[::-1].clip(0.1, 10)
    errors = (relative - 1) * earlier_weights * np.sqrt(recency_weights(len(returns)))[:, None]
    errors /= np.sqrt(np.square(errors).sum(axis=0).mean()) + 1e-12
    guess = guesses[np.square(guesses @ errors.T).sum(axis=1).argmin()]

    # The changes to the guess are found as trades without costs, in which each bar is a risk factor.
    # They are all in one group, whose sum must be zero.
    nothing, targets = np.zeros(len(guess)), np.append(0.0, -errors @ guess)
    problem = Problem(
        gains=nothing,
        curvature=_SHRINKAGE / (len(guess) * guess) ** 2,
        buying=nothing,
        selling=nothing,
        impact=nothing,
        lower=-guess,
        upper=1 - guess,
        groups=np.zeros(len(guess), np.int64),
        group_shares=np.zeros(1),
        exposures=errors.T.copy(),
        low=np.append(targets, 0.0),
        high=np.append(targets, 2.0),
        softness=np.append(1e-6, np.ones(len(errors) + 1)),
        max_price=np.full(len(errors) + 2, np.inf),
    )
    weights = guess + solve(problem).trades
    return weights / weights.sum()
