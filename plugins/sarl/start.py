"""The policy's starting point: equal weights, or a simple rule that follows the signal if one clearly earns more."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from paperdesk.learning.device import CPU

from .classifier import SIGNAL_GAIN
from .costs import Costs, Rewards
from .features import DELAY, PolicyInputs
from .network import softmax_with_cash
from .params import SarlParams
from .trading import band_ratios, follow

_NO_CASH = -12.0
_GAINS, _CASH_SCORES = (0.1, 0.3, 1.0, 3.0), (_NO_CASH, 1.0, 3.0, 8.0)
_HURDLES = (0.5, 1.5, 4.5)  # the edge that a trade needs, in multiples of its cost


class Rule(NamedTuple):
    """A policy whose score for a symbol is a multiple of its signal. The defaults give equal weights."""

    gain: float = 0.0
    cash_score: float = _NO_CASH
    signal_band: float = 0.0  # see `band_ratios`


def choose_rule(
    inputs: PolicyInputs[np.ndarray], span: range, costs: Costs, params: SarlParams, usual_move: float
) -> Rule:
    """Return the rule that earns most after costs among those that clearly beat equal weights, or else equal weights.

    The signal is out of fold, so `span` is a fair test of it. Gradients would not find these rules: from equal
    weights, every small step toward waiting in cash loses, and so does one toward trading only the strongest signals.
    """
    if not inputs.signal[span].any():
        return Rule()
    inputs = inputs._make(values[span.start : span.stop] for values in inputs)
    trends = np.log(inputs.relatives).mean(axis=0)
    inputs = inputs._replace(relatives=inputs.relatives / np.exp(trends))  # or the span's drift would decide
    rewards, rows = Rewards(inputs, costs, CPU), torch.arange(1, len(span) - DELAY)
    signal, ready = torch.from_numpy(inputs.signal[:-DELAY, :, 0]).double(), torch.from_numpy(inputs.ready[:-DELAY])

    def rewards_of(rule: Rule) -> np.ndarray:
        aims = softmax_with_cash(rule.gain * signal - rule.cash_score, ready)[:, 1:].contiguous().numpy()
        chosen = np.empty_like(aims)
        follow(aims, inputs.relatives[1:], band_ratios(inputs, costs, params.band, rule.signal_band), chosen)
        weights = torch.from_numpy(np.insert(chosen, 0, 1 - chosen.sum(axis=1), axis=1)).float()
        return rewards(rows, weights[:-1], weights[1:]).numpy()

    best, most, equal = Rule(), 0.0, rewards_of(Rule())
    for gain, cash_score, hurdle in product(_GAINS, _CASH_SCORES, _HURDLES):
        # A signal score of 1 promises about the usual move.
        rule = Rule(gain, cash_score, hurdle * gain * SIGNAL_GAIN / usual_move)
        earned = rewards_of(rule)
        excess = earned - equal
        # A rule that waits in cash is not charged with the market's noise, which it does not bear.
        error = min(excess.std(), earned.std()) / len(excess) ** 0.5
        if excess.mean() > max(params.evidence * error, most):
            best, most = rule, float(excess.mean())
    return best
