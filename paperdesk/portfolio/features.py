"""What the portfolio builder computes once for a whole panel, and its checks that the data supports the settings."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..errors import InputError, join_names, suggest
from ..market.indices import find_series
from ..market.industries import Industries
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from ..market.symbols import canonical_symbol
from ..market.tradability import tradable
from ..market.venues import VENUES
from .equal import default_smallest
from .params import OPTIMIZED_KEYS, WEIGHTINGS, PortfolioParams

# The names of the features.
TRADABLE, INDUSTRIES, PERIODS = "_portfolio_tradable", "_portfolio_industries", "_portfolio_periods"
RETURNS, INDEX_RETURNS = "_portfolio_returns", "_portfolio_index_returns"

RENEWAL_BARS = 28  # the length of a period, at whose first bar the estimates are renewed
_CELLS_AT_ONCE = 250_000  # so that the arrays in between stay small
_SYMBOL = re.compile(r"[A-Z]{1,5}([.-][A-Z])?|\^.+|.*\d{6}.*|.+/.+", re.IGNORECASE)  # SPY, ^GSPC, 000300.SH, BTC/USDT


def bars_a_day(panel: Panel) -> float:
    return max(VENUES[panel.market].session_seconds / panel.interval, 1.0)


@dataclass(frozen=True)
class MarketFeatures:
    """The facts about a panel's symbols that do not change from bar to bar."""

    params: PortfolioParams
    alphabetical: np.ndarray  # the columns, in the order of their symbols
    industry_names: tuple[str, ...]
    smallest: float  # the market's default for the least value of a holding
    caveat: str  # a sentence on what replaces a benchmark that the data lacks, or on settings that have no effect
    problem: str  # why the data cannot support the settings

    @classmethod
    def of(cls, panel: Panel, params: PortfolioParams) -> Self:
        caveat = _unused_settings(params)
        is_index = params.portfolio == "optimized" and params.benchmark not in WEIGHTINGS
        if is_index and _index_returns(panel, params.benchmark) is None:
            weights = "market values" if _has_market_values(panel) else "equal weights"
            caveat = f"The agent's data lacks {params.benchmark}, so {weights} stand in for its weights."
        order, industries = np.argsort(panel.symbols), Industries(panel).names
        return cls(params, order, industries, default_smallest(panel), caveat, _missing_data(panel, params))

    def arrays(self, panel: Panel) -> dict[str, np.ndarray]:
        arrays = {TRADABLE: np.zeros(panel.bars.shape, bool)}
        for rows in _blocks(panel, panel.warm_up):
            arrays[TRADABLE][rows] = tradable(panel, rows)
        if self.params.portfolio == "equal":
            return arrays
        industries = Industries(panel)
        arrays[INDUSTRIES] = np.zeros(panel.bars.shape, np.int32)
        for rows in _blocks(panel, max(panel.warm_up - RENEWAL_BARS, 0)):
            arrays[INDUSTRIES][rows] = industries.on(rows)
        arrays[RETURNS] = _bar_returns(panel)
        arrays[PERIODS] = panel.clock["time"] // (RENEWAL_BARS * panel.interval)
        index_returns = _index_returns(panel, self.params.benchmark)
        return arrays | {INDEX_RETURNS: np.full(len(panel), np.nan) if index_returns is None else index_returns}


def _unused_settings(params: PortfolioParams) -> str:
    """Return the sentences that name the settings which `portfolio = equal` ignores, or an empty text."""
    fields = type(params).model_fields
    unused = [key for key in OPTIMIZED_KEYS if getattr(params, key) != fields[key].default]
    if params.portfolio == "optimized" or not unused:
        return ""
    return f"The equal portfolio ignores {join_names(unused)}. Set portfolio=optimized for that."


def _bar_returns(panel: Panel) -> np.ndarray:
    """Return rows × symbols of returns with dividends since the close before: NaN without a close, 0 at a first one."""
    returns = np.empty(panel.bars.shape, np.float32)
    close, mark, dividend, split = (panel.bars[name] for name in ("close", "mark", "dividend", "split"))
    for rows in _blocks(panel, 0):
        # The adjustment factors are not used, because their last digits depend on where the panel begins.
        before = (mark[rows - 1] - dividend[rows]) / split[rows]
        returns[rows] = close[rows] / np.where((before > 0) & (rows[:, None] > 0), before, close[rows]) - 1
    return returns


def _blocks(panel: Panel, first: int) -> list[np.ndarray]:
    count = _CELLS_AT_ONCE // len(panel.securities) + 1
    return [np.arange(start, min(start + count, len(panel))) for start in range(first, len(panel), count)]


def _index_returns(panel: Panel, benchmark: str) -> np.ndarray | None:
    """Return each bar's return of the series or symbol of this name, or None if the panel has neither."""
    if benchmark in WEIGHTINGS:
        return None
    if name := find_series(benchmark, panel.series):
        levels = np.where(panel.series[name] > 0, panel.series[name], np.nan)
        returns = np.append(np.nan, levels[1:] / levels[:-1] - 1)
        return np.where(returns == 0, np.nan, returns)  # a value that was carried forward is no return
    is_symbol = benchmark in panel.columns or canonical_symbol(benchmark, panel.market) in panel.columns
    return _bar_returns(panel.only([benchmark]))[:, 0] if is_symbol else None


def _has_market_values(panel: Panel) -> bool:
    return any((panel.fields[name] > 0).any() for name in SIZE_FIELDS if name in panel.fields)


def check_data(panel: Panel, params: PortfolioParams) -> None:
    """Raise InputError if the panel lacks what the benchmark, or a limit that the user set, needs."""
    name = params.benchmark
    # A symbol may be in the data and yet not among the agent's own, so only other names can be refused.
    is_series = params.portfolio == "optimized" and name not in WEIGHTINGS and not _SYMBOL.fullmatch(name)
    if is_series and _index_returns(panel, name) is None:
        choices = [*WEIGHTINGS, *(other for other in panel.offered if other not in SIZE_FIELDS)]
        raise InputError(f"benchmark = {name!r} is neither a series nor a symbol of the data. {suggest(name, choices)}")
    if problem := _missing_data(panel, params):
        raise InputError(problem)


def _missing_data(panel: Panel, params: PortfolioParams) -> str:
    """Return the sentences that name a setting whose data the panel lacks and give the fix, or an empty text."""
    if params.portfolio != "optimized":
        return ""
    columns = f"Add one of the columns {', '.join(SIZE_FIELDS)}"
    if params.industry_limit is not None and not any(security.industry for security in panel.securities):
        return (
            f"industry_limit = {params.industry_limit:g} needs industries, and the data has none. Add a column "
            "`industry` to the securities table, or leave industry_limit out."
        )
    if params.benchmark == "cap" and not _has_market_values(panel):
        return f"benchmark = cap needs market values, and the data has none. {columns}, or choose equal."
    if params.max_participation and not _has_volume(panel):
        return (
            f"max_participation = {params.max_participation:g} needs volume, and the data has none. Add a column "
            "`volume`, or leave max_participation out."
        )
    if params.size_limit is not None and not (_has_market_values(panel) or _has_volume(panel)):
        return (
            f"size_limit = {params.size_limit:g} needs market values or volume, and the data has neither. {columns}, "
            "or leave size_limit out."
        )
    return ""


def _has_volume(panel: Panel) -> bool:
    return bool((panel.bars["volume"] > 0).any())
