"""Puts the bars of groups of symbols side by side in one array, taking its memory only as the groups arrive.

The system supplies memory in pages of up to 2 MB, each of which holds several whole rows. A group that was written to
its own columns would therefore take all the array's memory at once. So each band of rows first holds the groups one
after another, and is rearranged when all have come.
"""

import numpy as np

from ..threads import in_threads
from .bars import BAR

_BANDS_AT_ONCE = 4  # more threads would each add a band's memory


class BarJoiner:
    """Collects a time × symbol array of bars from groups of `width` symbols. It copies `band_cells` bars at a time."""

    def __init__(self, rows: int, symbols: int, width: int, band_cells: int) -> None:
        self._bars = np.empty((rows, symbols), BAR)
        self._width = width
        length = band_cells // symbols + 1
        self._bands = [slice(start, start + length) for start in range(0, rows, length)]

    def add(self, first_column: int, bars: np.ndarray) -> None:
        """Keep a group's bars. Groups may come in any order, and from any thread."""
        for band in self._bands:
            self._place(self._bars[band], first_column)[:] = bars[band].view(np.uint8)

    def joined(self) -> np.ndarray:
        """Return the array. Call it once, when every group has been added."""
        for first in range(0, len(self._bands), _BANDS_AT_ONCE):
            in_threads(self._rearrange, self._bands[first : first + _BANDS_AT_ONCE])
        return self._bars

    def _rearrange(self, band: slice) -> None:
        bars = self._bars[band]
        parts = [self._place(bars, first) for first in range(0, bars.shape[1], self._width)]
        bars.view(np.uint8)[:] = np.concatenate(parts, axis=1)

    def _place(self, band: np.ndarray, first_column: int) -> np.ndarray:
        """Return the part of a band that holds a group's rows, as bytes, which numpy copies faster than records."""
        cells = band.reshape(-1)[len(band) * first_column :][: len(band) * self._width]
        return cells.view(np.uint8).reshape(len(band), -1)
