"""The returns that anybody could have had from a universe: the short rate, the market, and tilts to common styles.

Every portfolio is chosen from what was known at the close before it is held, and pays no costs.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from ..broker.terms import Terms
from ..market.bars import MONTH, day_numbers, run_starts
from ..market.panel import Panel
from ..market.sizes import market_values
from ..market.times import HOUR
from ..market.venues import VENUES, currency_of

SHORT_RATE = "short rate"
HOLD, INDEX = MARKETS = ("buy and hold", "equal weights")
# The premiums are not linear in a symbol's rank, so the extremes have portfolios of their own. Each maps to its kind.
TILTS = {
    "small": "size",
    "smallest": "size",
    "little traded": "liquidity",
    "least traded": "liquidity",
    "most traded": "liquidity",
}
STYLES = ("momentum", "reversal", "volatility")
AddSizes = Callable[[Panel], Panel]  # gives a panel of one row one of SIZE_FIELDS, from data outside the panel

_WIDE = 30  # the fewest symbols that are sorted into tilts and styles
_SIDE = 0.3  # the share of the universe on each side of a tilt, as in Fama and French (1993)
_TAIL, _MIN_TAIL = 0.02, 5  # the share and the fewest symbols in an extreme
_MAX_IDLE_DAYS = 7  # a symbol that has not traded for longer is left out of new portfolios
_MOMENTUM_MONTHS = 12
_RATE_DAYS = 360  # in a year, as in the money market
_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True)
class FactorReturns:
    """The returns that an account is measured against, and the sums that show how smoothly each symbol rose."""

    table: pd.DataFrame  # by period: SHORT_RATE, MARKETS, and the long-short TILTS and STYLES (zero where unknown)
    symbols: pd.DataFrame  # by symbol: the `years` with a price, and the `gain` and `squares` of its excess returns


class FactorBuilder:
    """Computes FactorReturns from consecutive slices of a panel. Its memory grows with the periods, not the bars.

    The slices must have the same symbols. Where they are cut changes nothing.
    """

    def __init__(self, opening: Panel, terms: Terms, add_sizes: AddSizes | None = None) -> None:
        """Start at the last close of `opening`, where an account opens. Its earlier rows serve only the STYLES."""
        rates = sorted(terms.risk_free_rates(currency_of(opening.market, opening.symbols)).items())
        self._rate_days = day_numbers([day for day, _ in rates])
        self._rates = np.array([rate for _, rate in rates])
        self._add_sizes = add_sizes
        self._last = opening[-1:]
        days = opening.clock["day"]
        recent = opening[max(int(days.searchsorted(days[-1] - _MAX_IDLE_DAYS)) - 1, 0) :]
        never = np.full(len(opening.symbols), -np.inf)
        self._traded_on = _last_trades(recent, recent.bars["mark"][0], never)[-1]
        self._levels = np.ones(len(opening.symbols))  # what one unit of each symbol has grown to
        self._month_ends = deque(_month_ends(opening), maxlen=_MOMENTUM_MONTHS + 1)
        self._session_units = self._investable() / self._levels
        self._held_units = self._session_units
        self._sorted_units = self._sort()
        self._sums = np.zeros((3, len(opening.symbols)))
        self._periods = [np.empty(0, np.int64)]
        self._logs = [np.empty((0, 3 + len(self._sorted_units)))]  # of each portfolio's growth in those periods

    def add(self, panel: Panel) -> None:
        """Take in the bars that follow those given so far."""
        for block in _blocks(panel):
            if block.clock["date"][0] // MONTH != self._last.clock["date"][0] // MONTH:
                self._month_ends.append(np.where(self._last.bars["mark"][0] > 0, self._levels, np.nan))
                self._sorted_units = self._sort()
            self._add_block(block)

    def buy_again(self) -> None:
        """Start buy-and-hold afresh at the last close, as for a new account."""
        self._held_units = self._investable() / self._levels

    def result(self) -> FactorReturns:
        """Return the factors' returns in each period so far, which is a bar, or an hour where bars are shorter."""
        logs = pd.DataFrame(pd.DataFrame(np.vstack(self._logs)).groupby(np.concatenate(self._periods)).sum())
        returns = np.expm1(logs.to_numpy())
        spreads = returns[:, 3::2] - returns[:, 4::2]
        periods = pd.Index(logs.index.to_numpy("datetime64[s]"), name="time")
        columns = pd.Index([SHORT_RATE, *MARKETS, *TILTS, *STYLES])
        symbols = pd.DataFrame(
            self._sums.T.copy(), pd.Index(self._last.symbols), pd.Index(["years", "gain", "squares"])
        )
        return FactorReturns(pd.DataFrame(np.column_stack([returns[:, :3], spreads]), periods, columns), symbols)

    def _add_block(self, block: Panel) -> None:
        bars, clock = block.bars, np.append(self._last.clock, block.clock)
        marks = np.vstack([self._last.bars["mark"], bars["mark"]])
        carried = (marks[:-1] - bars["dividend"]) / bars["split"]
        priced = carried > 0
        growth = np.divide(marks[1:], carried, out=np.ones(carried.shape), where=priced & (marks[1:] > 0))
        levels = np.vstack([self._levels, growth]).cumprod(axis=0)
        traded_on = _last_trades(block, marks[0], self._traded_on)

        rates = self._rates[self._rate_days.searchsorted(block.clock["day"], "right") - 1]
        interest = rates * np.diff(clock["day"]) / _RATE_DAYS
        excess = (growth - 1 - interest[:, None]) * priced
        self._sums += [np.diff(clock["day"]) @ priced / 365.25, excess.sum(axis=0), (excess**2).sum(axis=0)]

        # A narrow universe has no tilts or styles, and one empty portfolio stands for them all.
        sorted_units = self._sorted_units if self._sorted_units.any() else self._sorted_units[:1]
        values = levels @ np.vstack([self._held_units, sorted_units]).T
        held, *sides = _ratio(values[1:], values[:-1]).T
        index = self._index_growth(block, clock["day"], levels, traded_on)
        logs = np.log([1 + interest, held, index, *sides]).T
        hours = block.clock["time"] // HOUR * HOUR
        firsts = run_starts(hours)
        self._periods.append(hours[firsts])
        left_out = len(self._sorted_units) - len(sorted_units)
        self._logs.append(np.pad(np.add.reduceat(logs, firsts), ((0, 0), (0, left_out))))
        self._last, self._levels, self._traded_on = block[-1:], levels[-1], traded_on[-1]
        if not self._held_units.any():  # like the agent `hold`, it waits for a universe
            self.buy_again()

    def _index_growth(self, block: Panel, days: np.ndarray, levels: np.ndarray, traded_on: np.ndarray) -> np.ndarray:
        """Return each bar's growth of an index that returns to equal weights at the end of each session.

        Doing so on every minute's bar would earn the bounce between bid and ask.
        """
        members = np.vstack([self._last.bars["member"], block.bars["member"]])
        is_first = np.diff(days) != 0
        closes = np.flatnonzero(is_first)
        is_recent = days[closes, None] - traded_on[closes] <= _MAX_IDLE_DAYS
        by_session = np.vstack([self._session_units, (members[closes] & is_recent) / levels[closes]])
        self._session_units = by_session[-1]
        units = by_session[is_first.cumsum()]
        return _ratio((units * levels[1:]).sum(axis=1), (units * levels[:-1]).sum(axis=1))

    def _investable(self) -> np.ndarray:
        return self._last.bars["member"][0] & (self._last.clock["day"][0] - self._traded_on <= _MAX_IDLE_DAYS)

    def _sort(self) -> np.ndarray:
        """Return the units of each symbol in the long and then the short side of each of TILTS and STYLES."""
        bar, ends = self._last.bars[0], self._month_ends
        if len(bar) < _WIDE:
            return np.zeros((2 * (len(TILTS) + len(STYLES)), len(bar)))
        unknown = np.full(len(bar), np.nan)
        momentum = ends[0] / ends[-2] if len(ends) > _MOMENTUM_MONTHS else unknown
        last_month = ends[-1] / ends[-2] if len(ends) > 1 else unknown
        sized = self._add_sizes(self._last) if self._add_sizes else self._last
        sizes, traded = market_values(sized, slice(1))[0], bar["daily_value"]
        sorts = [(sizes, _SIDE, _SIDE), (sizes, _TAIL, _SIDE)]
        sorts += [(traded, _SIDE, _SIDE), (traded, _TAIL, _SIDE), (traded, _SIDE, _TAIL)]
        sorts += [(scores, _SIDE, _SIDE) for scores in (momentum, last_month, bar["volatility"])]
        investable = self._investable()
        sides = [side for scores, *shares in sorts for side in _sides(np.where(investable, scores, np.nan), *shares)]
        return np.array(sides) / self._levels


def factor_returns(
    panel: Panel, terms: Terms, opens: Sequence[int] = (0,), add_sizes: AddSizes | None = None
) -> FactorReturns:
    """Return the factors' returns after the first of the rows `opens`. Buy-and-hold starts again at each of them."""
    builder = FactorBuilder(panel[: opens[0] + 1], terms, add_sizes)
    for start, stop in pairwise([*opens, len(panel) - 1]):
        builder.buy_again()
        builder.add(panel[start + 1 : stop + 1])
    return builder.result()


def _blocks(panel: Panel) -> Iterator[Panel]:
    """Yield the panel in slices that lie within one calendar month and are small enough to copy."""
    months = np.flatnonzero(np.diff(panel.clock["date"] // MONTH)) + 1
    cuts = {*months.tolist(), *range(0, len(panel), _CELLS_AT_ONCE // len(panel.symbols) + 1), len(panel)}
    return (panel[start:stop] for start, stop in pairwise(sorted(cuts)))


def _last_trades(panel: Panel, marks_before: np.ndarray, days_before: np.ndarray) -> np.ndarray:
    """Return the last day on which each symbol could be bought, as rows × symbols that follow `days_before`."""
    bars = panel.bars
    could_buy = bars["close"] > 0
    if VENUES[panel.market].has_price_limits:  # a new listing may stay locked at its limit while it triples
        could_buy &= ~bars["one_price"] & (np.vstack([marks_before, bars["mark"][:-1]]) > 0)
    days = np.where(could_buy, panel.clock["day"][:, None], -np.inf)
    return np.maximum.accumulate(np.vstack([days_before, days]), axis=0)


def _month_ends(panel: Panel) -> np.ndarray:
    """Return the adjusted prices at the end of the panel's finished months, as multiples of its last prices."""
    rows = np.flatnonzero(np.diff(panel.clock["date"] // MONTH))[-_MOMENTUM_MONTHS - 1 :]
    bars = panel.bars[[*rows, -1]]
    prices = bars["mark"] * bars["factor"]
    return prices[:-1] / prices[-1]


def _sides(scores: np.ndarray, low_share: float, high_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the symbols with the lowest positive scores, and of those with the highest.

    Both are empty if the universe is narrow or the scores do not tell the two apart.
    """
    known = scores > 0
    ranked = np.sort(scores[known])
    if len(ranked) >= _WIDE:
        lows, highs = (max(round(share * len(ranked)), _MIN_TAIL) for share in (low_share, high_share))
        if ranked[lows - 1] < ranked[-highs]:
            return known & (scores <= ranked[lows - 1]), scores >= ranked[-highs]
    return known & False, known & False


def _ratio(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    return np.divide(after, before, out=np.ones(after.shape), where=before > 0)
