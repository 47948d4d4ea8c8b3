"""Work in a process of its own at low priority, so that trading neither waits for it nor dies with it."""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

from paperdesk.errors import InputError, describe_exception
from paperdesk.market.times import HOUR

Result = TypeVar("Result")
PROCESSES: Any = multiprocessing.get_context("spawn")
_LOOK_EVERY = 0.05  # seconds


class BackgroundProcess(Generic[Result]):
    def __init__(self, task: Callable[[], Result], memory_gb: float = math.inf, hours: float = math.inf) -> None:
        self._pipe, other_end = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=_work, args=(other_end,), daemon=True)
        self._process.start()
        other_end.close()
        self._why_killed = "Its process was killed, perhaps for lack of memory."
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(task, memory_gb, hours), daemon=True)
        self._watcher.start()

    def has_ended(self, wait: float) -> bool:
        return self._pipe.poll(wait)

    def result(self) -> Result:
        """Raises InputError with the cause if the task failed."""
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
        self._over.set()
        self._process.kill()
        self._watcher.join()
        self._process.join()
        self._pipe.close()

    def _watch(self, task: Callable[[], Result], memory_gb: float, hours: float) -> None:
        """What counts is resident memory. A limit on addresses would refuse torch and CUDA, which reserve far more."""
        deadline, usage = time.monotonic() + hours * HOUR, Path(f"/proc/{self._process.pid}/statm")
        with suppress(OSError):  # the process is gone
            self._pipe.send(task)  # from here, since a large one waits until the process has started up
            while not self._over.wait(_LOOK_EVERY):
                if time.monotonic() > deadline:
                    self._why_killed = f"It took more than {hours:g} hours. Raise retrain.hours, or train less."
                elif int(usage.read_text().split()[1]) * os.sysconf("SC_PAGESIZE") > memory_gb * 1e9:
                    self._why_killed = f"It took more than {memory_gb:g} GB. Raise retrain.memory_gb, or train less."
                else:
                    continue
                self._process.kill()
                break


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the daemon's to handle
    os.dup2(2, 1)  # an agent's prints belong in the log
    os.nice(10)
    with suppress(OSError):  # when the machine runs out of memory, this process goes and the daemon stays
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_the_daemon, daemon=True).start()
    try:
        pipe.send(("", pipe.recv()()))
    except (Exception, SystemExit) as error:
        pipe.send((describe_exception(error), None))


def _end_with_the_daemon() -> None:
    if daemon := multiprocessing.parent_process():
        daemon.join()
        os._exit(1)
