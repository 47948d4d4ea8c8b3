"""Training an account's first model in a process of its own, so that trading neither waits nor dies with it."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock

from paperdesk.errors import InputError, blame
from paperdesk.feed import Want
from paperdesk.learning.model import Model
from paperdesk.learning.training import DEFAULT_SEEDS, Training
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY

from .engagement import Engagement
from .source import Source

_DAILY_DAYS, _INTRADAY_DAYS = 6 * 365, 120
_WARM_UP_BARS = 512


def training_bars(engagement: Engagement, source_of: Callable[[Want], Source], until: float) -> tuple[Panel, int]:
    """The bars that closed by `until`, and the first row after their warm-up."""
    settings = engagement.settings
    _, kind, params = engagement.learner()
    source = source_of(engagement.want(kind.training_series(params), news=kind.training_news(params)))
    start = until - DAY * (settings.train_days or (_DAILY_DAYS if engagement.interval == DAY else _INTRADAY_DAYS))
    source.cover_with_warm_up(start, _WARM_UP_BARS, until)
    panel = source.panel[: source.closing_after(until)].only(engagement.own_symbols(source.panel))
    if (first_row := source.closing_after(start)) >= len(panel):
        raise InputError("The feed has no bars to train on from before the start. Give `model`, or start later.")
    return panel, first_row


class FirstModel:
    def __init__(self, engagement: Engagement, panel: Panel, first_row: int, folder: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._folder = folder
        self._failures, failures = context.Pipe(duplex=False)
        arguments = engagement, panel, first_row, folder, failures
        self._process = context.Process(target=_train, args=arguments, daemon=True)
        self._process.start()
        failures.close()

    def result(self, wait: float) -> Model | None:
        """The model, or None while it is still being trained."""
        if not self._failures.poll(wait):
            return None
        try:
            failure = self._failures.recv_bytes().decode()
        except EOFError:
            failure = "Its process was killed, perhaps for lack of memory."
        self._process.join()
        if failure:
            raise InputError(f"Training the first model failed. {failure}")
        return Model.load(self._folder)

    def cancel(self) -> None:
        self._process.terminate()
        self._process.join()


def _train(engagement: Engagement, panel: Panel, first_row: int, folder: Path, failures: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the daemon's to handle
    os.nice(10)
    settings, failure = engagement.settings, ""
    try:
        name, kind, params = engagement.learner()
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "training.lock"):  # a killed daemon's trainer may still be at work
            training = Training(name, panel, first_row, terms=settings, seeds=range(DEFAULT_SEEDS))
            kind.train(params, training).save(folder)
    except Exception as error:
        failure = blame(error)
    failures.send_bytes(failure.encode())
