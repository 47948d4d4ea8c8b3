"""Training an account's models on the history that its feeds provide."""

import gc
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError
from paperdesk.evaluation.retrain_policy import days_trained
from paperdesk.evaluation.retraining import date_of_close
from paperdesk.feed import Want
from paperdesk.learning.model import Model
from paperdesk.learning.training import DEFAULT_SEEDS, Training, train_into
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY, HOUR, midnight
from paperdesk.memory import discard, release_memory

from ...storage.tables import Account, SettingsVersion
from ..context import DaemonContext
from ..data.market_data import MarketData
from ..data.panel_cache import Pending
from ..runtime.training_queue import QueuedTraining
from ..settings import Config
from .spec import AccountSpec

_RETRY_TRAINING_AFTER = HOUR
_CELLS_AT_ONCE = 100_000


class _Failure(NamedTuple):
    retry_at: float
    error: InputError


class FirstTraining:
    """Trains the first model of an account that has none, in the desk's queue of trainings."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._version_id: int | None = None  # of the settings to which the training or its failure belongs
        self._training: QueuedTraining[None] | None = None
        self._failure: _Failure | None = None

    def close(self) -> None:
        if self._training:
            self._context.trainings.cancel(self._training)
        self._training = self._failure = None

    def poll(self, account: Account, spec: AccountSpec, version: SettingsVersion, now: float) -> Model:
        """Queue or poll the training of the account's first model, and return it. Raise Pending until it has ended."""
        context, queue = self._context, self._context.trainings
        folder = context.config.state_dir / "training" / str(version.id)
        if version.id != self._version_id:
            self.close()
            self._version_id = version.id
        if self._failure and now < self._failure.retry_at:
            raise self._failure.error.with_traceback(None)
        if self._training is None:
            require_training_bars(context.market_data, spec, version.since)
            limits = context.config.settings.accounts.get(account.name, spec.settings).retrain
            task = partial(train_first_model, context.config, spec, version.since, folder)
            self._training = queue.submit(account.name, task, limits)
        if not queue.has_ended(self._training, wait=0 if context.is_live else 0.2):
            if other := queue.ahead_of(self._training):
                raise Pending(f"its first model waits its turn to be trained, while one for {other} is")
            raise Pending("its first model is being trained")
        training, self._training = self._training, None
        try:
            training.result()
        except InputError as cause:
            # A rehearsal would only repeat the failure on every bar, while the other accounts wait for its clock.
            retry_at = now + _RETRY_TRAINING_AFTER if context.is_live else math.inf
            self._failure = _Failure(retry_at, InputError(f"Training the first model failed. {cause}"))
            raise self._failure.error from None
        model = Model.load(folder)
        context.ledger.update(version, model=context.registry.add(model), model_last=str(model.manifest.last))
        shutil.rmtree(folder, ignore_errors=True)
        summary = model.manifest.facts.get("summary", "")
        context.notice(account.name, "info", f"trained the model {version.model} up to {version.model_last}. {summary}")
        return model


def past_bars(
    market_data: MarketData, spec: AccountSpec, want: Want, start: float, until: float, warm_up: int
) -> tuple[Panel, int]:
    """Return the account's bars from `warm_up` bars before `start` to `until`, and the first row after `start`."""
    cache = market_data.read_only_cache(spec.settings, want)
    cache.load_with_warm_up(start, warm_up, until)
    row = cache.closing_after(start)
    first = max(row - warm_up, 0)
    release_memory()
    panel = _moved(cache.panel[first : cache.closing_after(until)], spec.traded_symbols(cache.panel))
    discard(cache.panel.bars)  # nobody else reads this cache, which may linger until garbage is collected
    return panel, row - first


def _moved(panel: Panel, symbols: Sequence[str]) -> Panel:
    """Return `panel.only(symbols)` in new memory. The old bars are destroyed on the way, since both may not fit."""
    columns = [panel.column(symbol) for symbol in symbols]
    bars = np.empty((len(panel), len(columns)), panel.bars.dtype)
    length = _CELLS_AT_ONCE // len(panel.symbols) + 1
    for start in range(0, len(panel), length):
        rows = slice(start, start + length)
        panel.bars[rows].take(columns, axis=1, out=bars[rows], mode="clip")  # the default mode makes another copy
        discard(panel.bars[rows])
    fields = {name: values.take(columns, axis=1) for name, values in panel.fields.items()}
    return replace(panel, securities=tuple(panel.securities[column] for column in columns), bars=bars, fields=fields)


def require_training_bars(market_data: MarketData, spec: AccountSpec, until: float) -> None:
    """Have the history fetched that a training up to the time `until` needs, and raise Pending until it is there."""
    market_data.require_past(spec.settings, _training_want(spec), _training_start(spec, until), _warm_up(spec))


def train_first_model(config: Config, spec: AccountSpec, until: float, folder: Path) -> None:
    train(MarketData(config), spec, until, range(DEFAULT_SEEDS), folder)


def train(market_data: MarketData, spec: AccountSpec, until: float, seeds: Sequence[int], folder: Path) -> Model:
    """Train a model on the bars that closed by `until`, save it in `folder`, and return it as loaded from there."""
    name, agent_cls, params = spec.require_trainable()
    start = _training_start(spec, until)
    panel, first_row = past_bars(market_data, spec, _training_want(spec), start, until, _warm_up(spec))
    if first_row >= len(panel):
        raise InputError("The feed has no bars to train on from before the start. Give `model`, or start later.")
    panel = _moved(panel, panel[-1:].listed().symbols)  # or else Training would copy these beside the whole
    gc.collect()
    release_memory()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "training.lock"):  # a killed daemon's trainer may not have noticed yet
        training = Training(
            name, panel, first_row, terms=spec.settings, seeds=seeds, owns_bars=True, has_memory_limit=True
        )
        train_into(None, agent_cls, params, training).save(folder)  # no checkpoint: after a kill it starts again
        return Model.load(folder)


def _training_want(spec: AccountSpec) -> Want:
    _, agent_cls, params = spec.require_trainable()
    return spec.want(DataNeeds.to_train(agent_cls, params))


def _warm_up(spec: AccountSpec) -> int:
    _, agent_cls, params = spec.require_trainable()
    return agent_cls.training_history(params)


def _training_start(spec: AccountSpec, until: float) -> float:
    market = spec.settings.market
    days_before = days_trained(spec.settings.train_days, spec.interval) - 1
    return midnight(date_of_close(until, market), market) - DAY * days_before
