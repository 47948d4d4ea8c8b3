"""Starting one worker after another until the work is done, each with the faults that ended those before it."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from paperdesk.errors import InputError

from ..runtime.guard import PluginGuard
from .blame import Death
from .protocol import Fault, FaultKey, History
from .worker import Outcome, Worker

Result = TypeVar("Result")
_CRASHES_TO_BLAME = 2  # in a row and in the same call, if the crashed thread is unknown
_KILLS_TO_HOLD = 5  # in a row and in the same call
_DEATHS_TO_GIVE_UP = 10  # unexplained, in a row and without a new step
_HEALTHY_SECONDS = 600  # a worker that lived so long was in no loop
_STILL_ALIVE = "WATCHDOG=1\nEXTEND_TIMEOUT_USEC=600000000"


def supervise(
    work: Callable[[PluginGuard], Result], stop: threading.Event, notify: Callable[[str], None] = lambda message: None
) -> Result | None:
    """Return the result of `work`, which runs in a worker process, or None if `stop` was set and it had to be killed.

    Call this before the heavy imports and before any thread starts. `notify` sends a message to systemd.
    """
    history, judge = History(), _Judge()
    while not stop.is_set():
        started = time.monotonic()
        ending = Worker(work, history, notify).wait(stop)
        if isinstance(ending, Outcome):
            if ending.error:
                raise ending.error
            return ending.result
        if not stop.is_set():
            history.last_death = ending.description
            if fault := judge.fault_behind(ending, time.monotonic() - started):
                history.faults[fault.call.key] = fault
            notify(_STILL_ALIVE)
    return None


class _Judge:
    """Decides what follows from each death of a worker, so that no restart repeats for ever."""

    def __init__(self) -> None:
        self._faults: Counter[FaultKey] = Counter()
        self._unexplained: list[Death] = []  # since the last new step

    def fault_behind(self, death: Death, lifetime: float) -> Fault | None:
        """Return the fault for the next worker to act on, if there is one. Raise InputError if restarts do not help."""
        fault = death.fault or self._fault_by_recurrence(death, lifetime)
        if fault is None:
            return None
        self._unexplained.clear()
        self._faults[fault.call.key] += 1
        return fault._replace(at=time.monotonic(), times=self._faults[fault.call.key])

    def _fault_by_recurrence(self, death: Death, lifetime: float) -> Fault | None:
        if lifetime > _HEALTHY_SECONDS or any(earlier.bar != death.bar for earlier in self._unexplained):
            self._unexplained.clear()
        self._unexplained.append(death)
        times = self._unexplained.count(death)
        if death.suspect and times >= (_KILLS_TO_HOLD if death.is_from_outside else _CRASHES_TO_BLAME):
            cause = f"{death.description} {times} times in a row during its work"
            return Fault(death.suspect, cause, is_blamed=not death.is_from_outside)
        if len(self._unexplained) >= _DEATHS_TO_GIVE_UP:
            raise InputError(
                f"Giving up, as {death.description} {_DEATHS_TO_GIVE_UP} times in a row, and no plugin is known to "
                "be the cause. Check the machine's memory, and the limit on it."
            )
        return None


@contextmanager
def stopped_by_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM or Ctrl-C sets, and restore the previous signal handlers afterwards."""
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def supervise_check(work: Callable[[PluginGuard], Result]) -> Result:
    """Return the result of `work` from a worker process. Raise KeyboardInterrupt on SIGTERM or Ctrl-C."""
    with stopped_by_signals() as stop:
        result = supervise(work, stop)
    if result is None:
        raise KeyboardInterrupt
    return result
