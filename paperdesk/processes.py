"""Work in other processes: workers for evaluation, single calls, and the daemon's background training."""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil

from .errors import InputError, describe_exception
from .market.times import HOUR
from .redaction import redact_output

Result = TypeVar("Result")
PROCESSES: Any = multiprocessing.get_context("spawn")
_POLL_SECONDS = 0.05

_worker_state: Any = None  # set only inside a WorkerProcess, since a pool gives its tasks no other place to share


class WorkerProcess:
    """A single-threaded process that calls `make_state` once, and passes that state to every task that it runs."""

    def __init__(self, make_state: Callable[[], Any]) -> None:
        from loky import ProcessPoolExecutor

        settings = {"OMP_NUM_THREADS": "1"}
        self._pool = ProcessPoolExecutor(1, initializer=_tie_to_parent, initargs=(os.getpid(),), env=settings)
        self._make_state: Callable[[], Any] | None = make_state

    def submit(self, task: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Start `task(state, *arguments)` in the process, with the state from `make_state`, and return its future."""
        future = self._pool.submit(_call_with_state, self._make_state, task, *arguments)
        self._make_state = None  # it may hold a large panel, so only the first task carries it
        return future

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)


def call_in_subprocess(task: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Start `task(*arguments)` in a process with another hash seed, which orders sets as a restarted program may."""
    from loky import get_reusable_executor

    # loky would take a training's memory for a leak, and warn.
    settings = {"PYTHONHASHSEED": str(hash("paperdesk") % 2**31 + 1), "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    return get_reusable_executor(1, env=settings).submit(_call_printing_to_stderr, task, *arguments)


class BackgroundProcess(Generic[Result]):
    """A task in a low-priority process with limits on memory and time, which cannot block or crash its parent."""

    def __init__(self, task: Callable[[], Result], memory_gb: float = math.inf, hours: float = math.inf) -> None:
        self._pipe, child_pipe = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=_run_in_background, args=(child_pipe, os.getpid()), daemon=True)
        self._process.start()
        child_pipe.close()
        self._why_killed = "Its process was killed, perhaps for lack of memory."
        self._cancelled = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(task, memory_gb, hours), daemon=True)
        self._watcher.start()

    def has_ended(self, wait: float) -> bool:
        return self._pipe.poll(wait)

    def result(self) -> Result:
        """Wait for the task and return its result. Raise InputError with the cause if it failed or was killed."""
        try:
            failure, result = self._pipe.recv()
        except (EOFError, OSError):
            raise InputError(self._why_killed) from None
        finally:
            self.cancel()
        if failure:
            raise InputError(failure)
        return result

    def cancel(self) -> None:
        self._cancelled.set()
        self._process.kill()
        self._watcher.join()
        self._process.join()
        self._pipe.close()

    def _watch(self, task: Callable[[], Result], memory_gb: float, hours: float) -> None:
        """Send the task to the process, and kill the process if it passes its limit of time or memory."""
        deadline = time.monotonic() + hours * HOUR
        with suppress(OSError, psutil.NoSuchProcess):  # the process is gone
            self._pipe.send(task)  # from this thread, since a large task blocks until the process has started up
            child = psutil.Process(self._process.pid)
            while not self._cancelled.wait(_POLL_SECONDS):
                if time.monotonic() > deadline:
                    self._why_killed = f"It took more than {hours:g} hours. Raise retrain.hours, or train less."
                # Resident memory, since a limit on addresses would refuse torch and CUDA, which reserve far more.
                elif child.memory_info().rss > memory_gb * 1e9:
                    self._why_killed = f"It took more than {memory_gb:g} GB. Raise retrain.memory_gb, or train less."
                else:
                    continue
                self._process.kill()
                break


def _run_in_background(pipe: Connection, parent_pid: int) -> None:
    _tie_to_parent(parent_pid)
    redact_output()
    os.dup2(2, 1)  # an agent's prints belong in the log
    os.nice(10)
    with suppress(OSError):  # when the machine runs out of memory, this process goes and the daemon stays
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        task = pipe.recv()
        pipe.send(("", task()))
    except (Exception, SystemExit) as error:
        pipe.send((describe_exception(error), None))


def _tie_to_parent(parent_pid: int) -> None:
    """Make this child process leave Ctrl-C to its parent, and exit by itself if the parent is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _call_with_state(make_state: Callable[[], Any] | None, task: Callable[..., Result], *arguments: Any) -> Result:
    global _worker_state
    if make_state:
        _worker_state = make_state()
    return _call_printing_to_stderr(task, _worker_state, *arguments)


def _call_printing_to_stderr(task: Callable[..., Result], *arguments: Any) -> Result:
    redact_output()
    with redirect_stdout(sys.stderr):
        return task(*arguments)
