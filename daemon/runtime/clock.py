"""The clocks that the daemon can run on: the real one, or a rehearsal's faster one over past dates."""

import time

_MAX_SLEEP = 2.0  # waking this often notices late bars, a finished training, and a system clock that has jumped


class Clock:
    """The system clock, on which a live desk runs. It also decides how long the daemon sleeps between its rounds."""

    def now(self) -> float:
        return time.time()

    def alarm(self, due: float) -> float:
        """Return the wall-clock time at which to wake for work that is `due` on this clock."""
        return min(due, time.time() + _MAX_SLEEP)

    def wake(self) -> None:
        """Signal that the time returned by `alarm` has come, so that a simulated clock can jump forward."""


class RehearsalClock(Clock):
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
