"""The clocks that the daemon can run on: the real one, or a rehearsal's faster one over past dates."""

import time
from typing import Protocol


class Clock(Protocol):
    """The daemon's source of time, which also decides how long it sleeps between two rounds of work."""

    def now(self) -> float: ...

    def alarm(self, due: float) -> float:
        """Return the wall-clock time at which to wake for work that is `due` on this clock."""
        ...

    def wake(self) -> None:
        """Signal that the time returned by `alarm` has come, so that a simulated clock can jump forward."""


class RealClock:
    """The system clock, on which a live desk runs."""

    # Waking this often notices late bars, a finished training, and a system clock that has jumped.
    MAX_SLEEP = 2.0

    def now(self) -> float:
        return time.time()

    def alarm(self, due: float) -> float:
        return min(due, time.time() + self.MAX_SLEEP)

    def wake(self) -> None:
        pass


class RehearsalClock:
    """A simulated clock that stands still while the daemon works and then jumps to the next work, so runs repeat."""

    def __init__(self, start: float, speed: float | None = None) -> None:
        self._now = self._due = start
        self._speed = speed  # simulated seconds per real second; None never waits
        self._last_alarm = 0.0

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
