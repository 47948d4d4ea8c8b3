"""Measures factors on one block of a span's bars, against returns that are prepared once for all of them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..formulas.neutral import neutral_scores
from ..formulas.ranks import CorrelationTarget, ranks
from ..market.industries import Industries
from ..market.sizes import log_sizes
from ..market.tradability import forward_returns, returns_between
from .groups import quantiles, spearman_by_group
from .next_open import NextOpenReturns
from .span import ScoringSpan

DECAY_BARS = (0, 1, 2, 3, 5, 10, 20, 40, 60)
DECILES = 10
SIZE_GROUPS = ("small", "middle", "large")

# Each array has a row for every bar, every sampled bar or every period, so that those of all blocks can be joined.
Measurements = dict[str, np.ndarray]


class Block:
    """Some consecutive bars of a span. Its arrays leave out the symbols that are tradable on none of those bars."""

    def __init__(self, span: ScoringSpan, bars: slice, next_open: NextOpenReturns | None) -> None:
        self._span, self._panel, self._next_open = span, span.panel, next_open
        self.rows = span.rows[bars]
        self.traded = (span.panel.bars["close"][self.rows] > 0) & span.panel.bars["member"][self.rows]
        # The first symbol always stays, so that no array is without columns.
        self._columns = np.union1d([0], np.flatnonzero(span.tradable[bars].any(axis=0)))
        self.tradable = self._narrowed(span.tradable[bars])
        self.sample = np.flatnonzero(span.is_sampled[bars])
        # The span's last period is not whole, so it has no return.
        period_rows = span.rows[span.starts_period]
        self._starts = np.flatnonzero(np.isin(self.rows, period_rows[:-1]))
        self._period_ends = period_rows[period_rows.searchsorted(self.rows[self._starts], "right")]

    def ranked(self, values: np.ndarray, neutral: Collection[str] = ()) -> CorrelationTarget:
        """Return the tradable stocks' part of a factor's values, ranked after what `neutral` names is taken out."""
        values = self._of_tradable(values)
        if neutral:
            industries = self._industries if "industry" in neutral else None
            values = neutral_scores(values, industries, self._sizes if "size" in neutral else None)
        return CorrelationTarget(values)

    def widened(self, values: np.ndarray, blank: float = np.nan) -> np.ndarray:
        """Return one of the block's arrays with a column for every symbol of the panel again."""
        wide = np.full((len(values), len(self._panel.symbols)), blank, values.dtype)
        wide[:, self._columns] = values
        return wide

    def measure_ics(self, factor: CorrelationTarget) -> Measurements:
        """Return each bar's ICs with close-to-close returns, and its count of stocks that have a value."""
        return {
            "ic": factor.pearson(self._returns.values),
            "rank_ic": factor.against(self._returns),
            "known": factor.counts,
        }

    def measure_all(self, factor: CorrelationTarget, styles: Sequence[CorrelationTarget]) -> Measurements:
        """Return all that is measured of one factor alone. `styles` cover only the sampled bars."""
        sampled = factor.on(self.sample)
        breakdowns = {
            f"by_{name}": spearman_by_group(sampled.ranks, self.sampled_return_ranks, groups, count)
            for name, (groups, count) in self._groupings.items()
        }
        return {
            **self.measure_ics(factor),
            "tradable_ic": factor.against(self._tradable_returns),
            "decay": np.column_stack([sampled.against(later) for later in self._delayed_returns]),
            "styles": np.column_stack([sampled.against(style) for style in styles]),
            **breakdowns,
            **self._measure_deciles(factor.ranks[self._starts]),
        }

    @cached_property
    def equal_weights(self) -> np.ndarray:
        """The mean close-to-close return of the tradable stocks, for each period that begins in the block."""
        return _means_by_bin(self._period_returns, self.tradable[self._starts].astype(int), 1)[:, 0]

    @cached_property
    def sampled_return_ranks(self) -> np.ndarray:
        return self._tradable_returns.ranks[self.sample]

    def _measure_deciles(self, scaled_ranks: np.ndarray) -> Measurements:
        deciles = quantiles(scaled_ranks, DECILES)
        top = deciles == DECILES
        # A factor with few distinct values may tie so many stocks for first place that their mean rank is lower.
        highest = np.fmax.reduce(scaled_ranks, axis=1, keepdims=True)
        held = top | ((scaled_ranks == highest) & (highest > 0))
        return {
            "deciles": _means_by_bin(self._period_returns, deciles, DECILES),
            "top": np.packbits(self.widened(top, False), axis=1),
            "held": np.packbits(self.widened(held, False), axis=1),
        }

    @cached_property
    def _returns(self) -> CorrelationTarget:
        return self._close_to_close(np.arange(len(self.rows)))

    @cached_property
    def _tradable_returns(self) -> CorrelationTarget:
        if self._next_open is None:
            return CorrelationTarget(np.full(self.tradable.shape, np.nan))
        return CorrelationTarget(self._of_tradable(self._next_open.after(self.rows, self._span.horizon)))

    @cached_property
    def _delayed_returns(self) -> list[CorrelationTarget]:
        return [self._close_to_close(self.sample, delay) for delay in DECAY_BARS]

    @cached_property
    def _period_returns(self) -> np.ndarray:
        return self._of_tradable(forward_returns(self._panel, self.rows[self._starts], self._period_ends), self._starts)

    @cached_property
    def _marks_and_factors(self) -> list[np.ndarray]:
        """Compact copies of those fields, from the block's first row to the last that a delayed return reads."""
        bars = self._panel.bars[self.rows[0] : self.rows[-1] + max(DECAY_BARS) + self._span.horizon + 1]
        return [self._narrowed(bars[name]) for name in ("mark", "factor")]

    @cached_property
    def _industries(self) -> np.ndarray:
        return self._narrowed(Industries(self._panel).on(self.rows))

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self._of_tradable(log_sizes(self._panel, self.rows))

    @cached_property
    def _groupings(self) -> Mapping[str, tuple[np.ndarray, int]]:
        """Each stock's group on the sampled bars and the number of groups, by size and perhaps by industry."""
        groupings = {"size": (quantiles(ranks(self._sizes[self.sample]), len(SIZE_GROUPS)) - 1, len(SIZE_GROUPS))}
        if self._span.industries:
            groupings["industry"] = self._industries[self.sample], len(self._span.industries)
        return groupings

    def _close_to_close(self, bars: np.ndarray, delay: int = 0) -> CorrelationTarget:
        """Return the forward returns that begin `delay` bars after these, of the stocks that are tradable on these."""
        marks, factors = self._marks_and_factors
        starts = bars + delay
        returns = returns_between(marks, factors, starts.clip(max=len(marks) - 1), starts + self._span.horizon)
        return CorrelationTarget(np.where(self.tradable[bars], returns, np.nan))

    def _of_tradable(self, values: np.ndarray, bars: slice | np.ndarray = slice(None)) -> np.ndarray:
        return np.where(self.tradable[bars], self._narrowed(values), np.nan)

    def _narrowed(self, values: np.ndarray) -> np.ndarray:
        return values.take(self._columns, axis=1)


def _means_by_bin(values: np.ndarray, bins: np.ndarray, count: int) -> np.ndarray:
    """Return rows × `count` of the mean value in the bins numbered from 1. Bin 0 is left out, and an empty one NaN."""
    cells = (bins + (count + 1) * np.arange(len(bins))[:, None]).ravel()
    totals, sizes = (np.bincount(cells, weights, len(bins) * (count + 1)) for weights in (values.ravel(), None))
    return (totals / np.where(sizes, sizes, np.nan)).reshape(len(bins), count + 1)[:, 1:]
