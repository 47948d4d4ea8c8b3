"""One way to slide a window, for any statistic whose summaries can be merged.

Nothing is ever taken out of a summary, so unlike a running sum it keeps no trace of a huge value that has left.
"""

from collections.abc import Callable
from math import nan
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from .simd import Lanes, finite, if_less, inlined, kernel, load, new_strip, store

Summary = tuple[Lanes, ...]  # the count of values comes first
Rolling = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]  # x, y, the window, the fewest values in it

_with_item: Any = tuple_setitem


def sliding(
    name: str,
    summarise: Callable[[Lanes, Lanes, int], Summary],
    merge: Callable[[Summary, Summary], Summary],
    read: Callable[[Summary], Lanes],
) -> Rolling:
    """From the summary of one row, the merger of an older summary with a newer one, and the statistic of a summary.

    Van Herk's method cuts the rows into stretches as long as the window. Each window is then the tail of one
    stretch and the head of the next, so a row costs three merges, however long the window is.
    """

    def slide(x: np.ndarray, y: np.ndarray, window: int, least: int) -> np.ndarray:
        out = new_strip(len(x))
        out[: window - 1] = nan
        tails = new_strip(window * len(summarise(load(x, 0), load(y, 0), window)))
        for start in range(window - 1, len(x), window):
            head = tail = summarise(load(x, start), load(y, start), window)
            for length in range(1, window):
                _save(tails, length, tail)
                tail = merge(summarise(load(x, start - length), load(y, start - length), window), tail)
            store(out, start, if_less(tail[0], least, nan, finite(read(tail))))
            for row in range(start + 1, min(start + window, len(x))):
                newest = summarise(load(x, row), load(y, row), window)
                head = merge(head, newest) if row > start + 1 else newest
                whole = merge(_recall(tails, start + window - row, head), head)
                store(out, row, if_less(whole[0], least, nan, finite(read(whole))))
        return out

    slide.__qualname__ = name  # numba names its cache files after this
    return kernel(slide)


@inlined
def _save(strip: np.ndarray, place: int, summary: Summary) -> None:
    for item in range(len(summary)):
        store(strip, place * len(summary) + item, summary[item])


@inlined
def _recall(strip: np.ndarray, place: int, like: Summary) -> Summary:
    for item in range(len(like)):
        like = _with_item(like, item, load(strip, place * len(like) + item))
    return like
