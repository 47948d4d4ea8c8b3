"""Work in other processes: workers for evaluation, single calls, and the daemon's background training."""

import fcntl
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
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil

from .errors import InputError, describe_exception
from .market.times import HOUR
from .memory import allow_huge_pages
from .redaction import redact_output

Result = TypeVar("Result")
PROCESSES: Any = multiprocessing.get_context("spawn")
_POLL_SECONDS = 0.05
_POLLS_PER_SCAN = 10  # finding a process's descendants means reading every process of the machine
_CRASH_SIGNALS = signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE
# loky would take a training's memory for a leak, warn, and replace the process with one that has no state.
_NO_LEAK_CHECK = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}

_worker_state: Any = None  # set only inside a WorkerProcess, since a pool gives its tasks no other place to share


class WorkerProcess:
    """A single-threaded process that calls `make_state` once, and passes that state to every task that it runs."""

    def __init__(self, make_state: Callable[[], Any]) -> None:
        from loky import ProcessPoolExecutor

        settings = {"OMP_NUM_THREADS": "1", **_NO_LEAK_CHECK}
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

    settings = {"PYTHONHASHSEED": str(hash("paperdesk") % 2**31 + 1), **_NO_LEAK_CHECK}
    return get_reusable_executor(1, env=settings).submit(_call_printing_to_stderr, task, *arguments)


class BackgroundProcess(Generic[Result]):
    """A task in a low-priority process with limits on memory and time, which cannot block or crash its parent.

    Any processes that the task starts count against its limit on memory, and end with it.
    """

    def __init__(self, task: Callable[[], Result], memory_gb: float = math.inf, hours: float = math.inf) -> None:
        self._pipe, child_pipe = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=_run_in_background, args=(child_pipe, os.getpid()), daemon=True)
        self._process.start()
        child_pipe.close()
        self._passed_limit: str | None = None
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
            self.cancel()
            raise InputError(self._passed_limit or _describe_death(self._process.exitcode)) from None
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
        """Send the task to the process, and kill its process group once it ends, passes a limit or is cancelled."""
        with suppress(OSError, psutil.NoSuchProcess):  # the process is gone
            self._pipe.send(task)  # from this thread, since a large task blocks until the process has started up
            self._passed_limit = self._wait_within(memory_gb, hours)
        self._process.kill()
        with suppress(OSError):  # the group is empty
            os.killpg(self._process.pid, signal.SIGKILL)

    def _wait_within(self, memory_gb: float, hours: float) -> str | None:
        """Return a message as soon as the process passes a limit, or None if it ends or is cancelled before that."""
        deadline = time.monotonic() + hours * HOUR
        process = psutil.Process(self._process.pid)
        descendants = []
        for polls in count():
            if self._cancelled.wait(_POLL_SECONDS) or process.status() == psutil.STATUS_ZOMBIE:
                break
            if polls % _POLLS_PER_SCAN == 0:
                descendants = process.children(recursive=True)
            if time.monotonic() > deadline:
                return (
                    f"It took more than {hours:g} hours, so it hangs or is too slow. "
                    "Raise retrain.hours, or train less."
                )
            if _holds_more_than([process, *descendants], memory_gb * 1e9):
                return (
                    f"It took more than {memory_gb:g} GB of memory. Raise retrain.memory_gb, "
                    "or train on fewer symbols or fewer train_days."
                )
        return None


def _holds_more_than(processes: list[psutil.Process], limit: float) -> bool:
    """Return whether the processes together have more than `limit` bytes of resident memory.

    A limit on addresses would refuse torch and CUDA, which reserve far more than they use.
    """

    def total(size_of: Callable[[psutil.Process], int]) -> int:
        size = 0
        for process in processes:
            with suppress(psutil.Error):  # it has ended since it was found
                size += size_of(process)
        return size

    def own_share(process: psutil.Process) -> int:
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.uss)

    if total(lambda process: process.memory_info().rss) <= limit:
        return False
    # Forked processes share pages, which must count once. Finding each one's share is slow, so it comes last.
    return len(processes) == 1 or total(own_share) > limit


def _describe_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Its process exited early, with the status {exit_code}."
    if exit_code == -signal.SIGKILL:
        return "Its process was killed, perhaps for lack of memory."
    number = -exit_code
    if number in _CRASH_SIGNALS:
        cause = f"{signal.Signals(number).name} ({signal.strsignal(number)})"
        return f"Its process crashed, and was killed by {cause}. Check the agent's compiled code and libraries."
    return f"Its process was killed by the signal {number} ({signal.strsignal(number)})."


def _run_in_background(pipe: Connection, parent_pid: int) -> None:
    os.setpgid(0, 0)
    _tie_to_parent(parent_pid)
    _tie_group_to_parent()
    redact_output()
    os.dup2(2, 1)  # an agent's prints belong in the log
    os.nice(10)
    allow_huge_pages(True)  # the daemon does without them, but large arrays are faster with them
    with suppress(OSError):  # when the machine runs out of memory, this process goes and the daemon stays
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        task = pipe.recv()
        pipe.send(("", task()))
    except BaseException as error:
        pipe.send((describe_exception(error), None))


def _tie_group_to_parent() -> None:
    """Have Linux end this process group when the parent dies, even if compiled code holds the GIL for ever.

    The parent's death closes the sentinel pipe, which then sends SIGIO, and that signal's default action is to exit.
    """
    parent = multiprocessing.parent_process()
    assert parent
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)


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
