"""Running the daemon's work on APScheduler, by the real clock or by a rehearsal's faster one over past dates."""

import threading
import time
from collections.abc import Callable
from datetime import UTC

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.date import DateTrigger

from paperdesk.market.times import utc_datetime

Job = Callable[[], float | None]  # does what is due; returns when more will be, or None when all is done
_MAX_SLEEP = 2.0  # waking this often notices late bars, a finished training, and a system clock that has jumped
_LOOK_FOR_STOP_EVERY = 0.2


class Clock:
    """The system clock, on which a live desk runs. It also decides how long the daemon sleeps between its rounds."""

    def now(self) -> float:
        return time.time()

    def alarm(self, due: float) -> float:
        """Return the wall-clock time at which to wake for work at `due`: then, or in two seconds if that is sooner."""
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


def run_until_done(job: Job, clock: Clock, stop: threading.Event) -> bool:
    """Call `job` now and at the times it returns, never cutting it short. Return True on its None, False on `stop`.

    The job runs on the calling thread, so that a plugin is loaded and stepped on one thread.
    """
    # A late run is never dropped: the job catches up from the ledger.
    scheduler = BackgroundScheduler(
        executors={"default": DebugExecutor()}, job_defaults={"misfire_grace_time": None}, timezone=UTC
    )
    alarm = threading.Event()
    scheduler.start()
    try:
        while not stop.is_set():
            clock.wake()
            due = job()
            if due is None:
                return True
            if not stop.is_set() and (wake_at := clock.alarm(due)) > time.time():
                scheduler.add_job(alarm.set, DateTrigger(utc_datetime(wake_at), UTC))
                while not (alarm.wait(_LOOK_FOR_STOP_EVERY) or stop.is_set()):
                    pass
                alarm.clear()
        return False
    finally:
        scheduler.shutdown()
