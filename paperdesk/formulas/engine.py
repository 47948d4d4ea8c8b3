"""Computes formulas over a panel, in float64, on all the cores that the process may use.

A value has the same bits wherever the data begins, and whichever other rows, symbols and formulas are computed with it.

Operators over time run a few symbols at a time, which stay in the CPU cache. A cross-sectional operator needs all the
symbols at once, so it is a *stage*: its values are stored for the bars that are needed, and read like a feature.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from ..market.panel import Panel
from .cross_sections import CrossSections
from .features import ADJUSTMENTS, Features
from .language import Formula
from .operators import is_cross_sectional, lowered
from .program import ByRow, Program, Table, needs_of
from .simd_layout import SimdLayout, lay_out
from .sliding import cut_ages

_MAX_BATCH_FORMULAS, _MAX_BATCH_CELLS = 32, 16_000_000
_MAX_STAGED_CELLS = 45_000_000
_MAX_LAYOUTS = 8


class Engine:
    """Computes formulas for fixed rows of a panel."""

    def __init__(
        self, panel: Panel, rows: Sequence[int] | np.ndarray, wanted: np.ndarray, lookback: int, staged_cells: int = 0
    ) -> None:
        """Prepare to compute, on these rising `rows` of the panel, formulas that look back `lookback` bars at most.

        `wanted` is a mask of those rows × all symbols, which is True for each cell to compute.
        `staged_cells` replaces the usual limit on the values of stages that are in memory at once.
        """
        self._staged_cells = staged_cells or _MAX_STAGED_CELLS
        self._panel, self._rows, self._wanted = panel, np.array(rows, np.int64), np.array(wanted, bool, order="C")
        self.shape, self._lookback = self._wanted.shape, lookback
        if self.shape != (len(self._rows), len(panel.symbols)):
            raise ValueError(f"`wanted` has the shape {self.shape}, which is not that of rows × symbols.")
        if not len(self._rows) or (np.diff(self._rows, prepend=-1, append=len(panel)) <= 0).any():
            raise ValueError(f"`rows` must rise, and lie within the panel's {len(panel)} rows.")
        first, end = int(self._rows[0]), int(self._rows[-1]) + 1
        # Stages that share a program all run as far back as any of them reaches, each with its own lookback.
        self._span = range(first - 2 * lookback, end)  # may begin before the panel
        self._features = Features(panel, range(max(first - lookback, 0), end))
        self._cross_sections = CrossSections(panel)
        self._stages: dict[tuple[Formula, bool], Table] = {}  # by formula and leniency, the least recent first
        self._layouts: dict[tuple[int | None, bool], SimdLayout] = {}
        self._cuts: dict[int, ByRow] = {}
        self._batch = np.empty((np.clip(_MAX_BATCH_CELLS // self._wanted.size, 1, _MAX_BATCH_FORMULAS), *self.shape))

    def values(self, formulas: Sequence[Formula], lenient: bool = False, out: np.ndarray | None = None) -> np.ndarray:
        """Return the formulas' values as formulas × rows × symbols, with NaN for what is missing or was not wanted.

        A window with a missing value gives a missing result. If `lenient`, it need only be over half full.
        """
        if any(formula.lookback > self._lookback for formula in formulas):
            raise ValueError(f"This engine looks back {self._lookback} bars at most.")
        results = np.empty((len(formulas), *self.shape)) if out is None else out[: len(formulas)]
        if results.shape != (len(formulas), *self.shape) or results.dtype != float or results.strides[2] not in (0, 8):
            raise ValueError("`out` must be a float64 array of formulas × rows × symbols, with contiguous rows.")
        if formulas:
            self._fill([lowered(formula) for formula in formulas], lenient, results)
        return results

    def batches(self, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """Yield the formulas' values a few formulas at a time, to bound memory. Each batch overwrites the last."""
        for first in range(0, len(formulas), len(self._batch)):
            yield self.values(formulas[first : first + len(self._batch)], lenient, self._batch)

    def release(self) -> None:
        """Free the memory that is kept from one call to the next for speed. A later call takes it again."""
        self._features.release()
        self._stages.clear()
        self._layouts.clear()
        self._batch = np.empty(self._batch.shape)  # a new array takes no memory until it is written to

    def _fill(self, roots: Sequence[Formula], lenient: bool, out: np.ndarray) -> None:
        """Write lowered formulas into `out`, halving the formulas or else the rows until their stages fit in memory."""
        needs = needs_of(roots, through_cross_sections=True)
        reaches = {node: back for node, back in needs.items() if is_cross_sectional(node)}
        cells = sum(len(self._rows_within(reach)) for reach in reaches.values()) * self.shape[1]
        if cells > self._staged_cells and len(roots) > 1:
            for half in _halves(len(roots)):
                self._fill(roots[half], lenient, out[half])
        elif cells > self._staged_cells and len(self._rows) > max(self._lookback // 4, 1):
            self._stages.clear()
            for half in _halves(len(self._rows)):
                part = Engine(self._panel, self._rows[half], self._wanted[half], self._lookback, self._staged_cells)
                part._features = self._features
                part._fill(roots, lenient, out[:, half])
        else:
            self._stage(reaches, lenient)
            slots = self._slots(self._rows)
            self._run([(root, Table(values, slots)) for root, values in zip(roots, out, strict=True)], None, lenient)

    def _stage(self, reaches: dict[Formula, int], lenient: bool) -> None:
        """Compute those of these stages that are not stored, each from its reach of bars before the engine's rows."""
        lacking: dict[Formula, Table] = {}
        kept = {}
        for node, reach in reaches.items():
            stage = self._stages.pop((node, lenient), None)
            if stage and len(stage.values) >= len(self._rows_within(reach)):
                kept[node, lenient] = stage
            else:
                rows = self._rows_within(reach)
                lacking[node] = Table(np.empty((len(rows), self.shape[1])), self._slots(rows))
        cells = sum(table.values.size for tables in (self._stages, kept, lacking) for table in tables.values())
        while self._stages and cells > self._staged_cells:
            cells -= self._stages.pop(next(iter(self._stages))).values.size
        self._stages |= kept

        # Inner stages come first. One program computes the operands of those of equal depth and about as many rows.
        depths_and_sizes: dict[Formula, tuple[int, int]] = {}
        for node, table in lacking.items():
            inner = (depths_and_sizes[part][0] for part in needs_of(node.operands) if part in lacking)
            depths_and_sizes[node] = max(inner, default=0) + 1, len(table.values).bit_length()
        for _, group in groupby(sorted(lacking, key=depths_and_sizes.__getitem__), depths_and_sizes.__getitem__):
            nodes = list(group)
            self._run(
                [(node.operands[0], lacking[node]) for node in nodes], max(map(reaches.__getitem__, nodes)), lenient
            )
            for node in nodes:
                self._cross_sections.apply(str(node.head), lacking[node].values, self._rows_within(reaches[node]))
                self._stages[node, lenient] = lacking[node]

    def _run(self, results: Iterable[tuple[Formula, Table]], reach: int | None, lenient: bool) -> None:
        """Write each formula into its table: for the universe within `reach` bars, or without one the wanted cells."""

        def table_of(node: Formula) -> Table:
            if node.operands:
                return self._stages[node, lenient]
            if isinstance(node.head, str):
                return Table(self._features[node.head], self._slots(np.array(self._features.rows)))
            return Table(np.broadcast_to(float(node.head), (1, self.shape[1])), self._constant_slots)

        # Formulas that read no adjusted feature need no second lane after a split or dividend.
        by_adjustment = defaultdict(list)
        for formula, table in results:
            by_adjustment[any(part.head in ADJUSTMENTS for part in needs_of([formula]))].append((formula, table))
        for is_adjusted, some in by_adjustment.items():
            program = Program(some, table_of, self._cuts_of, lenient)
            program.run(self._layout(reach, is_adjusted), self._features.actions)

    def _layout(self, reach: int | None, is_adjusted: bool) -> SimdLayout:
        """Return the layout of the universe within `reach` bars, or without a reach that of the wanted cells."""
        rows = self._rows_within(reach or 0)
        key = None if reach is None else len(rows), is_adjusted
        if key not in self._layouts:
            if len(self._layouts) >= _MAX_LAYOUTS:
                del self._layouts[next(iter(self._layouts))]
            wanted = self._wanted if reach is None else self._universe[rows - self._features.rows.start]
            self._layouts[key] = lay_out(rows, wanted, self._lookback, self._features.actions if is_adjusted else None)
        return self._layouts[key]

    @cached_property
    def _universe(self) -> np.ndarray:
        bars = self._panel.bars[self._features.rows.start : self._features.rows.stop]
        return (bars["close"] > 0) & bars["member"]

    def _rows_within(self, reach: int) -> np.ndarray:
        """Return the panel's rows that lie at most `reach` bars before one of the engine's."""
        rows = np.arange(max(self._rows[0] - reach, 0), self._span.stop)
        return rows[self._rows[self._rows.searchsorted(rows)] - rows <= reach]

    def _slots(self, rows: np.ndarray) -> ByRow:
        """Return each panel row's place among `rows`, or -1 if it is not among them."""
        slots, inside = np.full(len(self._span), -1), (rows >= self._span.start) & (rows < self._span.stop)
        slots[rows[inside] - self._span.start] = np.flatnonzero(inside)
        return ByRow(slots, self._span.start)

    @cached_property
    def _constant_slots(self) -> ByRow:
        """The slots of a constant's table, whose one row stands for every bar."""
        return ByRow(np.zeros(len(self._span), np.int64), self._span.start)

    def _cuts_of(self, window: int) -> ByRow:
        if window not in self._cuts:
            # Rows before the panel's first count back from it. All their values are missing.
            rows = np.array(self._span)
            numbers = self._panel.clock["time"][rows.clip(min=0)] // self._panel.interval + rows.clip(max=0)
            self._cuts[window] = ByRow(cut_ages(numbers, window), self._span.start)
        return self._cuts[window]


def _halves(count: int) -> tuple[slice, slice]:
    return slice(count // 2), slice(count // 2, None)
