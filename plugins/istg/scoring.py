"""Scores every stock with ISTG's network, and times the market by their mean score."""

from copy import deepcopy

import numpy as np

from paperdesk.learning.networks import for_inference
from paperdesk.memory import release_memory

from .env import TrainingData
from .inputs import network_inputs
from .network import DECIMALS, IstgNetwork
from .states import BUYS, DEPTH, NO_TRADE, AccountArrays, SingleStockPolicyState
from .tradability import Tradability

_MIN_PERIODS = 20
_MIN_T = 5.0  # high, since the network has learned from most of these periods
_MIN_LEAD_SLOPE = 0.05  # keeps the stocks in their order


def score_stocks(network: IstgNetwork, recent: np.ndarray, stocks: Tradability, cash: float) -> np.ndarray:
    """Return each stock's Q-value of buying less that of no trade, with only `cash`, or NaN if it is not scored.

    The first row has the seeds' scores together, and then each seed has a row.
    """
    params = network.params
    scores = np.full((1 + network.seeds, len(stocks.member)), np.nan)
    columns = np.flatnonzero(stocks.member & (stocks.known_days == params.span))
    if len(columns):
        equity, no_shares = np.full(len(columns), cash), np.zeros(len(columns))
        accounts = AccountArrays(cash, equity, equity, no_shares, no_shares)
        idle = SingleStockPolicyState(params, {}, len(columns))
        states = idle.observe(accounts, stocks.at(columns), params.span - 1, columns)
        idle.account_history[:] = idle.account_history[idle.arrays["page"]]
        states[:, DEPTH], states[:, BUYS] = params.span - 1, NO_TRADE
        inputs = network_inputs(params, recent, idle.account_history, states)
        # No trade comes first, and then each purchase of lots, or only that of the whole position.
        alone = network.q_values(inputs, slice(NO_TRADE, None, 1 if params.sizing == "lots" else NO_TRADE))
        q_values = np.concatenate([alone.mean(axis=0)[None], alone]).round(DECIMALS)
        scores[:, columns] = q_values[..., 1:].max(axis=-1) - q_values[..., 0]
    return scores


def fit_timing(network: IstgNetwork, data: TrainingData, rows: range) -> list[float] | None:
    """Regress returns on a stock's score less the mean score, and on that mean. Return both slopes and the intercept.

    The network sees one stock at a time, but where all share a trend, their mean says more than any one of them.
    Return None unless the rows show that beyond doubt.
    """
    network = for_inference(deepcopy(network).cpu())
    params = network.params
    days = range(max(rows.start, params.span), rows.stop - params.horizon, params.horizon)
    columns = np.arange(len(data.panel.symbols))
    # Small results that were kept between the network's large temporary arrays would fragment the heap.
    all_scores = np.empty((len(days), len(columns)))
    for row, scores in zip(days, all_scores, strict=True):
        recent = data.features[np.arange(row + 1 - params.span, row + 1)[:, None], columns]
        scores[:] = score_stocks(network, recent, data.tradability.at(row), 1e6)[0] * data.reward_scale.unit
    release_memory()
    means, leads = [], []
    for row, scores in zip(days, all_scores, strict=True):
        scored = np.isfinite(scores)
        if scored.any():
            before, after = data.panel[row : row + params.horizon + 1 : params.horizon].adjusted()
            pairs = np.array([scores, after / before - 1])[:, scored]
            means.append(pairs.mean(axis=1))
            leads.append(pairs - means[-1][:, None])
    if len(means) < _MIN_PERIODS:
        return None
    slope, intercept = _rising_line(*np.transpose(means))
    lead_slope, _ = _rising_line(*np.concatenate(leads, axis=1))
    return [min(lead_slope, 1) or _MIN_LEAD_SLOPE, slope, intercept] if slope else None


def _rising_line(scores: np.ndarray, returns: np.ndarray) -> tuple[float, float]:
    """Return the slope and intercept of returns on scores, or zeros unless the slope is significantly positive."""
    from scipy.stats import linregress  # only training needs it, and it would take 40 MB of the daemon's memory

    if not np.ptp(scores):
        return 0.0, 0.0
    slope, intercept, _, _, error = np.array(linregress(scores, returns)).tolist()
    return (slope, intercept) if slope > _MIN_T * error else (0.0, 0.0)


def apply_timing(scores: np.ndarray, timing: list[float] | None) -> np.ndarray:
    """Return the scores as the returns that `fit_timing`'s regression expects, or unchanged if there is none."""
    if timing is None or np.isnan(scores).all():
        return scores
    lead_slope, slope, intercept = timing
    mean = np.nanmean(scores)
    return lead_slope * (scores - mean) + slope * mean + intercept
