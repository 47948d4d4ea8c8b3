"""Computes a symbol's half spread, volatility and traded value from the sums of its bars."""

import numpy as np
from numba import njit

from ...compiling import LINKED_ONLY
from ..bars import Record

inlined = njit(error_model="numpy", forceinline=True, **LINKED_ONLY)

_YOUNG_BARS = 32  # with fewer, estimates are renewed on every bar
_PRIOR_BARS = 4  # the weight of the market's default volatility
MIN_CHANGES = 8  # before the tick or the usual move is read from a symbol's closes
MIN_CHANGES_FOR_MISPRINT = 20
_MISPRINT_MOVES = 10  # times the usual move, which is about eight standard deviations
MAX_MISPRINT_GAP = 0.2
_SWING_ERRORS = 1.5
_CLEAR_CORRELATION = 0.22  # a moment this strong needs fewer standard errors than a faint one


@njit(error_model="numpy", **LINKED_ONLY)
def update_estimates(state: Record, sums: Record, earlier: Record, recent: Record, day: int, settings: Record) -> None:
    """Recompute a symbol's half spread, volatility, daily traded value and misprint threshold from its sums."""
    state.is_young = earlier.bars + sums.bars < _YOUNG_BARS
    changes = earlier.changes + sums.changes
    state.misprint_gap = MAX_MISPRINT_GAP
    if changes >= MIN_CHANGES_FOR_MISPRINT:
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
    if changes >= MIN_CHANGES:
        half_spread = max(half_spread, 0.5 / (max(state.price_scale, state.earlier_price_scale) * state.close))
    half_spread = max(half_spread, settings.min_half_spread, _measured_half_spread(sums, earlier, settings))
    state.half_spread = half_spread if np.isnan(state.stated_half_spread) else state.stated_half_spread


@inlined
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


@inlined
def _is_significant(total: float, squares: float, count: float, errors: np.ndarray) -> bool:
    """Return whether a sum of `count` terms, whose squares sum to `squares`, is enough standard errors above zero."""
    needed_squared = min(max(_CLEAR_CORRELATION**2 * count, errors[0] ** 2), errors[1] ** 2)
    return total > 0 and total * total > needed_squared * squares
