"""Running an agent's code under a time limit, so that an error or a hang in it harms no other account."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from paperdesk.errors import describe_exception

Result = TypeVar("Result")
LOAD_TIMEOUT_SECONDS = 120.0  # imports are slow, so loading an agent is not held to its account's timeout
_CHECK_EVERY = 0.1


class AgentFault(Exception):
    """Raised when an agent's code times out or raises an error, which is then this exception's `__cause__`."""


class AgentTimeoutGuard:
    """Runs the daemon's work on a worker thread, and abandons that thread for a new one if an agent hangs it.

    Passing each decision to another thread would cost more than the step, so a whole round of accounts
    goes there at once, and `call` only sets a deadline around each part that is an agent's code.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def supervise(self, work: Callable[[], Result]) -> Result:
        """Return the result of `work`, run on the worker thread. Raise AgentFault if a `call` in it times out."""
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

    def call(self, agent_code: Callable[[], Result], timeout: float) -> Result:
        """Return the result of an agent's code. Raise AgentFault if it fails or takes more than `timeout` seconds."""
        thread = threading.current_thread()
        if thread is not self._thread:
            return self.supervise(lambda: self.call(agent_code, timeout))
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        try:
            return agent_code()
        except BaseException as error:
            raise AgentFault(describe_exception(error)) from error
        finally:
            with self._lock:
                if thread is not self._thread:  # this thread was abandoned, and must touch nothing more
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
        # Python cannot kill a thread, and one left in a busy loop would take a core and compete for the GIL for good.
        # This documented C function is the only way to raise an exception in another thread. It takes effect at the
        # next bytecode, so a thread that is stuck in C code lives on until that returns, and `call` then ends it.
        # A process could be killed, but every step would have to copy the bars and the agent's state to and from it.
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))
        self.close()
        self._start()


def _serve(queue: SimpleQueue[Callable[[], Any] | None], outcomes: SimpleQueue[Any]) -> None:
    while work := queue.get():
        try:
            outcomes.put((work(), None))
        except BaseException as error:
            outcomes.put((None, error))
