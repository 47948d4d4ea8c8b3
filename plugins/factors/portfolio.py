"""From scores to whole lots."""

import numpy as np

from paperdesk import Panel
from paperdesk.broker.instruments import instruments
from paperdesk.market.venues import VENUES, currency_of

from .params import FactorsParams

_FOR_COSTS = 0.005  # of equity
_CLOSE_ENOUGH = 0.25  # a holding this near to its share is not worth a trade
_MAX_COMMISSION = 0.001  # the most of a holding that a minimum commission may take, which makes it 5,000 yuan
_MAX_HOLDINGS = 500  # where there is no minimum, with the currency's default cash: 200 dollars each, or 0.02 BTC


def plan(
    today: Panel, scores: np.ndarray, held: np.ndarray, kept: np.ndarray, equity: float, params: FactorsParams
) -> np.ndarray:
    """The quantities to hold: about equal values of the best stocks, beside the `kept` ones, which stay as they are.

    A small account holds fewer stocks, and passes over those of which one lot is more than its share.
    """
    prices, rules = np.nan_to_num(today.bars["mark"][-1]), instruments(today)
    least, step = rules["min_buy"], rules["step"]
    budget = equity * (1 - _FOR_COSTS) - (held * prices)[kept].sum()
    order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    smallest = params.smallest or _smallest_holding(today)
    count = max(min(params.top or round(len(order) / 10), len(order), int(budget // smallest)), 1)
    order = order[(least * prices)[order] <= budget / count]
    near = order[: int(count * (1 + params.buffer))]
    chosen = near[np.argsort(held[near] <= 0, kind="stable")][:count]

    quantities, share = np.where(kept, held, 0.0), budget / max(len(chosen), 1)
    settled = abs(held[chosen] * prices[chosen] - share) <= _CLOSE_ENOUGH * share
    steady, traded = chosen[settled], chosen[~settled]
    quantities[steady] = held[steady]
    spare = max(budget - held[steady] @ prices[steady], 0)
    share = min(spare / max(len(traded), 1), (1 + _CLOSE_ENOUGH) * share)
    quantities[traded] = share / prices[traded] // step[traded] * step[traded]
    quantities[traded] *= quantities[traded] >= least[traded]
    spare -= quantities[traded] @ prices[traded]
    # What rounding left over buys one more lot of the smallest holdings.
    for column in sorted(traded, key=lambda column: quantities[column] * prices[column]):
        more = step[column] if quantities[column] else least[column]
        if more * prices[column] <= spare:
            quantities[column], spare = quantities[column] + more, spare - more * prices[column]
    return quantities


def _smallest_holding(panel: Panel) -> float:
    """Return the value below which a holding is not worth having in this market."""
    min_commission = max(VENUES[panel.market].costs.get("min_commission", {}).values(), default=0)
    return min_commission / _MAX_COMMISSION or currency_of(panel.market, panel.symbols).default_cash / _MAX_HOLDINGS
