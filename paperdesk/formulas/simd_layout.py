"""Laying some stocks' bars out in a strip, so that a formula sees each day's past as it was known on that day.

Prices are adjusted as of the day that is being computed: that day's are the traded ones, and earlier ones are scaled
by the splits and dividends since. So a level such as `close - 5` depends neither on where the data begins nor on any
later action. To that end a stock's days are cut into runs at each of its actions, and each run has its own copy of
the bars before it. The runs lie end to end on a tape, which is folded into the lanes with an overlap.
"""

from collections.abc import Mapping
from math import nan

import numpy as np

from .language import FEATURES, PRICE_FEATURES
from .simd import LANES, kernel, new_strip

_UNWANTED = 0  # the place in a strip from which cells that nobody asked for are read


class SimdLayout:
    def __init__(self, bars: np.ndarray, rows: np.ndarray, wanted: np.ndarray, columns: slice, reach: int) -> None:
        """`wanted` has a flag for each of the `rows` and each of the bars' symbols."""
        self.columns, self._bars, self._reach = columns, bars, reach
        self._runs, places = _cut(bars, rows, np.ascontiguousarray(wanted[:, columns]), columns.start, reach)
        self._length = -(-int((self._runs[:, 2] - self._runs[:, 1]).sum()) // LANES) or 1
        lanes, heights = np.divmod(places, self._length)
        self._places = np.where(places < 0, _UNWANTED, (heights + reach + 1) * LANES + lanes).astype(np.uint32)
        self.height = self._length + reach + 1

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
        tape = np.full(self._reach + 1 + self._length * LANES, nan)
        _write(self._bars, values, self.columns.start, self._runs, name in PRICE_FEATURES, tape[self._reach + 1 :])
        strip = new_strip(self.height)
        strip[:] = np.lib.stride_tricks.sliding_window_view(tape, self.height)[:: self._length].T
        return strip

    def read(self, strip: np.ndarray, out: np.ndarray) -> None:
        """Into its own columns of `out`, which has the shape of `wanted`."""
        strip.flat[_UNWANTED] = nan
        _gather(strip.reshape(-1), self._places, out, self.columns.start)


@kernel
def _cut(
    bars: np.ndarray, rows: np.ndarray, wanted: np.ndarray, first_column: int, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's column, first row and end, and each wanted cell's place on the tape."""
    runs, places = np.empty((wanted.size, 3), np.int64), np.full(wanted.shape, -1, np.int32)
    count = length = 0
    for own in range(wanted.shape[1]):
        column, end = first_column + own, -reach - 1
        for index, row in enumerate(rows):
            if not wanted[index, own]:
                continue
            goes_on = row - end <= reach
            for between in range(end, row + 1 if goes_on else end):
                goes_on &= bars[between, column].split == 1 and bars[between, column].dividend == 0
            if not goes_on:
                end = runs[count, 1] = row - reach
                runs[count, 0] = column
                count += 1
            length += row + 1 - end
            end = runs[count - 1, 2] = row + 1
            places[index, own] = length - 1
    return runs[:count].copy(), places


@kernel
def _write(
    bars: np.ndarray, values: np.ndarray, first_column: int, runs: np.ndarray, is_price: bool, tape: np.ndarray
) -> None:
    """Scales come from the actions themselves, since the last bits of a bar's `factor` depend on the first row."""
    place = 0
    for run in runs:
        column, start, end, scale = run[0], run[1], run[2], 1.0
        for row in range(end - 1, max(start, 0) - 1, -1):
            tape[place + row - start] = values[row, column - first_column] * scale
            bar = bars[row, column]
            if is_price and row and (bar.split != 1 or bar.dividend != 0):
                mark = bars[row - 1, column].mark
                scale *= (1 - bar.dividend / mark if bar.dividend and mark > 0 else 1.0) / bar.split
        place += end - start


@kernel
def _gather(cells: np.ndarray, places: np.ndarray, out: np.ndarray, first_column: int) -> None:
    for row in range(len(places)):
        into = out[row, first_column:]
        for own in range(places.shape[1]):
            into[own] = cells[places[row, own]]
