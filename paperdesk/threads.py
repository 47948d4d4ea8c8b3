"""Shares work that releases the GIL, such as numba's, numpy's and Arrow's, among the cores that the process may use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_NAME = "paperdesk-pool"
_LIMIT_VARIABLES = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"
_MAX_POOL_THREADS = 1_024  # only a few more than there are cores ever start


@cache
def thread_count() -> int:
    """Return the least of `OMP_NUM_THREADS`, `NUMBA_NUM_THREADS`, the process's CPU affinity and its cgroup's quota."""
    texts = (os.environ.get(name, "").partition(",")[0].strip() for name in _LIMIT_VARIABLES)
    limits = [int(text) for text in texts if text.isdecimal() and int(text)]
    if 1 in limits:
        return 1
    from loky import cpu_count

    return min([cpu_count(), *limits])


class _Cores:
    """The pool's threads, and the count of cores that no call of `in_threads` is using."""

    def __init__(self, count: int) -> None:
        self.pool = ThreadPoolExecutor(_MAX_POOL_THREADS, THREAD_NAME)
        self._spare, self._lock = count - 1, threading.Lock()

    def take_spare(self) -> bool:
        with self._lock:
            has_spare = self._spare > 0
            self._spare -= has_spare
        return has_spare

    def add_spare(self, count: int) -> None:
        with self._lock:
            self._spare += count


@cache
def _cores(count: int, _pid: int) -> _Cores:
    """Return this process's pool. A forked process needs its own, since it has none of its parent's threads."""
    return _Cores(count)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item in order, computed on this thread and on any cores that are spare.

    `work` may call this function too. Once an item fails no other begins, and when those under way have ended, the
    earliest item's error is raised.
    """
    left = deque(enumerate(items))
    if len(left) < 2 or thread_count() == 1:
        return [work(item) for _, item in left]
    cores, helpers = _cores(thread_count(), os.getpid()), list[Future[None]]()
    results: list[Any] = [None] * len(left)
    errors: dict[int, BaseException] = {}

    def work_on_next() -> None:
        try:
            index, item = left.popleft()
        except IndexError:  # another thread took the last
            return
        try:
            results[index] = work(item)
        except BaseException as error:
            left.clear()
            errors[index] = error

    def help_until_done() -> None:
        while left:
            work_on_next()
        cores.add_spare(1)

    try:
        while left:
            while len(helpers) < len(left) - 1 and cores.take_spare():
                helpers.append(cores.pool.submit(copy_context().run, help_until_done))  # with numpy's `errstate`
            work_on_next()
    finally:
        left.clear()
        cores.add_spare(1)  # while this thread only waits, the helpers' own calls may use its core
        try:
            wait(helpers)
        finally:
            cores.add_spare(-1)
    if errors:
        raise errors[min(errors)]
    return results


def shares(count: int) -> list[range]:
    """Return `range(count)` in parts for `in_threads`: a few for each thread, since they may take unequal time.

    The parts depend on the number of threads, so a result must not depend on where they are cut.
    """
    size = max(-(-count // (4 * thread_count())) if thread_count() > 1 else count, 1)
    return [range(first, min(first + size, count)) for first in range(0, count, size)]
