"""The queue in which a desk's trainings take turns, since two at once may not fit in its memory."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from paperdesk.errors import InputError
from paperdesk.processes import BackgroundProcess

from ..settings import RetrainSettings

Result = TypeVar("Result")


class TrainingQueue:
    """Runs first trainings and retrainings one at a time, in the order in which they were submitted.

    Polling any of them moves the whole queue on, so one whose account has stopped asking holds up no other.
    """

    def __init__(self) -> None:
        self._trainings: list[QueuedTraining[Any]] = []  # the first is running, or is the next to start

    def submit(self, account: str, task: Callable[[], Result], limits: RetrainSettings) -> "QueuedTraining[Result]":
        training = QueuedTraining(account, task, limits)
        self._trainings.append(training)
        return training

    def has_ended(self, training: "QueuedTraining[Any]", wait: float) -> bool:
        """Start or collect the trainings whose turn it is, waiting `wait` seconds for each, until `training` ends."""
        while training in self._trainings and self._trainings[0].advance(wait):
            del self._trainings[0]
        return training not in self._trainings

    def ahead_of(self, training: "QueuedTraining[Any]") -> str | None:
        """Return the account whose turn it is, or None if it is this training's own."""
        return None if training is self._trainings[0] else self._trainings[0].account

    def cancel(self, training: "QueuedTraining[Any]") -> None:
        if training in self._trainings:
            self._trainings.remove(training)
            training.kill()


class QueuedTraining(Generic[Result]):
    """One account's training in a TrainingQueue. Its limit on time counts from its start, not from its submission."""

    def __init__(self, account: str, task: Callable[[], Result], limits: RetrainSettings) -> None:
        self.account, self._task, self._limits = account, task, limits
        self._process: BackgroundProcess[Result] | None = None
        self._failure: str | None = None
        self._result: Result

    def advance(self, wait: float) -> bool:
        """Start the process if that is still to do, and return whether it has ended within `wait` seconds."""
        try:
            self._process = self._process or BackgroundProcess(self._task, self._limits.memory_gb, self._limits.hours)
            if not self._process.has_ended(wait):
                return False
            self._result = self._process.result()
        except InputError as error:
            self._failure = str(error)
        except OSError as error:
            self._failure = f"Its process could not be started: {error.strerror}."
        return True

    def result(self) -> Result:
        """Return the result of a training that has ended, or raise InputError with the cause of its failure."""
        if self._failure:
            raise InputError(self._failure)
        return self._result

    def kill(self) -> None:
        if self._process:
            self._process.cancel()
