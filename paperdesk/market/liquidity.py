"""Estimates each symbol's spread, volatility and traded value from its earlier bars, and flags stale or wild bars.

Bars are summed in blocks of calendar days, and an estimate reads a fixed number of blocks. A block's sums depend on its
own bars alone, and are always added in the same order. So the daemon, which loads only `estimation_start` onward, gets
the same bits as a replay of the whole history. docs/costs.md gives the method in words.

The spread is measured with EDGE (Ardia, Guidotti and Kroencke, 2024) and with Roll's (1984) estimator.
"""

from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import njit

from .bars import Record, Records, derive_fields
from .panel import Security
from .rules import Liquidity
from .times import DAY, MINUTE
from .venues import VENUES, Market, quote_currency

_inlined = njit(error_model="numpy", forceinline=True)

# The counts and sums that are kept for each symbol in each block.
_SUM_NAMES = (
    "bars",  # with a trade
    "days",  # with a bar
    "value",  # traded
    "returns",  # from one traded bar's close to the next
    "return_squares",
    "changes",  # returns that are not zero
    "change_sizes",
    "volume_changes",
    "ranges",  # bars whose high is above their low
    "pairs",  # of neighbouring bars with opens, which the next six sums cover
    "copied_opens",  # that equal the close before
    "inside_prints",  # the mean of two counts: how many of high and low differ from the open, and the close before
    "range_moment",  # the two moments of EDGE
    "range_moment_squares",
    "gap_moment",
    "gap_moment_squares",
    "roll_moment",
    "roll_moment_squares",
    "lag_two",  # the products of returns that are two bars apart
    "lag_two_squares",
)
_SUMS = np.dtype([(name, "f8") for name in _SUM_NAMES])

# The state that is carried from one of a symbol's bars to the next, with its initial values.
_STATE_FIELDS = {
    # These two never change.
    "dollars": 1.0,  # the value of one unit of its currency
    "stated_half_spread": np.nan,
    # Its last bar, adjusted for the actions since.
    "open": np.nan,
    "high": np.nan,
    "low": np.nan,
    "close": np.nan,
    "volume": np.nan,
    "close_before": np.nan,
    "has_paused": 0.0,  # a row without a trade has passed since then
    # Within the current block.
    "last_return": 0.0,
    "return_before": 0.0,
    "day": np.nan,
    "day_began": 0.0,
    "time": 0.0,
    "max_move": 0.0,  # larger moves are clipped in the spread's moments, where one wild print would drown the rest
    "price_scale": 1.0,  # the smallest power of ten that makes every close whole
    # The estimates in force.
    "earlier_price_scale": 1.0,
    "is_young": 1.0,
    "misprint_gap": 0.0,
    "half_spread": 0.0,
    "volatility": 0.0,
    "daily_value": 0.0,
}
_STATE = np.dtype([(name, "f8") for name in _STATE_FIELDS])

_YOUNG_BARS = 32  # with fewer, estimates are renewed on every bar
_PRIOR_BARS = 4  # the weight of the market's default volatility
_MAX_RETURN = 0.25  # larger ones are clipped, as they are often bad adjustments
_MAX_MOVE_MULTIPLE = 5
_MIN_CHANGES = 8  # before the tick or the usual move is read from a symbol's closes
_MAX_TICKS = 1e5  # in a price; a finer tick costs nothing worth counting
_THIN_DAILY_DOLLARS = 1e6  # assumed of a symbol that has not traded in the whole window
_MIN_CHANGES_FOR_STALE = 5
_NEARLY_ALL = 0.9
_MIN_CHANGES_FOR_MISPRINT = 20
_MISPRINT_MOVES = 10  # times the usual move, which is about eight standard deviations
_MAX_MISPRINT_GAP = 0.2
_HEAVY_VOLUME = 1.5  # times the usual
_MIN_COPIED_MISPRINT_GAP = 0.15  # a close that the next bar reverses is more often real than such an open is
_SWING_ERRORS = 1.5
_CLEAR_CORRELATION = 0.22  # a moment this strong needs fewer standard errors than a faint one


class _Window(NamedTuple):
    block_days: int
    spread_blocks: int  # finished blocks that are read beside the current one
    recent_blocks: int  # of those, the ones that volatility and traded value come from
    renewal_bars: int  # estimates are renewed after this many intervals


class _Block(NamedTuple):
    number: int
    sums: np.ndarray  # _SUMS records
    price_scale: np.ndarray


# What the compiled code needs to know of the market and the interval.
_SETTINGS = np.dtype(
    [
        ("is_daily", "?"),
        ("bar_share", "f8"),  # of a session
        ("session_seconds", "f8"),
        ("renewal_seconds", "i8"),
        ("min_misprint_gap", "f8"),
        *((field.name, "f8") for field in fields(Liquidity)),
        # The minimum and maximum number of standard errors by which each estimator's moment must be above zero.
        ("edge_errors", "f8", 2),
        ("roll_errors", "f8", 2),
    ],
    align=True,
)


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
        self._states = np.array([tuple(_STATE_FIELDS.values())], _STATE).repeat(len(securities))
        self._states["dollars"] = [quote_currency(market, symbol).dollars for symbol in self._symbols]
        stated = np.array([security.half_spread_bps for security in securities], float)
        self._states["stated_half_spread"] = stated / 10_000
        self._finished: list[_Block] = []
        self._number: int | None = None  # of the current block
        self._current = self._earlier = self._recent = _sum_blocks([], len(securities))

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
            misprints += _process_block(*rows, start, is_new, self._states, *sums, settings)
            derive_fields(*rows, start)  # while these rows are still in the processor's cache
        return misprints

    def copy_for(self, securities: Sequence[Security]) -> "LiquidityEstimator":
        """Return an independent estimator at the same row. Those of `securities` that are new have had no bars."""
        other = LiquidityEstimator(self._market, self._interval, securities)
        columns = {symbol: column for column, symbol in enumerate(self._symbols)}
        old = np.array([columns.get(symbol, -1) for symbol in other._symbols], int)

        def moved(values: np.ndarray, blank: np.ndarray) -> np.ndarray:
            return values if other._symbols == self._symbols else np.where(old >= 0, values[old], blank)

        stated = other._states["stated_half_spread"]
        other._states = moved(self._states, other._states).copy()
        other._states["stated_half_spread"] = stated
        zeros, ones = other._current, np.ones(len(securities))
        other._finished = [
            _Block(number, moved(sums, zeros), moved(price_scale, ones)) for number, sums, price_scale in self._finished
        ]
        other._number, other._current = self._number, moved(self._current, zeros).copy()
        other._earlier, other._recent = moved(self._earlier, zeros), moved(self._recent, zeros)
        return other

    def _begin_block(self, number: int) -> None:
        window, states = _window(self._interval), self._states
        blocks = self._finished
        if self._number is not None:
            blocks = [*blocks, _Block(self._number, self._current, states["price_scale"].copy())]
        self._finished = blocks = [block for block in blocks if block.number >= number - window.spread_blocks]
        self._number = number
        self._earlier = _sum_blocks(blocks, len(states))
        recent_blocks = [block for block in blocks if block.number >= number - window.recent_blocks]
        self._recent = _sum_blocks(recent_blocks, len(states))
        self._current = _sum_blocks([], len(states))
        states["earlier_price_scale"] = reduce(np.maximum, (block.price_scale for block in blocks), 1.0)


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
    return np.array([tuple(values[name] for name in _SETTINGS.names or ())], _SETTINGS)


def _sum_blocks(blocks: Sequence[_Block], symbols: int) -> np.ndarray:
    total = np.zeros(symbols * len(_SUM_NAMES))
    for block in blocks:
        total += block.sums.view(float)
    return total.view(_SUMS)


@njit(cache=True, error_model="numpy")
def _process_block(
    bars: np.ndarray,
    clock: Records,
    start: int,
    is_new: bool,
    states: Records,
    current: Records,
    earlier: Records,
    recent: Records,
    all_settings: Records,
) -> list[tuple[int, int]]:
    """Set the estimates and flags of the bars from row `start` on, and return each misprinted open's row and column.

    They lie in one block, which begins there if `is_new`. Their sums are added to `current`, and `earlier` and `recent`
    are sums over finished blocks.
    """
    settings = all_settings[0]
    if is_new:
        for state in states:
            state.day, state.price_scale = np.nan, 1.0
            state.last_return = state.return_before = 0.0
    misprints = []
    for row in range(start, len(bars)):
        now, before = clock[row], clock[row - 1]
        is_new_period = now.time // settings.renewal_seconds != before.time // settings.renewal_seconds
        renews = (is_new and row == start) or is_new_period or (not settings.is_daily and now.day != before.day)
        for column in range(bars.shape[1]):
            bar: Record = bars[row, column]
            state, sums = states[column], current[column]
            if renews or not state.max_move:  # a symbol may join within a block
                state.max_move = _max_move(sums, settings)
            if renews or state.is_young:
                _update_estimates(state, sums, earlier[column], recent[column], now.day, settings)
            bar.half_spread, bar.volatility, bar.daily_value = state.half_spread, state.volatility, state.daily_value
            if bar.split != 1 or bar.dividend:
                _adjust_last_bar(state, bar)
            if not bar.close > 0:
                state.has_paused = True
                continue
            if not state.daily_value > 0 and bar.volume >= 0:
                bar.daily_value = _THIN_DAILY_DOLLARS / state.dollars
            if _process_bar(bar, now, state, sums, earlier[column], settings):
                bar.open = bar.high = bar.low = np.nan
                misprints.append((row, column))
    return misprints


@_inlined
def _max_move(sums: Record, settings: Record) -> float:
    """Return the relative size at which moves are clipped, from this block alone so its sums are reproducible."""
    if sums.changes < _MIN_CHANGES:
        return _MAX_MOVE_MULTIPLE * settings.default_volatility * np.sqrt(settings.bar_share)
    return _MAX_MOVE_MULTIPLE * sums.change_sizes / sums.changes


@_inlined
def _adjust_last_bar(state: Record, bar: Record) -> None:
    state.open = (state.open - bar.dividend) / bar.split
    state.high = (state.high - bar.dividend) / bar.split
    state.low = (state.low - bar.dividend) / bar.split
    state.close = (state.close - bar.dividend) / bar.split
    state.close_before = (state.close_before - bar.dividend) / bar.split


@_inlined
def _process_bar(bar: Record, now: Record, state: Record, sums: Record, earlier: Record, settings: Record) -> bool:
    """Flag a bar if it is stale or opens wildly, add it to `sums`, and return True if its open is a misprint."""
    if now.day != state.day:
        sums.days += 1
        state.day, state.day_began = now.day, now.time
    state.time = now.time

    # In data that has only closes, or whose price has never moved, a bar with one price shows nothing.
    has_ranges = earlier.ranges + sums.ranges > 0
    has_moved = earlier.changes + sums.changes >= _MIN_CHANGES_FOR_STALE
    is_flat = bar.high == bar.low
    is_repeat = False
    if is_flat:
        bar.one_price = has_ranges or has_moved
    if bar.close == state.close:
        is_copy = bar.open == state.open and bar.high == state.high and bar.low == state.low
        is_repeat = (is_flat or is_copy) and (np.isnan(bar.volume) or bar.volume == state.volume)
        volume_varies = earlier.volume_changes + sums.volume_changes >= _MIN_CHANGES_FOR_STALE
        bar.stale = is_repeat and (bar.one_price or has_moved) and (np.isnan(bar.volume) or volume_varies)
    if bar.volume > 0:
        sums.value += bar.volume * bar.close
    if state.has_paused:
        copies_opens = earlier.copied_opens + sums.copied_opens > _NEARLY_ALL * (earlier.pairs + sums.pairs)
        bar.stale_open = bar.open == state.close and copies_opens and has_moved
    state.has_paused = bar.stale or bar.volume <= 0
    # A block's first bar counts even as a repeat, since to know that takes a bar from the block before.
    if bar.volume <= 0 or (is_repeat and sums.bars):
        return False

    if earlier.bars + sums.bars:
        bar.wild_open = _wild_open_side(bar, state, earlier.changes + sums.changes)
    # A real gap comes with heavy trading, and a copied close may have been real. Telling so takes this bar's close,
    # so such an open is kept, and the broker refuses only the side that it favours.
    is_misprint = False
    if bar.wild_open and bar.open != state.close:
        is_misprint = not bar.volume * bar.close > _HEAVY_VOLUME * state.daily_value * settings.bar_share
    _add_prices(bar, state, sums)
    state.open, state.high, state.low, state.volume = bar.open, bar.high, bar.low, bar.volume
    state.close_before, state.close = state.close, bar.close
    return is_misprint


@_inlined
def _wild_open_side(bar: Record, state: Record, changes: float) -> int:
    """Return 1 (or -1) if the open jumps far above (or below) the last close and the bar closes back, else 0."""
    level = state.close
    limit = min(state.misprint_gap, _MAX_MISPRINT_GAP)
    if bar.open == state.close and changes >= _MIN_CHANGES_FOR_MISPRINT:  # it may copy a misprinted close
        level = state.close_before
        limit = max(state.misprint_gap, _MIN_COPIED_MISPRINT_GAP)
    gap = abs(bar.open - level)
    if gap > limit * level and abs(bar.close - level) < gap / 3:
        return 1 if bar.open > level else -1
    return 0


@_inlined
def _add_prices(bar: Record, state: Record, sums: Record) -> None:
    """Add a traded bar's returns and spread moments to the block's sums, as fractions of the previous close."""
    # As locals, since the compiler would read a record's field again after every write to another.
    open_, high, low, close = bar.open, bar.high, bar.low, bar.close
    last_high, last_low, last_close = state.high, state.low, state.close
    ticks = close * state.price_scale
    while ticks < _MAX_TICKS and abs(ticks - np.rint(ticks)) > 1e-9 * ticks:
        state.price_scale *= 10
        ticks = close * state.price_scale
    sums.ranges += high > low
    sums.bars += 1
    if sums.bars == 1:
        return

    unit = 1 / last_close
    limit = state.max_move
    change = _clip((close - last_close) * unit, _MAX_RETURN)
    sums.returns += 1
    sums.return_squares += change * change
    sums.changes += change != 0
    sums.volume_changes += bar.volume != state.volume
    sums.change_sizes += abs(change)
    clipped = _clip(change, limit)
    roll_moment, lag_two = -clipped * state.last_return, clipped * state.return_before
    sums.roll_moment += roll_moment
    sums.roll_moment_squares += roll_moment * roll_moment
    sums.lag_two += lag_two
    sums.lag_two_squares += lag_two * lag_two
    state.return_before, state.last_return = state.last_return, clipped
    if not (open_ > 0 and state.open > 0):
        return

    # Ardia, Guidotti and Kroencke (2024): a print at the bid or the ask falls back toward the middle of the ranges.
    after_open = _clip(((high + low) / 2 - open_) * unit, limit)
    before_close = _clip((last_close - (last_high + last_low) / 2) * unit, limit)
    gap = _clip((open_ - last_close) * unit, limit)
    gap_moment = -gap * (after_open + before_close)
    range_moment = gap_moment - 2 * after_open * before_close
    sums.pairs += 1
    sums.copied_opens += open_ == last_close
    inside = (open_ != high) + (open_ != low) + (last_close != last_high) + (last_close != last_low)
    sums.inside_prints += inside / 2
    sums.range_moment += range_moment
    sums.range_moment_squares += range_moment * range_moment
    sums.gap_moment += gap_moment
    sums.gap_moment_squares += gap_moment * gap_moment


@_inlined
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@njit(error_model="numpy")
def _update_estimates(state: Record, sums: Record, earlier: Record, recent: Record, day: int, settings: Record) -> None:
    """Recompute a symbol's half spread, volatility, daily traded value and misprint threshold from its sums."""
    state.is_young = earlier.bars + sums.bars < _YOUNG_BARS
    changes = earlier.changes + sums.changes
    state.misprint_gap = _MAX_MISPRINT_GAP
    if changes >= _MIN_CHANGES_FOR_MISPRINT:
        usual_move = (earlier.change_sizes + sums.change_sizes) / changes
        state.misprint_gap = max(_MISPRINT_MOVES * usual_move, settings.min_misprint_gap)

    past = recent if recent.bars + sums.bars else earlier
    bars = past.bars + sums.bars
    days = past.days + sums.days
    if state.day == day:  # today counts only as far as it has gone
        days -= max(1 - settings.bar_share - (state.time - state.day_began) / settings.session_seconds, 0.0)
    state.daily_value = (past.value + sums.value) / days if past.value + sums.value else np.nan
    prior_days = _PRIOR_BARS * settings.bar_share
    return_days = days * (past.returns + sums.returns) / bars if bars else 0.0
    squares = past.return_squares + sums.return_squares + prior_days * settings.default_volatility**2
    variance = squares / (return_days + prior_days)
    state.volatility = np.sqrt(variance)

    half_spread = settings.default_half_spread
    if state.daily_value > 0:
        half_spread = settings.spread_coefficient * np.cbrt(variance / (state.daily_value * state.dollars))
    if changes >= _MIN_CHANGES:
        half_spread = max(half_spread, 0.5 / (max(state.price_scale, state.earlier_price_scale) * state.close))
    half_spread = max(half_spread, settings.min_half_spread, _measured_half_spread(sums, earlier, settings))
    state.half_spread = half_spread if np.isnan(state.stated_half_spread) else state.stated_half_spread


@_inlined
def _measured_half_spread(sums: Record, earlier: Record, settings: Record) -> float:
    """Return the largest significant half spread that EDGE or Roll's estimator finds, over the price, or else 0."""
    pairs, inside = earlier.pairs + sums.pairs, earlier.inside_prints + sums.inside_prints
    square = 0.0
    moment, squares = earlier.gap_moment + sums.gap_moment, earlier.gap_moment_squares + sums.gap_moment_squares
    if inside and _is_significant(moment, squares, pairs, settings.edge_errors):
        square = moment / inside

    # EDGE needs opens that are trades of their own. Without them, Roll's (1984) estimator reads the closes.
    if 2 * (earlier.copied_opens + sums.copied_opens) > pairs:
        # A bounce is over after one bar. Prices that swing again on the second really revert, which would
        # mislead both of the moments below.
        if earlier.lag_two + sums.lag_two > _SWING_ERRORS * np.sqrt(earlier.lag_two_squares + sums.lag_two_squares):
            return np.sqrt(square)
        moment, squares = earlier.roll_moment + sums.roll_moment, earlier.roll_moment_squares + sums.roll_moment_squares
        if _is_significant(moment, squares, pairs, settings.roll_errors):
            square = max(square, moment / (earlier.returns + sums.returns))

    moment, squares = earlier.range_moment + sums.range_moment, earlier.range_moment_squares + sums.range_moment_squares
    if inside and _is_significant(moment, squares, pairs, settings.edge_errors):
        square = max(square, moment / inside)
    return np.sqrt(square)


@_inlined
def _is_significant(total: float, squares: float, count: float, errors: np.ndarray) -> bool:
    """Return whether a sum of `count` terms, whose squares sum to `squares`, is enough standard errors above zero."""
    needed_squared = min(max(_CLEAR_CORRELATION**2 * count, errors[0] ** 2), errors[1] ** 2)
    return total > 0 and total * total > needed_squared * squares
