"""Divides the cells to be computed among strips (see `simd`), so that each day sees its past as it was known then.

Prices are adjusted as of the day that is being computed: that day's are the traded ones, and earlier ones are scaled by
the splits and dividends since. So a level such as `close - 5` depends neither on where the data begins nor on any later
action. To that end a symbol's days are cut into *segments* at each of its actions. Each segment gets a lane of its own,
which begins with its own adjusted copy of the lookback.

The cells are first cut into *tiles* of a few hundred bars and symbols, so that a strip stays in the CPU cache. In a
tile, each symbol's longest segment goes into a strip with its neighbours'. The other segments are sorted by time, so
that those which share a strip need much the same rows. With 3 lanes, a lookback of 1, and a split of B on day 4 (lower
case is computed but not read):

    first strip     second strip
    a0  b0  c0
    A1  B1  C1
    A2  B2  C2
    A3  B3  C3      b3  -   -
    A4  b4  C4      B4  -   -
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .features import Actions
from .simd import LANES

_TILE_BARS, _TILE_SYMBOLS = 256, 256
_MIN_GAP = 8  # a shorter run of bars that nobody needs is computed rather than skipped


class SimdLayout(NamedTuple):
    """The tiles and strips that cover some cells. Ranges of time count within `rows`, and exclude their ends."""

    rows: np.ndarray  # the rising rows of the panel that are to be computed
    wanted: np.ndarray  # a mask of those rows × all symbols
    tiles: np.ndarray  # for each: first row, end row, first column, end column, first strip, end strip, has unwanted
    strips: np.ndarray  # strips × 3 × LANES: each lane's column, first row and end row; an unused lane has no rows
    height: int  # the most bars from the first to the last row of a strip
    stride: int  # a number of bars that divides every distance between `rows`

    def blocks(self, min_cells: int) -> list[tuple[slice, range]]:
        """Return consecutive parts of `rows` with their tiles. All but the last have `min_cells` or more."""
        blocks, first_row, first_tile, symbols = [], 0, 0, self.wanted.shape[1]
        for tile in np.flatnonzero(self.tiles[:, 3] == symbols).tolist():
            end_row = int(self.tiles[tile, 1])
            if (end_row - first_row) * symbols >= min_cells or end_row == len(self.rows):
                blocks.append((slice(first_row, end_row), range(first_tile, tile + 1)))
                first_row, first_tile = end_row, tile + 1
        return blocks


def lay_out(rows: np.ndarray, wanted: np.ndarray, lookback: int, actions: Actions | None) -> SimdLayout:
    """Return the layout for the `wanted` cells of these rows. Without `actions`, it suits only unadjusted values."""
    symbols, blocks = wanted.shape[1], np.arange(0, wanted.shape[1], _TILE_SYMBOLS)
    edges = _time_edges(rows, lookback)
    spans = list(pairwise(edges))
    active = np.array([wanted[first:end].any(axis=0) for first, end in spans])
    full = np.logical_and.reduceat([wanted[first:end].all(axis=0) for first, end in spans], blocks, axis=1)
    periods, columns, firsts, ends, is_longest = _segments(rows, edges, active, actions)

    tile_numbers = periods * len(blocks) + columns // _TILE_SYMBOLS
    groups = 2 * tile_numbers + ~is_longest
    order = np.lexsort((columns, ends * ~is_longest, firsts * ~is_longest, groups))
    groups, segments = groups[order], np.stack([columns, firsts, ends], axis=1)[order]
    lanes = (np.arange(len(groups)) - groups.searchsorted(groups)) % LANES
    strips = segments[lanes == 0, :, None].repeat(LANES, axis=2)
    strips[:, 2] = strips[:, 1]
    strips[np.cumsum(lanes == 0) - 1, :, lanes] = segments

    period, block = np.divmod(np.arange(full.size), len(blocks))
    bounds = (groups[lanes == 0] // 2).searchsorted(np.arange(full.size + 1))
    across = blocks[block], np.minimum(blocks[block] + _TILE_SYMBOLS, symbols)
    tiles = np.stack([edges[period], edges[period + 1], *across, bounds[:-1], bounds[1:], ~full.ravel()], axis=1)
    height = (rows[edges[1:] - 1] - rows[edges[:-1]]).max() + 1
    return SimdLayout(rows, wanted, tiles, strips, int(height), int(np.gcd.reduce(np.diff(rows))) or 1)


def _time_edges(rows: np.ndarray, lookback: int) -> np.ndarray:
    """Return the index in `rows` at which each tile begins, and then their count."""
    after_gap = np.diff(rows, prepend=rows[0]) > max(lookback, _MIN_GAP)
    run_starts = np.maximum.accumulate(np.where(after_gap, rows, rows[0]))
    periods = (rows - run_starts) // max(_TILE_BARS, lookback)
    return np.append(np.flatnonzero(after_gap | (np.diff(periods, prepend=-1) != 0)), len(rows))


def _segments(
    rows: np.ndarray, edges: np.ndarray, active: np.ndarray, actions: Actions | None
) -> tuple[np.ndarray, ...]:
    """Return each segment's period between `edges`, column, first and end row, and whether it is the longest there.

    `active` is a mask of periods × symbols, of those that have any cell to compute.
    """
    periods, columns = np.nonzero(active)
    starts = columns * len(rows) + edges[periods]
    if actions:
        cuts = rows.searchsorted(actions.rows)
        cuts, cut_columns = cuts[cuts < len(rows)], actions.columns[cuts < len(rows)]
        matters = active[edges.searchsorted(cuts, "right") - 1, cut_columns]
        starts = np.append(starts, (cut_columns * len(rows) + cuts)[matters])
    starts = np.unique(starts)
    columns, firsts = np.divmod(starts, len(rows))
    periods = edges.searchsorted(firsts, "right") - 1
    ends = np.minimum(firsts + np.diff(starts, append=active.shape[1] * len(rows)), edges[periods + 1])
    owners = columns * len(edges) + periods
    is_longest = np.empty(len(starts), bool)
    is_longest[np.lexsort((firsts - ends, owners))] = np.diff(owners, prepend=-1) != 0
    return periods, columns, firsts, ends, is_longest
