"""The operators that compare the symbols of each bar. They overwrite an array of bars × symbols with their results.

A result depends only on the bar's known values and their order, so symbols without a value never change its bits.
"""

from math import nan

import numpy as np

from ..market.industries import NO_INDUSTRY, Industries
from ..market.panel import Panel
from ..threads import in_threads, shares
from .ranks import percentiles, z_scores
from .simd import CANCELLED, kernel

CROSS_SECTIONS = ("Rank", "Scale", "ZScore", "Demean", "IndNeutralize")


class CrossSections:
    """Applies the cross-sectional operators on the bars of one panel."""

    def __init__(self, panel: Panel) -> None:
        self._industries = Industries(panel)
        self._codes: dict[bytes, np.ndarray] = {}

    def apply(self, name: str, values: np.ndarray, rows: np.ndarray) -> None:
        """Overwrite `values`, which are the panel's `rows` and missing outside the universe, with their results."""
        if name == "Rank":
            percentiles(values)
            return
        own = np.zeros(values.shape[1], np.int32)
        groups = np.broadcast_to(own, values.shape)
        if name == "IndNeutralize":
            own, groups = self._groups(rows)

        def apply_to(share: range) -> None:
            bars = slice(share.start, share.stop)
            if name == "Scale":
                _scale(values[bars])
            elif name == "ZScore":
                z_scores(values[bars], values[bars])
            else:
                _subtract_means(values[bars], own, groups[bars], int(own.max()))

        in_threads(apply_to, shares(len(values)))

    def _groups(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each symbol's own industry, and rows × symbols of industries, own or borrowed."""
        industries, key = self._industries, rows.tobytes()
        if (industries.own != NO_INDUSTRY).all():
            return industries.own, np.broadcast_to(industries.own, (len(rows), len(industries.own)))
        if (codes := self._codes.get(key)) is None:
            codes = np.concatenate(in_threads(industries.on, np.array_split(rows, 16)))
            self._codes = {key: codes}
        return industries.own, codes


@kernel
def _scale(values: np.ndarray) -> None:
    for bar in values:
        total = 0.0
        for value in bar:
            total += abs(value) if value == value else 0.0
        for column in range(len(bar)):
            bar[column] = bar[column] / total if total < np.inf else nan


@kernel
def _subtract_means(values: np.ndarray, own: np.ndarray, groups: np.ndarray, last_group: int) -> None:
    """Subtract from each value the mean of the symbols whose `own` group is its group."""
    size = last_group + 2  # the last is NO_INDUSTRY, whose mean is missing
    for row in range(len(values)):
        # Sums are taken about each group's first value, so that equal values give exactly zero.
        bar, pivots, means, counts = values[row], np.zeros(size), np.zeros(size), np.zeros(size)
        for column in range(len(bar)):
            group = own[column]
            if bar[column] == bar[column] and group != NO_INDUSTRY:
                if not counts[group]:
                    pivots[group] = bar[column]
                means[group] += bar[column] - pivots[group]
                counts[group] += 1
        for group in range(size):
            means[group] = pivots[group] + means[group] / counts[group]
        for column in range(len(bar)):
            centred = bar[column] - means[groups[row, column]]
            bar[column] = 0.0 if abs(centred) < CANCELLED * abs(bar[column]) else centred
