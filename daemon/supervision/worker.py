"""One worker process, as its supervisor starts, hears, watches and ends it."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import psutil

from .blame import Death, death_by_fault, explain_death
from .limits import LimitWatcher
from .protocol import Fault, FaultKey, History, PluginCall, SharedState
from .worker_main import DUMP_SIGNAL, Work, run_worker

_LOOK_EVERY = 0.05  # seconds; a leak gains at most a few hundred megabytes in this time
_SECONDS_TO_STOP = 10.0  # for the step under way, after which a kill loses nothing either
_SECONDS_TO_EXIT = 2.0  # for the exit handlers of a worker that has finished
_SECONDS_TO_DUMP = 0.1


class Outcome(NamedTuple):
    """What the work returned or raised. Both are None if it was stopped first."""

    result: Any = None
    error: Exception | None = None


class Worker:
    """Forks a process that does `work`, and handles its messages. `notify` passes one on to systemd."""

    def __init__(self, work: Work, history: History, notify: Callable[[str], None]) -> None:
        self._history, self._notify = history, notify
        self._shared = SharedState.create()
        self._calls: list[PluginCall] = []
        self._messages, sender = Pipe(duplex=False)
        self._dump_fd, dump_writer = os.pipe()
        self._dump = b""
        self._is_ready = False
        self._ending: Outcome | Death | None = None
        self._kill_at = math.inf
        sys.stdout.flush()
        supervisor_pid = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            run_worker(work, self._shared, history, sender, dump_writer, supervisor_pid)
        sender.close()
        os.close(dump_writer)
        os.set_blocking(self._dump_fd, False)
        self._watcher = LimitWatcher(self._pid, self._shared, self._calls)

    def wait(self, stop: threading.Event) -> Outcome | Death:
        """Watch the worker until it has ended, and return how it did. Once `stop` is set, it is asked to stop."""
        while True:
            wait([] if self._messages.closed else [self._messages], _LOOK_EVERY)
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._receive()
            if pid:
                break
            if stop.is_set() and not self._shared.should_stop:
                self._shared.should_stop = True
                self._end_within(_SECONDS_TO_STOP if self._is_ready else 0)
            if self._ending is None and (breach := self._watcher.find_breach()):
                os.kill(self._pid, DUMP_SIGNAL)
                time.sleep(_SECONDS_TO_DUMP)
                self._ending = death_by_fault(*breach, self._read_dump())
                self._end_within(0)
            if time.monotonic() >= self._kill_at:
                self._kill()
        running, dump = self._watcher.running_calls(), self._read_dump()
        self._messages.close()
        os.close(self._dump_fd)
        exit_code = os.waitstatus_to_exitcode(status)
        return self._ending or explain_death(exit_code, running, dump, self._shared.slots[0].bar)

    # The worker's messages name these methods.

    def register_call(self, call: PluginCall) -> None:
        self._calls.append(call)

    def update_fault(self, key: FaultKey, fault: Fault | None) -> None:
        self._history.faults.pop(key, None)
        if fault:
            self._history.faults[key] = fault

    def keep_result(self, name: str, result: Any) -> None:
        self._history.results[name] = result

    def notify_systemd(self, message: str) -> None:
        self._is_ready = True
        self._notify(message)

    def leaked(self, call: PluginCall) -> None:
        cause = f"its memory grew by more than {call.memory_gb:g} GB, which is the account's memory_gb"
        self._ending = Death(f"the agent of {call.name} failed", Fault(call, cause))
        self._end_within(0)

    def finish(self, result: Any, error: Exception | None) -> None:
        self._ending = self._ending or Outcome(result, error)
        self._end_within(_SECONDS_TO_EXIT)

    def _receive(self) -> None:
        self._read_dump()  # a full pipe would block the worker
        while not self._messages.closed and self._messages.poll():
            try:
                handler, *arguments = self._messages.recv()
            except (EOFError, OSError):
                self._messages.close()
                self._end_within(_SECONDS_TO_EXIT)
            else:
                getattr(self, handler)(*arguments)

    def _read_dump(self) -> str:
        with suppress(BlockingIOError):
            while chunk := os.read(self._dump_fd, 65_536):
                self._dump += chunk
        return self._dump.decode(errors="replace")

    def _end_within(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _kill(self) -> None:
        """Kill the worker, and any process that a plugin has started in it."""
        children = []
        with suppress(psutil.Error):
            children = psutil.Process(self._pid).children(recursive=True)
        os.kill(self._pid, signal.SIGKILL)
        for child in children:
            with suppress(psutil.Error):
                child.kill()
