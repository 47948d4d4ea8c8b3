"""Handing jobs to workers, and keeping what they finish so that an interrupted run can go on."""

from collections import deque
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from ..atomic import write_atomically
from ..errors import InputError
from ..extras import import_extra
from ..learning.training import Progress
from ..market.panel import Panel
from .job import Job
from .options import Options
from .record import Outcome
from .subject import Subject
from .workers import Processes, Result, Workers


class Crew:
    def __init__(
        self, subject: Subject, panel: Panel, options: Options, most: int, folder: Path, progress: Progress
    ) -> None:
        """No more than `most` jobs will run at once. `progress` hears of a training in this process."""
        self._data, self._folder, self._recalled = panel.fingerprint(), folder, deque[tuple[Job, Result]]()
        self._running: dict[int, Path] = {}
        self._kept: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)
        if options.cluster:
            if options.jobs > 1:
                raise InputError("--jobs and --cluster were both given. Give only one of them.")
            self.workers: Workers = _cluster(subject, panel, options.cluster)
        else:
            count = min(options.jobs, most)
            self.workers = Processes(panel, count) if count > 1 else Workers(panel, progress)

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

    def start(self, job: Job) -> None:
        path = self._running[id(job)] = self._folder / f"{job.key(self._data)}.json"
        try:
            self._recalled.append((job, Outcome.model_validate_json(path.read_bytes())))
        except (FileNotFoundError, ValidationError):
            self.workers.start(job)

    def finish(self) -> tuple[Job, Result]:
        job, result = self._recalled.popleft() if self._recalled else self.workers.finish()
        path = self._running.pop(id(job))
        if isinstance(result, Outcome):
            write_atomically(path, result.model_dump_json().encode())
            self._kept.append(path)
        return job, result

    def forget(self) -> None:
        """Once the run is whole, the same command must do its work afresh."""
        for path in self._kept:
            path.unlink(missing_ok=True)


def _cluster(subject: Subject, panel: Panel, address: str) -> Workers:
    import_extra("distributed", "cluster", "--cluster")
    from .cluster import Cluster

    return Cluster(panel, subject.files, address)
