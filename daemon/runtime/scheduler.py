"""Running the daemon's work on APScheduler, at the times that a clock asks for."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.date import DateTrigger

from paperdesk.market.times import moment

from .clock import Clock

Job = Callable[[], float | None]  # does what is due; returns when more will be, or None when all is done


def run_until_done(job: Job, clock: Clock, stop: threading.Event) -> bool:
    """Call `job` whenever it is due, never cutting a call short. Return True once it is done, or False on `stop`."""
    # A late run is never dropped: the job catches up from the ledger.
    scheduler = BackgroundScheduler(
        executors={"default": ThreadPoolExecutor(1)}, job_defaults={"misfire_grace_time": None}, timezone=UTC
    )
    outcome: Future[None] = Future()
    planning = threading.Lock()  # shutting down holds the scheduler's locks while it waits for the job

    def tick() -> None:
        try:
            clock.wake()
            due = job()
            with planning:
                if due is None:
                    outcome.set_result(None)
                elif not stop.is_set():
                    scheduler.add_job(tick, DateTrigger(moment(clock.alarm(due)), UTC))
        except BaseException as error:
            outcome.set_exception(error)

    outcome.add_done_callback(lambda _: stop.set())
    scheduler.add_job(tick)
    scheduler.start()
    stop.wait()
    with planning:
        scheduler.pause()
    scheduler.shutdown()
    return outcome.done() and outcome.result() is None


@contextmanager
def stopped_by_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM or Ctrl-C sets, and restore the previous signal handlers afterwards."""
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
