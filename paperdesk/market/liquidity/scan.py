"""The compiled pass over a block's bars, which flags those that are stale or wild and adds each to the block's sums."""

import numpy as np

from ...compiling import cached_njit
from ..bars import Record, Records
from .estimates import MAX_MISPRINT_GAP, MIN_CHANGES, MIN_CHANGES_FOR_MISPRINT, inlined, update_estimates

_MAX_RETURN = 0.25  # larger ones are clipped, as they are often bad adjustments
_MAX_MOVE_MULTIPLE = 5
_MAX_TICKS = 1e5  # in a price; a finer tick costs nothing worth counting
_THIN_DAILY_DOLLARS = 1e6  # assumed of a symbol that has not traded in the whole window
_MIN_CHANGES_FOR_STALE = 5
_NEARLY_ALL = 0.9
_HEAVY_VOLUME = 1.5  # times the usual
_MIN_COPIED_MISPRINT_GAP = 0.15  # a close that the next bar reverses is more often real than such an open is


@cached_njit(nogil=True, error_model="numpy")
def process_block(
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
                update_estimates(state, sums, earlier[column], recent[column], now.day, settings)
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


@inlined
def _max_move(sums: Record, settings: Record) -> float:
    """Return the relative size at which moves are clipped, from this block alone so its sums are reproducible."""
    if sums.changes < MIN_CHANGES:
        return _MAX_MOVE_MULTIPLE * settings.default_volatility * np.sqrt(settings.bar_share)
    return _MAX_MOVE_MULTIPLE * sums.change_sizes / sums.changes


@inlined
def _adjust_last_bar(state: Record, bar: Record) -> None:
    state.open = (state.open - bar.dividend) / bar.split
    state.high = (state.high - bar.dividend) / bar.split
    state.low = (state.low - bar.dividend) / bar.split
    state.close = (state.close - bar.dividend) / bar.split
    state.close_before = (state.close_before - bar.dividend) / bar.split


@inlined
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


@inlined
def _wild_open_side(bar: Record, state: Record, changes: float) -> int:
    """Return 1 (or -1) if the open jumps far above (or below) the last close and the bar closes back, else 0."""
    level = state.close
    limit = min(state.misprint_gap, MAX_MISPRINT_GAP)
    if bar.open == state.close and changes >= MIN_CHANGES_FOR_MISPRINT:  # it may copy a misprinted close
        level = state.close_before
        limit = max(state.misprint_gap, _MIN_COPIED_MISPRINT_GAP)
    gap = abs(bar.open - level)
    if gap > limit * level and abs(bar.close - level) < gap / 3:
        return 1 if bar.open > level else -1
    return 0


@inlined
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


@inlined
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
