"""Copies stocks' bars into a strip (see `simd`), so that a formula sees each day's past as it was known on that day.

Prices are adjusted as of the day that is being computed: that day's are the traded ones, and earlier ones are scaled by
the splits and dividends since. So a level such as `close - 5` depends neither on where the data begins nor on any later
action. To that end a stock's days are cut into *segments* at each of its actions, and each segment begins with its own
adjusted copy of the `lookback` bars before it.

The segments of all the stocks are joined into one sequence, which is cut into equal parts, one for each lane. A lane
begins with a copy of the end of the lane before, so that no window is cut short. With 3 lanes, a lookback of 1, and
stocks A and B, of which A splits on day 3 (lower case is lookback, whose results are not read):

    sequence:  a0 A1 A2 | a2 A3 A4 | b0 B1 B2 B3 B4 B5

    strip:     lane 0  lane 1  lane 2
               -       A2      b0       a spare row
               -       a2      B1       the overlap with the lane before
               a0      A3      B2
               A1      A4      B3
               A2      b0      B4
               a2      B1      B5
"""

from collections.abc import Mapping
from math import ceil, nan

import numpy as np

from .language import FEATURES, PRICE_FEATURES
from .simd import LANES, kernel, new_strip

_UNWANTED = 0  # the place in a strip from which cells that nobody asked for are read


class SimdLayout:
    """Packs some symbols' bars into a strip (a rows × LANES array, see `simd`), and unpacks the results."""

    def __init__(self, bars: np.ndarray, rows: np.ndarray, wanted: np.ndarray, columns: slice, lookback: int) -> None:
        """Lay out `columns` of the bars. `wanted` is a mask of `rows` × all symbols, of the cells to be computed."""
        self.columns, self._bars, self._lookback = columns, bars, lookback
        wanted = np.ascontiguousarray(wanted[:, columns])
        self._segments, places = _cut_segments(bars, rows, wanted, columns.start, lookback)
        _, starts, ends = self._segments.T
        self._lane_length = ceil((ends - starts).sum() / LANES) or 1
        lanes, heights = np.divmod(places, self._lane_length)
        self._places = np.where(places < 0, _UNWANTED, (heights + lookback + 1) * LANES + lanes).astype(np.uint32)
        self.height = self._lane_length + lookback + 1

    def feature(self, name: str, fields: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the strip of a feature of the bars, or of one of the panel's `fields`."""
        bars = self._bars[:, self.columns]
        if name not in FEATURES:
            values = np.array(fields[name][:, self.columns])
        elif name == "vwap":
            with np.errstate(all="ignore"):
                values = bars["amount"] / bars["volume"]
        else:
            values = np.array(bars[name])
        values[~np.isfinite(values) | (name == "vwap") & (values <= 0)] = nan
        sequence = np.full(self._lookback + 1 + self._lane_length * LANES, nan)
        is_price = name in PRICE_FEATURES
        after_padding = sequence[self._lookback + 1 :]
        _write_segments(self._bars, values, self.columns.start, self._segments, is_price, after_padding)
        strip = new_strip(self.height)
        strip[:] = np.lib.stride_tricks.sliding_window_view(sequence, self.height)[:: self._lane_length].T
        return strip

    def read_into(self, strip: np.ndarray, out: np.ndarray) -> None:
        """Copy results from a strip (see `simd`) into this layout's columns of `out`, a rows × all symbols array."""
        strip.flat[_UNWANTED] = nan
        _gather(strip.reshape(-1), self._places, out, self.columns.start)


@kernel
def _cut_segments(
    bars: np.ndarray, rows: np.ndarray, wanted: np.ndarray, first_column: int, lookback: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (column, first row, end row) of each run between splits or dividends, and each cell's index in them."""
    segments, places = np.empty((wanted.size, 3), np.int64), np.full(wanted.shape, -1, np.int32)
    count = length = 0
    for offset in range(wanted.shape[1]):
        column = first_column + offset
        end = -lookback - 1
        for index, row in enumerate(rows):
            if not wanted[index, offset]:
                continue
            continues = row - end <= lookback
            for between in range(end, row + 1 if continues else end):
                continues &= bars[between, column].split == 1 and bars[between, column].dividend == 0
            if not continues:
                end = segments[count, 1] = row - lookback
                segments[count, 0] = column
                count += 1
            length += row + 1 - end
            end = segments[count - 1, 2] = row + 1
            places[index, offset] = length - 1
    return segments[:count].copy(), places


@kernel
def _write_segments(
    bars: np.ndarray, values: np.ndarray, first_column: int, segments: np.ndarray, is_price: bool, sequence: np.ndarray
) -> None:
    """Write the segments' values end to end into `sequence`, with prices adjusted as of each segment's last row."""
    # Scales come from the actions themselves, since the last bits of a bar's `factor` depend on the first row.
    place = 0
    for segment in segments:
        column, start, end = segment[0], segment[1], segment[2]
        scale = 1.0
        for row in range(end - 1, max(start, 0) - 1, -1):
            sequence[place + row - start] = values[row, column - first_column] * scale
            bar = bars[row, column]
            if is_price and row and (bar.split != 1 or bar.dividend != 0):
                mark = bars[row - 1, column].mark
                scale *= (1 - bar.dividend / mark if bar.dividend and mark > 0 else 1.0) / bar.split
        place += end - start


@kernel
def _gather(cells: np.ndarray, places: np.ndarray, out: np.ndarray, first_column: int) -> None:
    for row in range(len(places)):
        into = out[row, first_column:]
        for offset in range(places.shape[1]):
            into[offset] = cells[places[row, offset]]
