"""Running agents' code so that an error or a hang in it harms nothing else."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from paperdesk.errors import describe_exception

Result = TypeVar("Result")
LOAD_TIMEOUT_SECONDS = 120.0  # imports are slow, so hiring an agent is not held to its account's own timeout
_CHECK_EVERY = 0.1


class AgentFault(Exception):
    """The agent raised an error, which is then the cause, or it did not answer in time."""


class AgentTimeoutGuard:
    """Does work on a thread of its own, and gives that thread up if an agent hangs it.

    Passing each decision to another thread would cost more than the step, so a whole round of accounts
    goes there at once, and `call` only marks the stretches that are an agent's.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def supervise(self, work: Callable[[], Result]) -> Result:
        """If a `call` inside `work` hangs, the rest of `work` is never done, and AgentFault is raised here."""
        self._work.put(work)
        while True:
            try:
                result, error = self._outcomes.get(timeout=_CHECK_EVERY)
            except Empty:
                with self._lock:
                    if time.monotonic() > self._deadline:
                        self._abandon()
                        raise AgentFault(f"it did not answer within {self._timeout:g} s") from None
            else:
                if error:
                    raise error
                return result

    def call(self, agents_code: Callable[[], Result], timeout: float) -> Result:
        me = threading.current_thread()
        if me is not self._thread:
            return self.supervise(lambda: self.call(agents_code, timeout))
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        try:
            return agents_code()
        except BaseException as error:
            raise AgentFault(describe_exception(error)) from error
        finally:
            with self._lock:
                if me is not self._thread:  # it was given up, and must touch nothing more
                    raise SystemExit
                self._deadline = math.inf

    def close(self) -> None:
        self._work.put(None)

    def _start(self) -> None:
        self._work: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._deadline = math.inf
        self._thread = threading.Thread(target=_serve, args=(self._work, self._outcomes), name="desk", daemon=True)
        self._thread.start()

    def _abandon(self) -> None:
        # A busy loop would keep a core and the interpreter's lock for good, so raise an exception in it.
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))
        self.close()
        self._start()


def _serve(works: SimpleQueue[Callable[[], Any] | None], outcomes: SimpleQueue[Any]) -> None:
    while work := works.get():
        try:
            outcomes.put((work(), None))
        except BaseException as error:
            outcomes.put((None, error))
