"""The sources of an account's excess return over its benchmark, which add up to that return.

Costs and cash are measured. Beta, styles and industries come from one regression of the daily differences over the
whole span, and selection is what they leave.
"""

import numpy as np
import pandas as pd

from ..broker.enums import Event
from ..market.industries import NO_INDUSTRY, Industries
from ..market.panel import Panel
from ..replay import Replay
from .excess import Excess, returns_between
from .factor_returns import STYLES, TILTS, FactorReturns

# How far the account's loadings are expected to lie from the benchmark's. With a hundred industries and a short span,
# plain least squares would explain anything.
_BETA_DEVIATION, _STYLE_DEVIATION, _INDUSTRY_DEVIATION = 1.0, 0.5, 0.1
_FITS = 5
_MIN_INDUSTRY = 5  # symbols; a smaller industry's return is mostly that of single stocks
_CHARGES = Event.BORROW_FEE, Event.INTEREST, Event.DIVIDEND_TAX
_CELLS_AT_ONCE = 2**18


def excess_attribution(
    replay: Replay, excess: Excess, rows: np.ndarray, factors: FactorReturns, cost_gap: np.ndarray, dividends: float
) -> dict[str, float]:
    """Return the excess return a year by source. `rows` are the replay's at which `excess` has its closes.

    `cost_gap` is the account's `cost_shares` less the benchmark's, and `dividends` the yield that an index leaves out.
    """
    if not excess.sessions:
        return {}
    years = excess.sessions / excess.days_a_year
    benchmark = np.array([gain for _, gain in map(returns_between, excess.closes, excess.closes[1:])])
    invested = _sums(_invested(replay), rows) / np.diff(rows)
    measured = {
        "dividends": invested * dividends * np.diff([close.session for close in excess.closes]) / excess.days_a_year,
        "costs": -_sums(cost_gap, rows),
        "cash": (invested - 1) * benchmark,
    }
    rest = np.array(excess.differences) - sum(measured.values())

    styles, industries = _style_returns(factors, replay.panel, rows), _industry_returns(replay.panel, rows)
    sources = np.array(["beta", *TILTS.values(), *STYLES, *["industries"] * industries.shape[1]])
    deviations = [_BETA_DEVIATION, *[_STYLE_DEVIATION] * styles.shape[1], *[_INDUSTRY_DEVIATION] * industries.shape[1]]
    moves = np.column_stack([invested * benchmark, styles, industries])
    gains = _loadings(rest, moves, np.array(deviations)) * moves.sum(axis=0)

    totals = {source: gains[sources == source].sum() for source in ("beta", *TILTS.values(), *STYLES, "industries")}
    totals |= {source: amounts.sum() for source, amounts in measured.items()}
    totals["selection"] = rest.sum() - gains.sum()
    return {source: float(total / years) + 0.0 for source, total in totals.items()}


def cost_shares(replay: Replay) -> np.ndarray:
    """Return the fees, slippage, financing and taxes that were paid on each bar, over the equity before it."""
    journal = replay.journal
    fills = journal[(journal["event"] == Event.TRADE) & (journal["quantity"] != 0)]
    charges = journal[np.isin(journal["event"], _CHARGES)]
    slippage = fills["quantity"] * (fills["price"] - replay.panel.bars["open"][fills["row"], fills["column"]])
    amounts = np.append(fills["fee"] + slippage, -charges["cash"])
    return _over_equity_before(np.bincount(np.append(fills["row"], charges["row"]), amounts, len(replay.curve)), replay)


def _invested(replay: Replay) -> np.ndarray:
    """Return the share of equity that was not cash during each bar, after the fills at its open."""
    cash = replay.curve * (1 - replay.exposure.to_numpy())
    return _over_equity_before(np.append(replay.initial_cash, replay.curve[:-1]) - cash, replay)


def _over_equity_before(amounts: np.ndarray, replay: Replay) -> np.ndarray:
    before = np.append(replay.initial_cash, replay.curve[:-1])
    return np.divide(amounts, before, out=np.zeros(len(before)), where=before > 0)


def _sums(by_bar: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the sums over the bars after each of `rows`, up to the next."""
    return np.diff(by_bar.cumsum(axis=0)[rows], axis=0)


def _style_returns(factors: FactorReturns, panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return the returns of TILTS and STYLES from each of `rows` to the next."""
    table = pd.DataFrame(factors.table[[*TILTS, *STYLES]])
    ends = table.index.to_numpy().searchsorted(panel.clock["time"][rows].astype("datetime64[s]"), "right")
    ends[0] *= rows[0] > 0  # the hour in which an account opens belongs to its first session
    return _sums(np.vstack([np.zeros(table.shape[1]), table.to_numpy()]), ends)


def _industry_returns(panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return each industry's mean return less that of the whole universe, from each of `rows` to the next."""
    industries = Industries(panel)
    count = len(industries.names)
    returns = np.zeros((len(rows) - 1, count))
    length = _CELLS_AT_ONCE // len(panel.symbols) + 1
    for start in range(0, len(returns) if count > 1 else 0, length):
        block = rows[start : start + length + 1]
        bars, codes = panel.bars[block], industries.on(block[:-1])
        prices, before = bars["mark"] * bars["factor"], bars[:-1]
        is_held = before["member"] & (before["close"] > 0) & ~before["one_price"] & (codes != NO_INDUSTRY)
        groups = np.nonzero(is_held)[0] * count + codes[is_held]
        gains = prices[1:][is_held] / prices[:-1][is_held] - 1
        sums, sizes = (np.bincount(groups, each, len(before) * count).reshape(-1, count) for each in (gains, None))
        means = sums.sum(axis=1, keepdims=True) / sizes.sum(axis=1, keepdims=True).clip(1)
        returns[start : start + length] = (sums / sizes.clip(1) - means) * (sizes >= _MIN_INDUSTRY)
    return returns


def _loadings(returns: np.ndarray, moves: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return the slopes of a ridge regression with an intercept, whose slopes are expected within `deviations` of 0."""
    returns, moves = returns - returns.mean(), (moves - moves.mean(axis=0)) * deviations
    squares, products = moves.T @ moves, moves.T @ returns
    eigenvalues = np.linalg.eigvalsh(squares).clip(0)
    slopes, freedom = np.zeros(len(deviations)), len(returns) - 1
    # The penalty is the variance of the noise, which each fit tells better than the one before.
    for _ in range(_FITS):
        penalty = ((returns - moves @ slopes) ** 2).sum() / max(freedom, 1) + 1e-18
        slopes = np.linalg.solve(squares + penalty * np.eye(len(slopes)), products)
        freedom = len(returns) - 1 - (eigenvalues / (eigenvalues + penalty)).sum()
    return slopes * deviations
