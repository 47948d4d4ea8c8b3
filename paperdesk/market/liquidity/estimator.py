"""Divides a market's rows into blocks of days, and keeps the sums of the blocks that an estimate reads."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..bars import derive_fields
from ..panel import Security
from ..times import DAY, MINUTE
from ..venues import VENUES, Market, quote_currency
from .records import SETTINGS, STATE, STATE_FIELDS, SUM_NAMES, SUMS
from .scan import process_block


class _Window(NamedTuple):
    block_days: int
    spread_blocks: int  # finished blocks that are read beside the current one
    recent_blocks: int  # of those, the ones that volatility and traded value come from
    renewal_bars: int  # estimates are renewed after this many intervals


class _Block(NamedTuple):
    """A finished block."""

    number: int
    sums: np.ndarray  # symbols × the fields of SUMS, as plain floats
    price_scale: np.ndarray  # of each symbol


def estimation_start(time: float, interval: int) -> int:
    """Return the time from which bars must be loaded to estimate the liquidity of those that close after `time`."""
    window = _window(interval)
    block = (int(time) // DAY - 1) // window.block_days  # a market's own date may lag the one in UTC
    return ((block - window.spread_blocks) * window.block_days - 1) * DAY


def estimate_liquidity(
    bars: np.ndarray, clock: np.ndarray, market: Market, interval: int, securities: Sequence[Security]
) -> list[tuple[int, int]]:
    """Set the bars' liquidity estimates and staleness flags, blank misprinted opens, and then call `derive_fields`.

    Return the row and column of each misprint.
    """
    return LiquidityEstimator(market, interval, securities).run(bars, clock, 0)


class LiquidityEstimator:
    """Does the work of `estimate_liquidity` some rows at a time, with the same result as for all of them at once."""

    def __init__(self, market: Market, interval: int, securities: Sequence[Security]) -> None:
        self._market: Market = market
        self._interval = interval
        self._symbols = [security.symbol for security in securities]
        self._states = np.array([tuple(STATE_FIELDS.values())], STATE).repeat(len(securities))
        self._states["dollars"] = [quote_currency(market, symbol).dollars for symbol in self._symbols]
        stated = np.array([security.half_spread_bps for security in securities], float)
        self._states["stated_half_spread"] = stated / 10_000
        self._finished: list[_Block] = []  # oldest first
        self._number: int | None = None  # of the current block
        self._current = self._earlier = self._recent = self._total([])

    def run(self, bars: np.ndarray, clock: np.ndarray, first: int) -> list[tuple[int, int]]:
        """Process the rows from `first` on, and return their misprints. The row before is the last of the last call."""
        settings = _settings(self._market, self._interval)
        numbers = clock["day"] // _window(self._interval).block_days
        starts = np.flatnonzero(np.diff(numbers[first:])) + first + 1
        misprints = []
        for start, stop in pairwise([first, *starts.tolist(), len(clock)] if first < len(clock) else []):
            is_new = numbers.item(start) != self._number
            if is_new:
                self._begin_block(numbers.item(start))
            rows = bars[:stop], clock[:stop]
            sums = self._current, self._earlier, self._recent
            misprints += process_block(*rows, start, is_new, self._states, *sums, settings)
            derive_fields(*rows, start)  # while these rows are still in the processor's cache
        return misprints

    def copy_for(self, securities: Sequence[Security]) -> "LiquidityEstimator":
        """Return an independent estimator at the same row. Those of `securities` that are new have had no bars."""
        other = LiquidityEstimator(self._market, self._interval, securities)
        columns = {symbol: column for column, symbol in enumerate(self._symbols)}
        old = np.array([columns.get(symbol, -1) for symbol in other._symbols], int)
        has_same_symbols = other._symbols == self._symbols

        def moved(values: np.ndarray, blank: np.ndarray | float) -> np.ndarray:
            if has_same_symbols:
                return values
            is_known = (old >= 0).reshape(-1, *[1] * (values.ndim - 1))
            return np.where(is_known, values[old], blank)

        stated = other._states["stated_half_spread"]
        other._states = moved(self._states, other._states).copy()
        other._states["stated_half_spread"] = stated
        other._finished = [_Block(number, moved(sums, 0), moved(scale, 1)) for number, sums, scale in self._finished]
        zeros = other._current
        other._number, other._current = self._number, moved(self._current, zeros).copy()
        other._earlier, other._recent = moved(self._earlier, zeros), moved(self._recent, zeros)
        return other

    def _begin_block(self, number: int) -> None:
        window, states = _window(self._interval), self._states
        blocks = self._finished
        if self._number is not None:
            sums = np.frombuffer(self._current).reshape(len(states), len(SUM_NAMES))
            blocks = [*blocks, _Block(self._number, sums, states["price_scale"].copy())]
        self._finished = blocks = [block for block in blocks if block.number >= number - window.spread_blocks]
        recent = [block for block in blocks if block.number >= number - window.recent_blocks]
        self._number = number
        self._earlier = self._total(blocks)
        self._recent = self._earlier if len(recent) == len(blocks) else self._total(recent)
        self._current = self._total([])
        scales = (block.price_scale for block in blocks)
        states["earlier_price_scale"] = reduce(np.maximum, scales, 1.0)

    def _total(self, blocks: list[_Block]) -> np.ndarray:
        """Return a SUMS record for each symbol."""
        total = np.zeros((len(self._states), len(SUM_NAMES)))
        for block in blocks:
            total += block.sums
        return np.frombuffer(total, SUMS)


def _window(interval: int) -> _Window:
    if interval == DAY:
        return _Window(block_days=42, spread_blocks=17, recent_blocks=1, renewal_bars=14)
    if interval >= 15 * MINUTE:
        return _Window(block_days=7, spread_blocks=8, recent_blocks=3, renewal_bars=16)
    return _Window(block_days=1, spread_blocks=12, recent_blocks=12, renewal_bars=16)  # longer than a holiday


def _settings(market: Market, interval: int) -> np.ndarray:
    """Return the estimator's settings for a market and interval, as an array of one record that numba can read."""
    venue = VENUES[market]
    is_daily = interval == DAY
    values = {
        "is_daily": is_daily,
        "bar_share": min(interval / venue.session_seconds, 1.0),
        "session_seconds": venue.session_seconds,
        "renewal_seconds": _window(interval).renewal_bars * interval,
        # News really does move a day's open by a tenth, and a day is long enough for the price to come back.
        "min_misprint_gap": 0.12 if is_daily else 0.04,
        **asdict(venue.liquidity),
        # On daily bars EDGE mistakes the overnight reversal of liquid stocks for a spread.
        "edge_errors": (3, 5) if is_daily else (2, 2),
        # A market that closes has real opens, so data that copies them fills orders at the print that the agent saw.
        "roll_errors": (2, 2) if is_daily and not venue.always_open else (2, 4),
    }
    return np.array([tuple(values[name] for name in SETTINGS.names or ())], SETTINGS)
