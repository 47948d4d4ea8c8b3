"""A daemon that is forked, says what it is doing, and has the kernel send it SIGKILL at a chosen instant."""

import ctypes
import multiprocessing
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from paperdesk.daemon.accounts.runner import AccountRunner
from paperdesk.daemon.accounts.training import FirstTraining
from paperdesk.daemon.retraining.scheduler import RetrainingScheduler
from paperdesk.storage import backup
from paperdesk.storage.registry import Registry

from paperdesk.fetching.updater import StoreUpdater

FORK = multiprocessing.get_context("fork")
# Each phase's functions. Of several that are under way, the last in this list counts.
WATCHED: list[tuple[str, Any, str]] = [
    ("step", AccountRunner, "_step"),
    ("training", FirstTraining, "poll"),
    ("training", RetrainingScheduler, "_advance"),
    ("fetch", StoreUpdater, "update"),
    ("promotion", Registry, "add"),
    ("promotion", RetrainingScheduler, "_record_verdict"),
    ("migration", backup, "migrate"),
    ("backup", backup, "back_up"),
]


class Aim(NamedTuple):
    phase: str
    spared: int  # calls of the phase's functions that are let through first
    share: float  # of the time that the function last took


class Lives:
    def __init__(self) -> None:
        self._under_way = FORK.RawArray("i", len(WATCHED))
        self._took = FORK.RawArray("d", [0.02] * len(WATCHED))
        self.kills = Counter[str]()

    def live(self, work: Callable[[], object], aim: Aim | None) -> bool:
        """Returns whether it was killed. It must not fail in any other way."""
        self._under_way[:] = [0] * len(WATCHED)
        process = FORK.Process(target=self._run, args=(work, aim))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL), f"a daemon exited with {process.exitcode}"
        if process.exitcode:
            phases = [phase for (phase, _, _), busy in zip(WATCHED, self._under_way, strict=True) if busy]
            self.kills[phases[-1] if phases else "between"] += 1
        return bool(process.exitcode)

    def _run(self, work: Callable[[], object], aim: Aim | None) -> None:
        calls, daemon, lock = Counter[str](), multiprocessing.current_process(), threading.Lock()

        def watched(number: int, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any) -> Any:
                if multiprocessing.current_process() is not daemon:
                    return function(*arguments)
                with lock:
                    calls[phase] += 1
                    self._under_way[number], began = 1, time.monotonic()
                    if aim and (phase, calls[phase]) == (aim.phase, aim.spared + 1):
                        _kill_me_in(aim.share * self._took[number])
                try:
                    return function(*arguments)
                finally:
                    self._under_way[number], self._took[number] = 0, time.monotonic() - began

            return call

        for number, (phase, owner, name) in enumerate(WATCHED):
            setattr(owner, name, watched(number, phase, getattr(owner, name)))
        work()


def _kill_me_in(seconds: float) -> None:
    """A POSIX timer hits the middle of a millisecond's work, which another process on a busy machine could not."""
    libc, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = (ctypes.c_int * 16)(0, 0, signal.SIGKILL)
    once = (ctypes.c_long * 4)(0, 0, *divmod(int(seconds * 1e9) + 1, 10**9))
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, once, None) == 0
