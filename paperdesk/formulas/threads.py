"""Runs compiled work, which releases the GIL, on as many threads as `NUMBA_NUM_THREADS` allows."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from numba import config

Item = TypeVar("Item")
Result = TypeVar("Result")

_numba_config: Any = config
THREADS: int = _numba_config.NUMBA_NUM_THREADS


@cache
def _workers(_pid: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked process needs its own, since it has none of its parent's threads."""
    return ThreadPoolExecutor(THREADS, "formulas")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item, in parallel. `work` must not call this function, which could deadlock."""
    return list(_workers(os.getpid()).map(work, items) if THREADS > 1 else map(work, items))


def shares(count: int) -> list[range]:
    """Return `range(count)` in parts for `in_threads`: a few for each thread, since they may take unequal time."""
    size = max(-(-count // (4 * THREADS)) if THREADS > 1 else count, 1)
    return [range(first, min(first + size, count)) for first in range(0, count, size)]
