"""Builds the kernel (see `simd`) of a rolling operator whose window can be merged from summaries of its parts.

A *summary* is a tuple of Lanes that describes some consecutive rows, beginning with their count of known values.
Each window is cut in two, and its result is read from the merged summaries of its older and its newer part. Windows
that are cut at the same row share that work, so a row costs about four steps, however long the window is. This is
van Herk's method, except that the cuts follow from the bars' times alone (`cut_ages`). So a window's sums are taken in
the same order wherever the data begins, and the daemon gets the same bits as a replay.
"""

from collections.abc import Callable
from inspect import getfile
from math import nan
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from .simd import Call, Kernel, Lanes, Pointer, broadcast, finite, if_less, inlined, kernel, load, store

Summary = tuple[Lanes, ...]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, in 64 bits; its multiples spread out evenly
_with_item: Any = tuple_setitem


class Row(NamedTuple):
    """One row of the operands, as it joins a summary or has its result read."""

    x: Lanes
    y: Lanes
    cut_x: Lanes  # the operands at the cut
    cut_y: Lanes
    place: int  # the number of bars from the cut, which is the first row of the newer part
    is_older: bool  # whether it comes before the rows of the summary, rather than after them
    call: Call


@inlined
def _as_it_is(s: Summary, today: Row) -> Summary:
    return s


class Summariser(NamedTuple):
    """One kind of summary: that of no rows, how a row extends one, and how an older one merges with a newer one."""

    empty: tuple[float, ...]
    extend: Callable[[Summary, Row], Summary]
    merge: Callable[[Summary, Summary], Summary]
    complete: Callable[[Summary, Row], Summary] = _as_it_is  # turns the window's summary into the one that is read


@kernel
def cut_ages(bar_numbers: np.ndarray, window: int) -> np.ndarray:
    """Return how many rows back each row's window is cut: at the bar whose number has the highest hash."""
    ages, cut = np.empty(len(bar_numbers), np.int64), 0
    for row in range(len(ages)):
        first = row
        if row - cut >= window:
            first = cut = row - window + 1
        for other in range(first, row + 1):
            if np.uint64(bar_numbers[other]) * _GOLDEN_RATIO >= np.uint64(bar_numbers[cut]) * _GOLDEN_RATIO:
                cut = other
        ages[row] = row - cut
    return ages


def sliding_kernel(name: str, summariser: Summariser, read: Callable[[Summary, Row], Lanes]) -> Kernel:
    """Return the kernel that stores `read` of each window's summary, or NaN if it has too few known values."""
    empty, extend, merge, complete = summariser

    def slide(call: Call) -> None:
        row = 0
        while row < call.rows:
            cut = row - call.cuts[row]
            at_cut = load(call.x, cut), load(call.y, cut)
            older = newer = broadcast(empty)
            _save(call.scratch, 0, older)
            for length in range(1, cut - row + call.window):
                older = extend(older, _row(call, cut - length, cut, at_cut, True))
                _save(call.scratch, length, older)
            end = cut
            while row < call.rows and row - call.cuts[row] == cut:
                while end <= row:
                    newer = extend(newer, _row(call, end, cut, at_cut, False))
                    end += 1
                today = _row(call, row, cut, at_cut, False)
                whole = complete(merge(_restore(call.scratch, cut - row + call.window - 1, newer), newer), today)
                store(call.out, row, if_less(whole[0], call.min_count, nan, finite(read(whole, today))))
                row += call.stride

    # numba names its cache files after this, and would not notice a change in the file that defines the statistic.
    slide.__qualname__ = f"{name}_{crc32(Path(getfile(read)).read_bytes()):x}"
    return slide


@inlined
def _row(call: Call, row: int, cut: int, at_cut: tuple[Lanes, Lanes], is_older: bool) -> Row:
    cut_x, cut_y = at_cut
    return Row(load(call.x, row), load(call.y, row), cut_x, cut_y, row - cut, is_older, call)


@inlined
def _save(strip: Pointer, place: int, summary: Summary) -> None:
    for item in range(len(summary)):
        store(strip, place * len(summary) + item, summary[item])


@inlined
def _restore(strip: Pointer, place: int, template: Summary) -> Summary:
    """Return the summary that `_save` put at `place`. `template` gives its length."""
    for item in range(len(template)):
        template = _with_item(template, item, load(strip, place * len(template) + item))
    return template


@inlined
def add_sums(a: Summary, b: Summary) -> Summary:
    """Merge two summaries whose items are all plain sums."""
    for item in range(len(a)):
        a = _with_item(a, item, a[item] + b[item])
    return a
