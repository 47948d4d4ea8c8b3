"""What the portfolio builder computes once for a whole panel, and its checks that the data supports the settings."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..errors import InputError
from ..market.indices import find_series
from ..market.industries import Industries
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from ..market.symbols import canonical_symbol
from ..market.tradability import tradable
from .equal import default_smallest
from .estimates import INDEX_RETURNS, INDUSTRIES, RENEWAL_BARS, RETURNS, TRADABLE
from .params import WEIGHTINGS, PortfolioParams
from .risk import bar_returns

_CELLS_AT_ONCE = 250_000  # so that the arrays in between stay small
_SYMBOL = re.compile(r"[A-Z^]{1,5}([.-][A-Z])?|.*\d{6}.*|.*/.*", re.IGNORECASE)


@dataclass(frozen=True)
class MarketFeatures:
    """The facts about a panel's symbols that do not change from bar to bar."""

    params: PortfolioParams
    alphabetical: np.ndarray  # the columns, in the order of their symbols
    industry_names: tuple[str, ...]
    smallest: float  # the market's default for the least value of a holding
    caveat: str  # a sentence on what replaces a benchmark that the data lacks

    @classmethod
    def of(cls, panel: Panel, params: PortfolioParams) -> Self:
        names, caveat = Industries(panel).names, ""
        if params.portfolio == "optimized":
            _require_data(panel, params, names)
            if params.benchmark not in WEIGHTINGS and _index_returns(panel, params.benchmark) is None:
                weights = "market values" if _has_market_values(panel) else "equal weights"
                caveat = f"{params.benchmark} is not among the agent's symbols or series, so {weights} stand in for it."
        return cls(params, np.argsort(panel.symbols), names, default_smallest(panel), caveat)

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
        arrays[RETURNS] = np.full(panel.bars.shape, np.nan, np.float32)
        for rows in _blocks(panel, 1):
            arrays[RETURNS][rows] = bar_returns(panel[rows[0] - 1 : rows[-1] + 1])[1:]
        index_returns = _index_returns(panel, self.params.benchmark)
        return arrays | {INDEX_RETURNS: np.full(len(panel), np.nan) if index_returns is None else index_returns}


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
    return bar_returns(panel.only([benchmark]))[:, 0] if is_symbol else None


def _has_market_values(panel: Panel) -> bool:
    return any((panel.fields[name] > 0).any() for name in SIZE_FIELDS if name in panel.fields)


def _require_data(panel: Panel, params: PortfolioParams, industry_names: tuple[str, ...]) -> None:
    columns = f"Add one of the columns {', '.join(SIZE_FIELDS)}"
    if params.industry_limit is not None and not industry_names:
        raise InputError(
            f"industry_limit = {params.industry_limit:g} needs industries, and the data has none. Add a column "
            "`industry` to the securities table, or leave industry_limit out."
        )
    if params.benchmark == "cap" and not _has_market_values(panel):
        raise InputError(f"benchmark = cap needs market values, and the data has none. {columns}, or choose equal.")
    if (params.size_limit is None and not params.max_participation) or (panel.bars["volume"] > 0).any():
        return
    if params.max_participation:
        raise InputError(
            f"max_participation = {params.max_participation:g} needs volume, and the data has none. Add a column "
            "`volume`, or leave max_participation out."
        )
    if not _has_market_values(panel):
        raise InputError(
            f"size_limit = {params.size_limit:g} needs market values or volume, and the data has neither. {columns}, "
            "or leave size_limit out."
        )
