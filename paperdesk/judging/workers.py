"""Where jobs run: in this process, or in others on this machine."""

import os
import signal
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from ..errors import InputError
from ..learning.training import Progress
from ..market.memo import Memo
from ..market.panel import Panel
from .job import Job
from .record import Outcome

Result = Outcome | InputError
_ATTEMPTS = 3


@dataclass
class Bench:
    """What a worker keeps from one job to the next."""

    panel: Panel
    copies: Mapping[Path, Path] = field(default_factory=dict)  # of files that only the asking machine has
    memo: Memo = field(default_factory=Memo)

    def run(self, job: Job, progress: Progress = lambda done, most, remark: None) -> Result:
        try:
            with self.memo.in_use():
                job = replace(job, subject=job.subject.moved(self.copies)) if self.copies else job
                return job.run(self.panel, progress)
        except InputError as error:
            return error


class Workers:
    """This process alone, which does a job when its result is asked for."""

    count = 1

    def __init__(self, panel: Panel, progress: Progress) -> None:
        self._bench, self._progress, self._waiting = Bench(panel), progress, list[Job]()

    def start(self, job: Job) -> None:
        """No more than `count` jobs may be unfinished."""
        self._waiting.append(job)

    def finish(self) -> tuple[Job, Result]:
        """The next job to end."""
        job = self._waiting.pop(0)
        return job, self._bench.run(job, self._progress)

    def close(self) -> None:
        """Stop whatever still runs."""


class Processes(Workers):
    """Each has a pool of its own, so that one that dies takes no other job with it."""

    def __init__(self, panel: Panel, count: int) -> None:
        self.count, self._panel = count, panel
        self._pools: list[Any] = []
        self._idle: list[Any] = []
        self._ended: SimpleQueue[tuple[Job, int, Any, Future[Result]]] = SimpleQueue()

    def start(self, job: Job, attempt: int = 1) -> None:
        from loky import ProcessPoolExecutor

        fresh = not self._idle
        if fresh:
            follow = partial(_follow, os.getpid())
            self._pools.append(ProcessPoolExecutor(1, initializer=follow, env={"OMP_NUM_THREADS": "1"}))
        pool = self._pools[-1] if fresh else self._idle.pop()
        future = pool.submit(_run_in_process, job, self._panel if fresh else None)
        future.add_done_callback(lambda future: self._ended.put((job, attempt, pool, future)))

    def finish(self) -> tuple[Job, Result]:
        while True:
            job, attempt, pool, future = self._ended.get()
            if not (error := future.exception()):
                self._idle.append(pool)
                return job, future.result()
            if attempt == _ATTEMPTS:
                return job, lost(attempt, error)
            self.start(job, attempt + 1)

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)


def lost(attempts: int, error: BaseException) -> InputError:
    return InputError(
        f"A worker was lost {attempts} times on the same fold ({type(error).__name__}). If it ran out of memory, "
        "use fewer workers on each machine, or fewer symbols."
    )


_benches: list[Bench] = []


def _run_in_process(job: Job, panel: Panel | None) -> Result:
    if panel is not None:
        _benches.append(Bench(panel))
    with redirect_stdout(sys.stderr):
        return _benches[-1].run(job)


def _follow(parent: int) -> None:
    """Ctrl-C reaches every process of the terminal, and the parent ends the others. A killed parent cannot."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()
