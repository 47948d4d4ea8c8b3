"""Computes formulas over a panel, in float64, on all the cores that the process may use.

A value has the same bits wherever the data begins, and whichever other rows, symbols and formulas are computed with it.

Operators over time run a few symbols at a time, which stay in the CPU cache. A cross-sectional operator needs all the
symbols at once, so it is a *stage*: its values are stored for the bars that are needed, and read like a feature.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from ..market.panel import Panel
from ..threads import in_threads, shares, thread_count
from .cross_sections import CrossSections
from .features import ADJUSTMENTS, Features
from .language import Formula
from .operators import has_cross_section, is_cross_sectional, lowered
from .program import ByRow, Program, Table, needs_of
from .simd_layout import SimdLayout, lay_out
from .sliding import cut_ages

_MAX_BATCH_FORMULAS, _MAX_BATCH_CELLS = 32, 16_000_000
_MIN_BLOCK_CELLS = 64_000  # of one formula; a smaller block would spend its time in Python
_BLOCKS_FOR_EACH_THREAD = 2  # since they take unequal time; each also takes some Python, which holds the GIL
_MAX_STAGED_CELLS = 45_000_000
_MAX_LAYOUTS = 8

_planning = threading.RLock()  # guards what engines keep between calls, and the compiling of kernels

Stages = dict[Formula, Table]
# Takes a part of the formulas, a part of the rows, and their values as formulas × rows × symbols.
UseBlock = Callable[[slice, slice, np.ndarray], None]


class _Pass(NamedTuple):
    """A program, the layout that it runs on, and which of the formulas it computes."""

    program: Program
    layout: SimdLayout
    numbers: list[int]


class Engine:
    """Computes formulas for fixed rows of a panel. Several threads may use it at once."""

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
        self._buffers: list[np.ndarray] = []  # for blocks; those that no thread is using

    def values(self, formulas: Sequence[Formula], lenient: bool = False, out: np.ndarray | None = None) -> np.ndarray:
        """Return the formulas' values as formulas × rows × symbols, with NaN for what is missing or was not wanted.

        A window with a missing value gives a missing result. If `lenient`, it need only be over half full.
        """
        roots = self._lowered(formulas)
        results = np.empty((len(formulas), *self.shape)) if out is None else out[: len(formulas)]
        if results.shape != (len(formulas), *self.shape) or results.dtype != float or results.strides[2] not in (0, 8):
            raise ValueError("`out` must be a float64 array of formulas × rows × symbols, with contiguous rows.")
        for engine, some, rows, stages in self._staged_parts(roots, range(len(roots)), 0, lenient):
            tables = [Table(values[rows], engine._own_slots) for values in results[some]]
            engine._run(roots[some], tables, stages, None, lenient)
        return results

    def stream(self, formulas: Sequence[Formula], use: UseBlock, lenient: bool = False) -> None:
        """Give `use` the `values` a block at a time, from several threads, so that they are never all in memory.

        A block has all the symbols, and lasts only for that call. Its size depends on the number of threads.
        """
        roots = self._lowered(formulas)
        for engine, some, rows, stages in self._staged_parts(roots, range(len(roots)), 0, lenient):
            engine._stream(roots, some, rows.start, stages, use, lenient)

    def release(self) -> None:
        """Free the memory that is kept from one call to the next for speed. A later call takes it again."""
        with _planning:
            for kept in (self._stages, self._layouts, self._buffers):
                kept.clear()
            self._features.release()

    def _lowered(self, formulas: Sequence[Formula]) -> list[Formula]:
        if any(formula.lookback > self._lookback for formula in formulas):
            raise ValueError(f"This engine looks back {self._lookback} bars at most.")
        return [lowered(formula) for formula in formulas]

    def _staged_parts(
        self, roots: Sequence[Formula], some: range, first_row: int, lenient: bool
    ) -> Iterator[tuple["Engine", slice, slice, Stages]]:
        """Halve `some` of the formulas, or else the rows, until their stages fit in memory, and compute those.

        Yield for each part an engine for its rows, its formulas, its rows counted from `first_row`, and its stages.
        """
        needs = needs_of(filter(has_cross_section, roots[some.start : some.stop]), through_cross_sections=True)
        reaches = {node: back for node, back in needs.items() if is_cross_sectional(node)}
        cells = sum(len(self._rows_within(reach)) for reach in reaches.values()) * self.shape[1]
        if cells > self._staged_cells and len(some) > 1:
            for half in _halves(len(some)):
                yield from self._staged_parts(roots, some[half], first_row, lenient)
        elif cells > self._staged_cells and len(self._rows) > max(self._lookback // 4, 1):
            with _planning:
                self._stages.clear()
            for half in _halves(len(self._rows)):
                part = Engine(self._panel, self._rows[half], self._wanted[half], self._lookback, self._staged_cells)
                part._features, part._buffers = self._features, self._buffers
                yield from part._staged_parts(roots, some, first_row + half.start, lenient)
        elif some:
            stages = self._stage(reaches, lenient)
            yield self, slice(some.start, some.stop), slice(first_row, first_row + len(self._rows)), stages
            stages.clear()  # the caller still holds them while the next part's are computed

    def _stage(self, reaches: dict[Formula, int], lenient: bool) -> Stages:
        """Return these stages, each from its reach of bars before the engine's rows. Compute those not kept."""
        stages: Stages = {}
        lacking: Stages = {}
        with _planning:
            for node, reach in reaches.items():
                stage, rows = self._stages.pop((node, lenient), None), self._rows_within(reach)
                if not stage or len(stage.values) < len(rows):
                    stage = lacking[node] = Table(np.empty((len(rows), self.shape[1])), self._slots(rows))
                stages[node] = stage
            self._keep({}, self._staged_cells - sum(table.values.size for table in stages.values()))

        # Inner stages come first. One program computes the operands of those of equal depth and about as many rows.
        depths_and_sizes: dict[Formula, tuple[int, int]] = {}
        for node, table in lacking.items():
            inner = (depths_and_sizes[part][0] for part in needs_of(node.operands) if part in lacking)
            depths_and_sizes[node] = max(inner, default=0) + 1, len(table.values).bit_length()

        def apply(node: Formula) -> None:
            self._cross_sections.apply(str(node.head), stages[node].values, self._rows_within(reaches[node]))

        for _, group in groupby(sorted(lacking, key=depths_and_sizes.__getitem__), depths_and_sizes.__getitem__):
            nodes = list(group)
            operands, reach = [node.operands[0] for node in nodes], max(map(reaches.__getitem__, nodes))
            self._run(operands, [stages[node] for node in nodes], stages, reach, lenient)
            in_threads(apply, nodes)
        self._keep({(node, lenient): table for node, table in stages.items()}, self._staged_cells)
        return stages

    def _keep(self, stages: dict[tuple[Formula, bool], Table], max_cells: int) -> None:
        """Keep these stages for later calls, and drop the least recent ones until all have `max_cells` at most."""
        with _planning:
            self._stages |= stages
            cells = sum(table.values.size for table in self._stages.values())
            while self._stages and cells > max_cells:
                cells -= self._stages.pop(next(iter(self._stages))).values.size

    def _run(
        self, roots: Sequence[Formula], tables: Sequence[Table], stages: Stages, reach: int | None, lenient: bool
    ) -> None:
        """Write each formula into its table: for the universe within `reach` bars, or without one the wanted cells."""
        passes = self._passes(roots, [table.slots for table in tables], stages, reach, lenient)

        def compute(tiles: range) -> None:
            for program, layout, numbers in passes:
                program.run(layout, self._features.actions, tiles, [tables[number].values for number in numbers])

        in_threads(compute, shares(len(passes[0].layout.tiles)))

    def _stream(
        self, roots: Sequence[Formula], some: slice, first_row: int, stages: Stages, use: UseBlock, lenient: bool
    ) -> None:
        """Compute `some` of the formulas for `stream`, whose rows count from `first_row` before this engine's."""
        with _planning:
            blocks = self._layout(None, is_adjusted=True).blocks(_MIN_BLOCK_CELLS)
        count, block_cells = some.stop - some.start, max(rows.stop - rows.start for rows, _ in blocks) * self.shape[1]
        # Formulas that are computed together read their features once.
        size = min(count, _MAX_BATCH_FORMULAS, _MAX_BATCH_CELLS // thread_count() // block_cells)
        if thread_count() > 1:
            size = min(size, -(-count * len(blocks) // (_BLOCKS_FOR_EACH_THREAD * thread_count())))
        size = max(size, 1)

        @cache
        def passes_from(first: int) -> list[_Pass]:
            batch = roots[first : min(first + size, some.stop)]
            return self._passes(batch, [self._own_slots] * len(batch), stages, None, lenient)

        def compute(task: tuple[tuple[slice, range], int]) -> None:
            (rows, tiles), first = task
            with _planning:
                passes, buffer = passes_from(first), self._buffers.pop() if self._buffers else np.empty(0)
            buffer = buffer if len(buffer) >= size * block_cells else np.empty(size * block_cells)
            shape = min(size, some.stop - first), rows.stop - rows.start, self.shape[1]
            values = np.ndarray(shape, float, buffer)
            for program, layout, numbers in passes:
                program.run(layout, self._features.actions, tiles, [values[number] for number in numbers], rows.start)
            use(slice(first, first + len(values)), slice(first_row + rows.start, first_row + rows.stop), values)
            self._buffers.append(buffer)

        in_threads(compute, product(blocks, range(some.start, some.stop, size)))

    def _passes(
        self, roots: Sequence[Formula], slots: Sequence[ByRow], stages: Stages, reach: int | None, lenient: bool
    ) -> list[_Pass]:
        """Return the passes that write each formula into its slots. Their layouts all have the same tiles."""

        def table_of(node: Formula) -> Table:
            if node.operands:
                return stages[node]
            if isinstance(node.head, str):
                return Table(self._features[node.head], self._feature_slots)
            return Table(np.broadcast_to(float(node.head), (1, self.shape[1])), self._constant_slots)

        # Formulas that read no adjusted feature need no second lane after a split or dividend.
        by_adjustment: dict[bool, list[int]] = {}
        for number, root in enumerate(roots):
            by_adjustment.setdefault(_reads_adjusted(root), []).append(number)
        with _planning:
            return [
                _Pass(
                    Program([(roots[number], slots[number]) for number in numbers], table_of, self._cuts_of, lenient),
                    self._layout(reach, is_adjusted),
                    numbers,
                )
                for is_adjusted, numbers in by_adjustment.items()
            ]

    def _layout(self, reach: int | None, is_adjusted: bool) -> SimdLayout:
        """Return the layout of the universe within `reach` bars, or without a reach that of the wanted cells."""
        rows = self._rows if reach is None else self._rows_within(reach)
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
    def _own_slots(self) -> ByRow:
        return self._slots(self._rows)

    @cached_property
    def _feature_slots(self) -> ByRow:
        return self._slots(np.array(self._features.rows))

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


def _reads_adjusted(node: Formula) -> bool:
    """Return whether a formula reads an adjusted feature outside its stages."""
    return not is_cross_sectional(node) and (node.head in ADJUSTMENTS or any(map(_reads_adjusted, node.operands)))


def _halves(count: int) -> tuple[slice, slice]:
    return slice(0, count // 2), slice(count // 2, count)
