"""The inputs of a training run, and the entry point that trains an agent and saves its model. It loads no torch."""

import math
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..agent import AdjustableSettings, LearningAgent
from ..arguments import Progress
from ..broker.broker import Broker
from ..broker.terms import Terms
from ..errors import InputError, gpu_memory_errors, join_names
from ..fileio import write_atomically
from ..market.panel import Panel
from ..market.times import day_date, day_number, interval_name
from ..memory import discard
from ..metrics.performance import Performance
from ..secrets import is_masked
from .checkpoint import OTHER_FOLDER, Checkpointer
from .model import MANIFEST, Manifest, Model

DEFAULT_SEEDS = 5
CURVES = "training.csv"
OUT_OF_TIME = "the budget ran out"


class TooLittleData(InputError):
    """Raised when a span is too short to train on. `evaluate` skips such a fold, or answers `too little data`."""


@dataclass(frozen=True)
class Training:
    """Everything that an agent's `train` is given: the data and its span, the terms, the seeds, and where to save."""

    agent: str
    panel: Panel  # ends with the span, so later data cannot matter
    first_row: int  # earlier rows are warm-up
    validate_from: date | None = None
    terms: Terms = field(default_factory=Terms)
    seeds: Sequence[int] = (0,)
    device: str = "auto"
    deadline: float = math.inf  # on time.monotonic()
    folder: Path | None = None  # for the checkpoint and the training curves
    progress: Progress = lambda done, total, remark: None
    resumes: bool = True  # from a checkpoint in `folder`; otherwise what is there is replaced
    adjusts: bool = False  # lets the settings that are `adjustable` differ from the checkpoint's
    owns_bars: bool = False  # nothing else will read the panel's bars, so `release_before` may destroy them
    has_memory_limit: bool = False  # so it should not spend memory to gain speed
    kept: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)  # the newest `curves` that were saved

    def __post_init__(self) -> None:
        # Symbols that list after the span are dropped, since even their names would be look-ahead.
        object.__setattr__(self, "panel", self.panel.listed().read_only())

    @cached_property
    def fingerprint(self) -> str:
        return self.panel.fingerprint()

    def release_before(self, row: int) -> None:
        """Promise that the bars before `row` will not be read again, so that their memory may be freed."""
        if self.owns_bars and row > 0:
            _ = self.fingerprint  # while the bars are whole
            discard(self.panel.bars[:row])

    def split(self, validation_share: float) -> tuple[range, range]:
        """Return the rows to learn from, and those to validate on: from `validate_from`, or else the last fraction."""
        days, end = self.panel.clock["day"], len(self.panel)
        if self.validate_from:
            boundary = int(days.searchsorted(day_number(self.validate_from)))
            if not self.first_row < boundary < end:
                raise InputError(
                    f"--validate-from {self.validate_from} lies outside the span. Choose a date after "
                    f"{self._date(self.first_row)} and up to {self._date(-1)}."
                )
        else:
            boundary = end - int((end - self.first_row) * validation_share)
            boundary = int(days.searchsorted(days[boundary])) if boundary < end else end
        return range(self.first_row, boundary), range(boundary, end)

    def seeds_in_time(self) -> Iterator[int]:
        """Yield the seeds in turn and report the progress. After the first, stop once the deadline has passed."""
        for done, seed in enumerate(self.seeds):
            if done and time.monotonic() > self.deadline:
                return
            self.progress(done, len(self.seeds), f"seed {seed}")
            yield seed

    def identity(self, params: AdjustableSettings) -> dict[str, Any]:
        """Return what must match for a checkpoint to be resumed, and under `adjustable` the settings that need not."""
        fixed = params.model_dump(mode="json", exclude={"rounds", "steps", "episodes"})
        adjustable = {name: fixed.pop(name) for name in params.adjustable}
        return {
            "agent": self.agent,
            "data": self.fingerprint,
            "span": [self.first_row, str(self.validate_from)],
            "terms": self.terms.model_dump(mode="json"),
            "seeds": list(self.seeds),
            "params": fixed,
            "adjustable": adjustable,
        }

    def checkpointer(self, params: AdjustableSettings) -> Checkpointer:
        """Return the checkpointer for `folder`, holding the folder's checkpoint if this training resumes one."""
        return Checkpointer(self.folder, self.identity(params) if self.folder else {}, self.resumes)

    def save_curves(self, steps: np.ndarray, curves: np.ndarray, names: Sequence[str]) -> None:
        """Keep the training curves, an array of steps × seeds × names, and write them to `folder` if there is one."""
        index = pd.MultiIndex.from_product([steps, self.seeds], names=["step", "seed"])
        table = pd.DataFrame(curves.reshape(-1, len(names)), index, list(names))
        self.kept["curves"] = table.reset_index()
        if self.folder:
            write_atomically(self.folder / CURVES, table.to_csv(float_format="%.5g").encode())

    def model(self, params: BaseModel, validation: range, tensors: Any, **learned: Any) -> Model:
        """Return the trained model. `learned` may give its manifest's `features`, `steps`, `metrics` and `facts`.

        `tensors` is a dict of arrays, torch modules, state dicts and other libraries' fitted models, or one of those.
        """
        manifest = Manifest(
            agent=self.agent,
            params=params.model_dump(mode="json"),
            market=self.panel.market,
            interval=interval_name(self.panel.interval),
            fingerprint=self.fingerprint,
            first=self._date(self.first_row),
            last=self._date(-1),
            validate_from=self._date(validation.start) if validation else None,
            seeds=list(self.seeds),
            **{"features": [], "steps": 1, "metrics": {}, "facts": {}, **learned},
        )
        return Model(manifest, tensors, {name: value for name, value in params if is_masked(manifest.params.get(name))})

    def _date(self, row: int) -> date:
        return day_date(self.panel.clock["day"][row])


def account_metrics(span: str, broker: Broker) -> dict[str, list[float]]:
    """Return lists of the accounts' returns, Sharpe ratios and fills, under keys such as "`span` return"."""
    results = [Performance.of(account, broker.initial_cash, broker.panel.market) for account in broker.accounts]
    fields = {"return": "total_return", "Sharpe": "sharpe", "fills": "fills"}
    return {f"{span} {label}": [getattr(result, name) for result in results] for label, name in fields.items()}


def constant_policy_warning(behaviours: Sequence[str]) -> str:
    """Return a warning if any seed's behaviour is a phrase such as "stays flat", or "" if all of them are empty."""
    constant = [behaviour for behaviour in behaviours if behaviour]
    if not constant:
        return ""
    return (
        f"Warning: the policy is constant for {len(constant)} of {len(behaviours)} seeds: it "
        f"{' or '.join(dict.fromkeys(constant))}. It has found no pattern that pays, or needs more training."
    )


def divergence_error(learning_rate: float) -> InputError:
    return InputError(f"Training diverged at learning_rate = {learning_rate}. Set a lower one.")


@gpu_memory_errors()
def train_into(
    folder: Path | None, agent_cls: type[LearningAgent], params: AdjustableSettings, training: Training
) -> Model:
    """Train an agent and return its model, which is also saved if there is a `folder`."""
    agent_cls.check_training(params, training.panel.market, training.panel.symbols)
    params = agent_cls.training_params(params, training.panel.symbols)
    seed = getattr(params, "seed", None)
    if seed not in (None, *training.seeds):
        raise InputError(f"--set seed={seed} picks one of a model's seeds to trade. To train, use --seed {seed}.")
    if folder is None:
        return agent_cls.train(params, training)
    identity = training.identity(params)
    if training.resumes:
        _require_resumable(folder, identity, training.adjusts)
    model = agent_cls.train(params, training)
    if not model.manifest.steps:  # nothing was learned, so nothing has replaced an older checkpoint
        Checkpointer(folder, identity, resume=False).save({})
    model.save(folder)
    return model


def _require_resumable(folder: Path, identity: dict[str, Any], may_adjust: bool) -> None:
    checkpointer = Checkpointer(folder, identity, resume=True)
    if not checkpointer.resumed and (folder / MANIFEST).exists():
        raise InputError(f"{folder} already holds a model. {OTHER_FOLDER}")
    if checkpointer.adjusted_params and not may_adjust:
        raise InputError(
            f"{folder} holds a training with other params ({join_names(checkpointer.adjusted_params)}). Pass --adjust "
            "to go on from it with these, choose another --out, or pass --overwrite to start again."
        )


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Run torch, if it is loaded, on one thread inside the block, and restore its thread count afterwards.

    A sum's last bits depend on the number of threads, and threads cost a small network more than they give.
    """
    torch = sys.modules.get("torch")
    if torch is None or torch.get_num_threads() == 1:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, numpy and any loaded torch inside the block, and restore them afterwards.

    Torch also runs on one thread, so that a fit repeats to the bit.
    """
    torch = sys.modules.get("torch")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]) if torch else nullcontext(), one_torch_thread():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch:
            torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
