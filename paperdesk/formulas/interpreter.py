"""Runs a program (see `program`) on each strip of a layout, in compiled code that needs no Python in between."""

from math import nan

import numpy as np

from ..market.bars import Record, Records
from .features import Actions
from .simd import LANES, Call, Pointer, call_kernel, finite, inlined, kernel, load, pointer, prefetch, store
from .simd_layout import SimdLayout

READ, WRITE = 0, 1  # in place of a kernel's address
ROW_BYTES = 8 * LANES

# An instruction applies a kernel to strips, or copies between a strip and an array of rows × symbols.
INSTRUCTION = np.dtype(
    [
        ("kernel", "i8"),
        ("back", "i8"),  # how many bars before the strip's first row the result is needed
        ("out", "i8"),  # the registers of the result and the operands; that of a constant is negative
        ("x", "i8"),
        ("y", "i8"),
        ("z", "i8"),
        ("window", "i8"),
        ("min_count", "i8"),
        ("parameter", "f8"),
        ("by_row", "i8"),  # the address of integers by panel row: a kernel's cuts, or the array's rows (-1 for none)
        ("array", "i8"),  # its address, and its strides
        ("row_bytes", "i8"),
        ("column_bytes", "i8"),
        ("adjustment", "i8"),  # the power of the scale of earlier prices by which what is read is multiplied
    ]
)
_ALL_LANES = 2**LANES - 1
_ROWS_AHEAD = 16  # an array's rows are too far apart for the processor to fetch the next ones by itself


@kernel
def run(
    instructions: Records,
    constants: np.ndarray,
    registers: int,
    depth: int,
    scratch_rows: int,
    layout: SimdLayout,
    actions: Actions,
    first_tile: int,
    end_tile: int,
) -> None:
    """Run the instructions on these tiles. They use this many registers, with `depth` rows of lookback in each."""
    height = depth + layout.height
    memory = np.empty((len(constants) + (registers + 1) * height + scratch_rows + 1) * LANES)
    masks = np.empty(layout.height, np.int64)
    # A row that is aligned to a cache line loads twice as fast. The constants lie before the registers, in reverse.
    base = (np.int64(memory.ctypes.data) + 63) // 64 * 64 + len(constants) * ROW_BYTES
    for number in range(len(constants)):
        store(pointer(base, np.float64), -1 - number, constants[number])
    scales = pointer(base + (registers * height + depth) * ROW_BYTES, np.float64)
    scratch = pointer(base + (registers + 1) * height * ROW_BYTES, np.float64)

    for tile in range(first_tile, end_tile):
        if layout.tiles[tile, 6]:
            _blank(instructions, layout, tile)
        for strip in range(layout.tiles[tile, 4], layout.tiles[tile, 5]):
            first, end, are_adjacent = _find_masks(layout, strip, masks)
            if first == end:
                continue
            top, columns = layout.rows[first], layout.strips[strip, 0]
            rows = layout.rows[end - 1] + 1 - top
            is_adjusted = _find_scales(layout, strip, actions, top, depth, rows, scales)
            for step in instructions:
                start = base + (depth - step.back) * ROW_BYTES
                out, x = _register(step.out, base, start, height), _register(step.x, base, start, height)
                by_row = pointer(step.by_row + 8 * (top - step.back), np.int64)
                stride = 1 if step.back else layout.stride
                if step.kernel == READ:
                    _read(step, by_row, columns, are_adjacent, rows + step.back, stride, out)
                    if is_adjusted and step.adjustment:
                        _adjust(step, scales, rows + step.back, stride, out)
                elif step.kernel == WRITE:
                    _write(step, by_row, columns, are_adjacent, rows, stride, masks, x)
                else:
                    y, z = _register(step.y, base, start, height), _register(step.z, base, start, height)
                    steps = int(step.x >= 0), int(step.y >= 0), int(step.z >= 0)
                    sizes = rows + step.back, stride, step.window, step.min_count
                    call_kernel(step.kernel, Call(out, x, y, z, scratch, by_row, *steps, *sizes, step.parameter))
    memory[0] = 0  # numba would free the memory after its last use by name


@inlined
def _register(number: int, base: int, start: int, height: int) -> Pointer:
    return pointer(base + number * ROW_BYTES if number < 0 else start + number * height * ROW_BYTES, np.float64)


@inlined
def _blank(instructions: Records, layout: SimdLayout, tile: int) -> None:
    """Fill a tile of each result with NaN, since only the wanted cells get written."""
    for step in instructions:
        for index in range(layout.tiles[tile, 0], layout.tiles[tile, 1] if step.kernel == WRITE else 0):
            slot = pointer(step.by_row, np.int64)[layout.rows[index]]
            cells = pointer(step.array + slot * step.row_bytes, np.float64)
            for column in range(layout.tiles[tile, 2], layout.tiles[tile, 3] if slot >= 0 else 0):
                cells[column] = nan


@inlined
def _find_masks(layout: SimdLayout, strip: int, masks: np.ndarray) -> tuple[int, int, bool]:
    """Set a bit in `masks` for each lane to be written, by row from the strip's first.

    Return the range of the layout's rows that have any, and whether the lanes are adjacent columns.
    """
    lanes, first, end, are_adjacent = layout.strips[strip], len(layout.rows), 0, True
    for lane in range(LANES):
        first, end = min(first, lanes[1, lane]), max(end, lanes[2, lane])
        are_adjacent &= lanes[0, lane] == lanes[0, 0] + lane
    first_wanted = end_wanted = first
    for index in range(first, end):
        mask = 0
        for lane in range(LANES):
            is_inside = (lanes[1, lane] <= index) & (index < lanes[2, lane])
            mask |= np.int64(is_inside & layout.wanted[np.uint64(index), np.uint64(lanes[0, lane])]) << lane
        if mask:
            if first_wanted == end_wanted:
                first_wanted = index
                masks[:] = 0
            masks[layout.rows[index] - layout.rows[first_wanted]] = mask
            end_wanted = index + 1
    return first_wanted, end_wanted, are_adjacent


@inlined
def _find_scales(
    layout: SimdLayout, strip: int, actions: Actions, top: int, depth: int, rows: int, scales: Pointer
) -> bool:
    """Fill a strip with the scales of prices as of each lane's own days. Return False instead if all would be 1."""
    is_adjusted = False
    for lane in range(LANES):
        column, today, scale = layout.strips[strip, 0, lane], layout.rows[layout.strips[strip, 1, lane]], 1.0
        oldest = actions.firsts[column]
        for action in range(actions.firsts[column + 1] - 1, oldest - 1, -1):
            if not top - depth < actions.rows[action] <= today:
                continue
            if not is_adjusted:
                is_adjusted = True
                for row in range(-depth, rows):
                    store(scales, row, 1.0)
            scale *= actions.scales[action]
            since = max(actions.rows[action - 1] - top, -depth) if action > oldest else -depth
            for row in range(since, min(actions.rows[action] - top, rows)):
                scales[row * LANES + lane] = scale
    return is_adjusted


@inlined
def _prefetch_lanes(cells: int, columns: np.ndarray, column_bytes: int) -> None:
    for lane in (0, LANES // 2, LANES - 1):
        prefetch(cells + column_bytes * columns[lane])


@inlined
def _read(
    step: Record, slots: Pointer, columns: np.ndarray, are_adjacent: bool, rows: int, stride: int, out: Pointer
) -> None:
    array, row_bytes, column_bytes = step.array, step.row_bytes, step.column_bytes
    for row in range(0, rows, stride):
        cells = array + slots[row] * row_bytes
        _prefetch_lanes(cells + _ROWS_AHEAD * stride * row_bytes, columns, column_bytes)
        if slots[row] < 0:
            store(out, row, nan)
        elif are_adjacent and column_bytes == 8:
            store(out, row, load(pointer(cells + 8 * columns[0], np.float64), 0))
        else:
            for lane in range(LANES):
                out[row * LANES + lane] = pointer(cells + column_bytes * columns[lane], np.float64)[0]
    for row in range(0, rows, stride):
        store(out, row, finite(load(out, row)))


@inlined
def _adjust(step: Record, scales: Pointer, rows: int, stride: int, out: Pointer) -> None:
    for row in range(0, rows, stride):
        value, scale = load(out, row), load(scales, row - step.back)
        store(out, row, finite(value * scale if step.adjustment > 0 else value / scale))


@inlined
def _write(
    step: Record,
    slots: Pointer,
    columns: np.ndarray,
    are_adjacent: bool,
    rows: int,
    stride: int,
    masks: np.ndarray,
    strip: Pointer,
) -> None:
    array, row_bytes = step.array, step.row_bytes
    for row in range(0, rows, stride):
        mask, cells = masks[row] if slots[row] >= 0 else 0, array + slots[row] * row_bytes
        _prefetch_lanes(cells + _ROWS_AHEAD * row_bytes, columns, 8)
        if mask == _ALL_LANES and are_adjacent:
            store(pointer(cells + 8 * columns[0], np.float64), 0, load(strip, row))
        elif mask:
            for lane in range(LANES):
                if mask >> lane & 1:
                    pointer(cells, np.float64)[columns[lane]] = strip[row * LANES + lane]
