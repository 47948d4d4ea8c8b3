"""Running an agent's code so that an error or a hang in it harms nothing else."""

import ctypes
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from paperdesk.errors import blame

Result = TypeVar("Result")
HIRING_SECONDS = 120.0  # imports are slow, so hiring an agent is not held to its account's own timeout


class AgentFault(Exception):
    """The agent raised an error, which is then the cause, or it did not answer in time."""


class Guard:
    """Calls functions on a thread of its own, and gives that thread up if one of them hangs."""

    def __init__(self) -> None:
        self._start()

    def call(self, function: Callable[[], Result], timeout: float) -> Result:
        self._calls.put(function)
        try:
            result, error = self._answers.get(timeout=timeout)
        except Empty:
            self._abandon()
            raise AgentFault(f"it did not answer within {timeout:g} s") from None
        if error:
            raise AgentFault(blame(error)) from error
        return result

    def close(self) -> None:
        self._calls.put(None)

    def _start(self) -> None:
        self._calls: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=(self._calls, self._answers), name="agent", daemon=True)
        self._thread.start()

    def _abandon(self) -> None:
        # A busy loop would keep a core and the interpreter's lock for good, so raise an exception in it.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
        )
        self.close()
        self._start()


def _serve(calls: SimpleQueue[Callable[[], Any] | None], answers: SimpleQueue[Any]) -> None:
    for function in iter(calls.get, None):
        try:
            answers.put((function and function(), None))
        except BaseException as error:
            answers.put((None, error))
