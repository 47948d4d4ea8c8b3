"""Where jobs run: in this process, or in others on this machine."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Self

from pydantic import ValidationError

from ..errors import InputError
from ..extras import import_extra
from ..fileio import write_atomically
from ..learning.training import Progress
from ..market.feature_cache import FeatureCache
from ..market.panel import Panel
from ..processes import WorkerProcess
from .agent_spec import AgentSpec
from .fold_job import FoldJob
from .fold_results import FoldResult
from .folds import EvalOptions

Result = FoldResult | InputError
_ATTEMPTS = 3


@dataclass
class WorkerState:
    """What a worker keeps from one job to the next."""

    panel: Panel
    copies: Mapping[Path, Path] = field(default_factory=dict)  # of files that only the asking machine has
    memo: FeatureCache = field(default_factory=FeatureCache)

    def run(self, job: FoldJob, progress: Progress = lambda done, most, remark: None) -> Result:
        try:
            with self.memo.in_use():
                job = replace(job, subject=job.subject.moved(self.copies)) if self.copies else job
                return job.run(self.panel, progress)
        except InputError as error:
            return error


class InlineExecutor:
    """This process alone, which does a job when its result is asked for."""

    count = 1

    def __init__(self, panel: Panel, progress: Progress) -> None:
        self._bench, self._progress, self._waiting = WorkerState(panel), progress, list[FoldJob]()

    def start(self, job: FoldJob) -> None:
        """No more than `count` jobs may be unfinished."""
        self._waiting.append(job)

    def finish(self) -> tuple[FoldJob, Result]:
        """The next job to end."""
        job = self._waiting.pop(0)
        return job, self._bench.run(job, self._progress)

    def close(self) -> None:
        """Stop whatever still runs."""


class ProcessExecutor(InlineExecutor):
    """Runs jobs in separate processes on this machine. If a process dies, only its own job is run again."""

    def __init__(self, panel: Panel, count: int) -> None:
        self.count = count
        self._panel = panel
        self._workers: list[WorkerProcess] = []
        self._idle: list[WorkerProcess] = []
        self._ended: SimpleQueue[tuple[FoldJob, int, WorkerProcess, Future[Result]]] = SimpleQueue()

    def start(self, job: FoldJob, attempt: int = 1) -> None:
        if self._idle:
            worker = self._idle.pop()
        else:
            worker = WorkerProcess(partial(WorkerState, self._panel))
            self._workers.append(worker)
        future = worker.submit(WorkerState.run, job)
        future.add_done_callback(lambda future: self._ended.put((job, attempt, worker, future)))

    def finish(self) -> tuple[FoldJob, Result]:
        while True:
            job, attempt, worker, future = self._ended.get()
            if not (error := future.exception()):
                self._idle.append(worker)
                return job, future.result()
            if attempt == _ATTEMPTS:
                return job, lost(attempt, error)
            self.start(job, attempt + 1)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()


def lost(attempts: int, error: BaseException) -> InputError:
    return InputError(
        f"A worker was lost {attempts} times on the same fold ({type(error).__name__}). If it ran out of memory, "
        "use fewer workers on each machine, or fewer symbols."
    )


class CachingExecutor:
    def __init__(
        self, subject: AgentSpec, panel: Panel, options: EvalOptions, most: int, folder: Path, progress: Progress
    ) -> None:
        """No more than `most` jobs will run at once. `progress` hears of a training in this process."""
        self._data, self._folder, self._recalled = panel.fingerprint(), folder, deque[tuple[FoldJob, Result]]()
        self._running: dict[int, Path] = {}
        self._kept: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)
        if options.cluster:
            if options.jobs > 1:
                raise InputError("--jobs and --cluster were both given. Give only one of them.")
            self.workers: InlineExecutor = _cluster(subject, panel, options.cluster)
        else:
            count = min(options.jobs, most)
            self.workers = ProcessExecutor(panel, count) if count > 1 else InlineExecutor(panel, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    @property
    def busy(self) -> int:
        return len(self._running)

    @property
    def has_room(self) -> bool:
        return self.busy < self.workers.count

    def start(self, job: FoldJob) -> None:
        path = self._running[id(job)] = self._folder / f"{job.key(self._data)}.json"
        try:
            self._recalled.append((job, FoldResult.model_validate_json(path.read_bytes())))
        except (FileNotFoundError, ValidationError):
            self.workers.start(job)

    def finish(self) -> tuple[FoldJob, Result]:
        job, result = self._recalled.popleft() if self._recalled else self.workers.finish()
        path = self._running.pop(id(job))
        if isinstance(result, FoldResult):
            write_atomically(path, result.model_dump_json().encode())
            self._kept.append(path)
        return job, result

    def forget(self) -> None:
        """Once the run is whole, the same command must do its work afresh."""
        for path in self._kept:
            path.unlink(missing_ok=True)


def _cluster(subject: AgentSpec, panel: Panel, address: str) -> InlineExecutor:
    import_extra("distributed", "cluster", "--cluster")
    from .dask_executor import DaskExecutor

    return DaskExecutor(panel, subject.files, address)


_PARTS, _TRAINING_PARTS = 10_000, 8_500


class ProgressTracker:
    """Progress over jobs, and within the one that trains in this process."""

    def __init__(self, jobs: int, progress: Progress) -> None:
        self._most, self._progress, self._done, self._part = jobs * _PARTS, progress, 0, 0

    def within(self, done: int, most: int, remark: str) -> None:
        self._part = max(self._part, _TRAINING_PARTS * done // max(most, done, 1))
        self._report(remark)

    def advance(self, jobs: int = 1, remark: str = "") -> None:
        self._done, self._part = self._done + jobs * _PARTS, 0
        self._report(remark)

    def _report(self, remark: str) -> None:
        self._progress(min(self._done + self._part, self._most), self._most, remark)
