"""Executors that run fold jobs in this process or in others, with a cache of their results and progress reports."""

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
from .folds import EvalOptions, FoldJob, FoldResult, TrainedModel

Result = FoldResult | TrainedModel | InputError
_ATTEMPTS = 3
_PARTS = 10_000  # the units of progress in one fold
TRAINING_PROGRESS = 0.85  # the share of them that its training takes


@dataclass
class WorkerState:
    """The panel and the cache of features that a worker keeps from one job to the next."""

    panel: Panel
    copies: Mapping[Path, Path] = field(default_factory=dict)  # local copies of files from the client's machine
    feature_cache: FeatureCache = field(default_factory=FeatureCache)

    def run(self, job: FoldJob, progress: Progress = lambda done, total, remark: None) -> Result:
        """Run the job and return its result. An InputError is returned too, and not raised."""
        try:
            with self.feature_cache.in_use():
                job = replace(job, spec=job.spec.with_file_copies(self.copies)) if self.copies else job
                return job.run(self.panel, progress)
        except InputError as error:
            return error


class InlineExecutor:
    """Runs each job in this process when its result is asked for. The other executors have the same interface."""

    count = 1

    def __init__(self, panel: Panel, progress: Progress) -> None:
        self._state = WorkerState(panel)
        self._progress = progress
        self._waiting: list[FoldJob] = []

    def start(self, job: FoldJob) -> None:
        """Submit a job. The caller must keep no more than `count` jobs unfinished."""
        self._waiting.append(job)

    def finish(self) -> tuple[FoldJob, Result]:
        job = self._waiting.pop(0)
        return job, self._state.run(job, self._progress)

    def close(self) -> None:
        """Stop any jobs that are still running."""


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
                return job, worker_lost_error(attempt, error)
            self.start(job, attempt + 1)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()


def worker_lost_error(attempts: int, error: BaseException) -> InputError:
    fix = "If it ran out of memory, use fewer workers on each machine, or fewer symbols."
    return InputError(f"A worker was lost {attempts} times on the same fold ({type(error).__name__}). {fix}")


class CachingExecutor:
    """Runs jobs on the executor that the options choose, and saves each result so that a stopped run resumes."""

    def __init__(
        self, spec: AgentSpec, panel: Panel, options: EvalOptions, max_jobs: int, folder: Path, progress: Progress
    ) -> None:
        """Save results in `folder`, and use at most `max_jobs` processes. Only training here calls `progress`."""
        self._fingerprint = panel.fingerprint()
        self._folder = folder
        self._cached: deque[tuple[FoldJob, Result]] = deque()
        self._running: dict[int, Path] = {}
        self._saved: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)
        if options.cluster:
            if options.jobs > 1:
                raise InputError("--jobs and --cluster were both given. Give only one of them.")
            import_extra("distributed", "cluster", "--cluster")
            from .dask_executor import DaskExecutor

            self.workers: InlineExecutor = DaskExecutor(panel, spec.files, options.cluster)
        else:
            count = min(options.jobs, max_jobs)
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
        path = self._running[id(job)] = self._folder / f"{job.key(self._fingerprint)}.json"
        try:
            self._cached.append((job, job.result_type.model_validate_json(path.read_bytes())))
        except (FileNotFoundError, ValidationError):
            self.workers.start(job)

    def finish(self) -> tuple[FoldJob, Result]:
        job, result = self._cached.popleft() if self._cached else self.workers.finish()
        path = self._running.pop(id(job))
        if not isinstance(result, InputError):
            write_atomically(path, result.model_dump_json().encode())
            self._saved.append(path)
        return job, result

    def delete_saved(self) -> None:
        """Delete the saved results once a run is complete, so that the same command does its work afresh."""
        for path in self._saved:
            path.unlink(missing_ok=True)


class ProgressTracker:
    """Combines the count of finished jobs and the current job's training steps into one progress report."""

    def __init__(self, jobs: int, progress: Progress) -> None:
        self._total = jobs * _PARTS
        self._progress = progress
        self._done = self._current = 0

    def report_training(self, done: int, total: int, remark: str) -> None:
        self._current = max(self._current, round(TRAINING_PROGRESS * _PARTS) * done // max(total, done, 1))
        self._report(remark)

    def advance(self, jobs: float = 1, remark: str = "") -> None:
        self._done += round(jobs * _PARTS)
        self._current = 0
        self._report(remark)

    def _report(self, remark: str) -> None:
        self._progress(min(self._done + self._current, self._total), self._total, remark)
