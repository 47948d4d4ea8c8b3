"""Work that waits for the desk's background process, written as generators that yield while they wait."""

from collections.abc import Callable, Generator
from typing import TypeVar

from ..runtime.training_queue import TrainingQueue
from ..settings import RetrainSettings

Result = TypeVar("Result")
Waiting = Generator[None, None, Result]

_LIMITS = RetrainSettings(memory_gb=2.5, hours=1)


def in_background(queue: TrainingQueue, name: str, task: Callable[[], Result], wait: float) -> Waiting[Result]:
    """Run a task in its turn, and yield after each `wait` seconds until it ends. Raise InputError if it fails."""
    job = queue.submit(name, task, _LIMITS)
    try:
        while not queue.has_ended(job, wait):
            yield
    finally:
        queue.cancel(job)
    return job.result()


def finish(work: Waiting[Result]) -> Result:
    """Run the work to its end, and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value
    finally:
        work.close()
