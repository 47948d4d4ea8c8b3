"""Turns lowered formulas (see `operators`) into instructions for the `interpreter`, with shared parts computed once."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from . import interpreter
from .features import ADJUSTMENTS, Actions
from .interpreter import INSTRUCTION, READ, WRITE
from .language import Formula
from .operators import KERNELS, STRICT_KERNELS, bars_back, is_cross_sectional
from .rolling_statistics import MERGEABLE
from .simd import SCRATCH_ROWS, address_of
from .simd_layout import SimdLayout


class ByRow(NamedTuple):
    """An integer for each of some consecutive rows of a panel. They may begin before the panel does."""

    integers: np.ndarray
    first_row: int

    @property
    def address(self) -> int:
        """The address at which the integer of the panel's row 0 lies, or would lie."""
        return self.integers.ctypes.data - 8 * self.first_row


class Table(NamedTuple):
    """Values that a program reads or writes."""

    values: np.ndarray  # float64, rows × symbols
    slots: ByRow  # which of those rows each row of the panel is, or -1


def needs_of(roots: Iterable[Formula], through_cross_sections: bool = False) -> dict[Formula, int]:
    """Return each distinct part of these lowered formulas, operands first, with how many bars back it is read."""
    needs: dict[Formula, int] = {}
    inputs: list[Sequence[Formula]] = []

    def visit(node: Formula) -> None:
        if node not in needs:
            operands = node.operands if through_cross_sections or not is_cross_sectional(node) else ()
            for operand in operands:
                visit(operand)
            needs[node] = 0
            inputs.append(operands)

    for root in roots:
        visit(root)
    for node, operands in zip(reversed(list(needs)), reversed(inputs), strict=True):
        for number, operand in enumerate(operands):
            needs[operand] = max(needs[operand], needs[node] + bars_back(node, number))
    return needs


class Program:
    """The instructions that compute some formulas from the tables of their leaves and cross-sectional parts."""

    def __init__(
        self,
        results: Sequence[tuple[Formula, ByRow]],
        table_of: Callable[[Formula], Table],
        cuts_of: Callable[[int], ByRow],
        lenient: bool,
    ) -> None:
        """Plan to write each formula into these slots of an array. `cuts_of(window)` gives `sliding.cut_ages`."""
        needs = needs_of(formula for formula, _ in results)
        destinations: dict[Formula, list[int]] = {}
        for number, (formula, _) in enumerate(results):
            destinations.setdefault(formula, []).append(number)
        computed = [node for node in needs if node.operands and not is_cross_sectional(node)]
        last_readers = {operand: node for node in computed for operand in node.operands}
        # A constant needs a whole strip only where it is read over a window, or is itself a result.
        in_strips = {*destinations, *(operand for node in computed if node.window for operand in node.operands)}

        self._arrays: list[object] = [results]  # whose addresses the instructions hold
        self._steps: list[tuple] = []
        self._writes = np.empty(len(results), np.int64)  # the step that writes each result
        constants: list[float] = []
        self._registers, self._depth = 0, max(needs.values())
        self._scratch_rows = SCRATCH_ROWS * (max(node.window for node in needs) + 1)
        held: dict[Formula, int] = {}
        free: list[int] = []
        for node, back in needs.items():
            if not isinstance(node.head, str) and node not in in_strips:
                constants.append(node.head)
                held[node] = -len(constants)
                continue
            out = held[node] = free.pop() if free else self._registers
            self._registers = max(self._registers, out + 1)
            finished = [] if node in last_readers else [node]
            if node.operands and not is_cross_sectional(node):
                self._add_kernel(node, back, out, [held[operand] for operand in node.operands], cuts_of, lenient)
                finished += [operand for operand in dict.fromkeys(node.operands) if last_readers[operand] is node]
            else:
                self._add_read(back, out, table_of(node), ADJUSTMENTS.get(str(node.head), 0))
            for number in destinations.get(node, ()):
                self._writes[number] = len(self._steps)
                self._steps.append((WRITE, 0, *[out] * 4, 0, 0, 0.0, results[number][1].address, 0, 0, 8, 0))
            free += [held[part] for part in finished if held[part] >= 0]
        self._instructions, self._constants = np.array(self._steps, INSTRUCTION), np.array(constants, float)

    def _add_kernel(
        self, node: Formula, back: int, out: int, operands: list[int], cuts_of: Callable[[int], ByRow], lenient: bool
    ) -> None:
        x, y, z = (operands * 3)[:3]
        min_count = 1 if node.head == "SMA" else node.window // 2 + 1 if lenient else node.window
        cuts = cuts_of(node.window) if node.head in MERGEABLE else None
        self._arrays.append(cuts)
        arguments = node.window, min_count, node.parameter, cuts.address if cuts else 0
        kernel = (KERNELS if lenient else STRICT_KERNELS)[str(node.head)]
        self._steps.append((address_of(kernel), back, out, x, y, z, *arguments, 0, 0, 0, 0))

    def _add_read(self, back: int, register: int, table: Table, adjustment: int) -> None:
        self._arrays.append(table)
        array = table.slots.address, table.values.ctypes.data, *table.values.strides
        self._steps.append((READ, back, *[register] * 4, 0, 0, 0.0, *array, adjustment))

    def run(
        self, layout: SimdLayout, actions: Actions, tiles: range, outs: Sequence[np.ndarray], first_slot: int = 0
    ) -> None:
        """Compute these tiles of each result into its array of rows × symbols, whose row 0 is the `first_slot`."""
        instructions = self._instructions.copy()
        instructions["array"][self._writes] = [out.ctypes.data - first_slot * out.strides[0] for out in outs]
        instructions["row_bytes"][self._writes] = [out.strides[0] for out in outs]
        sizes = self._registers, self._depth, self._scratch_rows
        interpreter.run(instructions, self._constants, *sizes, layout, actions, tiles.start, tiles.stop)
