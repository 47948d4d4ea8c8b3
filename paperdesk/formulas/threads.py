"""A thread pool for compiled work that releases the GIL. `NUMBA_NUM_THREADS` sets its size."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from numba import config

Item = TypeVar("Item")
Result = TypeVar("Result")

_settings: Any = config
THREADS: int = _settings.NUMBA_NUM_THREADS
_workers = ThreadPoolExecutor(THREADS, "formulas")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item, in parallel. `work` must not call this function, which could deadlock."""
    return list(_workers.map(work, items) if THREADS > 1 else map(work, items))
