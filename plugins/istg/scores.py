"""How promising each stock is, for a portfolio to choose by."""

from copy import deepcopy

import numpy as np
from scipy.stats import linregress

from paperdesk.learning.networks import for_inference

from .env import TrainingData
from .network import IstgNetwork
from .params import IstgParams
from .single_stock import AccountArrays, SingleStockPolicyState
from .states import BUYS, DEPTH, NO_TRADE, network_inputs
from .tradability import Tradability

_MIN_PERIODS = 20
_MIN_T = 5.0  # high, since the network has learned from most of these periods
_MIN_OWN = 0.05  # keeps the stocks in their order


def scores_of(
    network: IstgNetwork,
    params: IstgParams,
    recent: np.ndarray,
    quotes: Tradability,
    members: np.ndarray,
    capital: float,
) -> np.ndarray:
    """The best purchase's Q over that of no trade, for an account that has only cash."""
    scores, columns = np.full(len(members), np.nan), np.flatnonzero(members & (quotes.known_days == params.span))
    if len(columns):
        cash, nothing, idle = (
            np.full(len(columns), capital),
            np.zeros(len(columns)),
            SingleStockPolicyState(params, {}, len(columns)),
        )
        quotes = Tradability(*(values[columns] for values in quotes))
        states = idle.observe(AccountArrays(capital, cash, cash, nothing, nothing), quotes, params.span - 1, columns)
        idle.diary[:] = idle.diary[idle.memory["page"]]
        states[:, DEPTH], states[:, BUYS] = params.span - 1, NO_TRADE
        values = network.vote(network_inputs(params, recent, idle.diary, states))
        purchases = values[:, NO_TRADE + 1 :] if params.sizing == "lots" else values[:, -1:]
        scores[columns] = purchases.max(axis=1) - values[:, NO_TRADE]
    return scores


def market_timing(network: IstgNetwork, params: IstgParams, stocks: TrainingData, rows: range) -> list[float] | None:
    """A return as a line in a stock's lead over the mean score and in that mean: two slopes and an intercept.

    The network sees one stock at a time, but where all share a trend, their mean says more than any one of them.
    None, unless the rows show that beyond doubt.
    """
    network, panel, unit = for_inference(deepcopy(network).cpu()), stocks.panel, stocks.gauge.unit
    prices, means, leads = panel.adjusted(), [], []
    for row in range(max(rows.start, params.span), rows.stop - params.horizon, params.horizon):
        recent, quotes = (
            stocks.features[row + 1 - params.span : row + 1],
            Tradability(*(day[row] for day in stocks.quotes)),
        )
        scores = scores_of(network, params, recent, quotes, panel.bars["member"][row], 1e6) * unit
        if (scored := np.isfinite(scores)).any():
            pairs = np.array([scores, prices[row + params.horizon] / prices[row] - 1])[:, scored]
            means.append(pairs.mean(axis=1))
            leads.append(pairs - means[-1][:, None])
    if len(means) < _MIN_PERIODS:
        return None
    (slope, intercept), (own, _) = _clear_line(*np.transpose(means)), _clear_line(*np.concatenate(leads, axis=1))
    return [min(own, 1) or _MIN_OWN, slope, intercept] if slope else None


def _clear_line(scores: np.ndarray, returns: np.ndarray) -> tuple[float, float]:
    """The slope and intercept, or zeros unless it clearly rises."""
    if not np.ptp(scores):
        return 0.0, 0.0
    slope, intercept, _, _, error = np.array(linregress(scores, returns)).tolist()
    return (slope, intercept) if slope > _MIN_T * error else (0.0, 0.0)


def timed(scores: np.ndarray, timing: list[float] | None) -> np.ndarray:
    if timing is None or np.isnan(scores).all():
        return scores
    (own, slope, intercept), mean = timing, np.nanmean(scores)
    return own * (scores - mean) + slope * mean + intercept
