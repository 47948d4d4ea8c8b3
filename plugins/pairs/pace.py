"""The length of a step, which is the time from one decision to the next."""

import math

import numpy as np
from statsmodels.tsa.stattools import acf

from paperdesk import Panel
from paperdesk.market.venues import VENUES

from .features import Pair
from .params import MAX_EVERY

_STEPS_A_HALF_LIFE = 5  # as on the daily spreads for which the defaults were chosen
_MAX_HISTORY = 10_000  # bars that a chosen step may make the windows hold
_MAX_WARM_UP_SHARE = 0.25  # of the training span, which may pass before the first decision


def step_bars(pair: Pair, panel: Panel, warm_up_steps: int, history_steps: int) -> int:
    """Return the bars in a step: a fifth of the spread's half-life, and at most a session.

    In a shorter step the spread reverts too little to pay for a trade, and the windows would not reach its mean.
    """
    within_warm_up = int(_MAX_WARM_UP_SHARE * len(panel) / warm_up_steps)
    longest = min(_session_bars(panel), within_warm_up, _MAX_HISTORY // history_steps, MAX_EVERY)
    if longest <= 1:
        return 1
    # The lag at which the autocorrelation halves, since a bounce between bid and ask would shorten an AR(1) estimate.
    spread = pair.log_spread(panel)
    with np.errstate(invalid="ignore"):  # a spread may be constant
        correlations = np.asarray(acf(spread, nlags=longest * _STEPS_A_HALF_LIFE))
    halved = np.flatnonzero(correlations <= 0.5)
    return max(round(int(halved[0]) / _STEPS_A_HALF_LIFE), 1) if len(halved) else longest


def steps_a_year(panel: Panel, every: int) -> float:
    return VENUES[panel.market].days_a_year * _session_bars(panel) / every


def _session_bars(panel: Panel) -> int:
    return math.ceil(VENUES[panel.market].session_seconds / panel.interval)
