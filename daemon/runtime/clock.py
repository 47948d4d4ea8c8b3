"""The desk's time, which is injected: the real one, or a faster one over the past."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float: ...

    def alarm(self, due: float) -> float:
        """The wall-clock time at which to wake for work that is `due` on this clock."""
        ...

    def wake(self) -> None:
        """The alarm has rung."""


class RealClock:
    # Waking this often notices late bars, a finished training, and a system clock that has jumped.
    LONGEST_SLEEP = 2.0

    def now(self) -> float:
        return time.time()

    def alarm(self, due: float) -> float:
        return min(due, time.time() + self.LONGEST_SLEEP)

    def wake(self) -> None:
        pass


class RehearsalClock:
    """Stands still while the desk works, and then jumps to the next work, so every run is the same."""

    def __init__(self, start: float, speed: float | None = None) -> None:
        self._now = self._due = start
        self._speed, self._last_alarm = speed, 0.0

    def now(self) -> float:
        return self._now

    def alarm(self, due: float) -> float:
        self._due = max(due, self._now)
        wait = (self._due - self._now) / self._speed if self._speed else 0.0
        # Time lost to slow work is made up, but only a second of it.
        self._last_alarm = max(self._last_alarm, time.time() - 1) + wait
        return self._last_alarm

    def wake(self) -> None:
        self._now = self._due
