"""What a learning agent is given to train with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from ..agent import AdjustableSettings
from ..broker.terms import Terms
from ..errors import InputError, join_names
from ..market.panel import Panel
from ..market.times import day_date, day_number, interval_name
from .checkpoint import OTHER_FOLDER, changed_params, load_checkpoint, save_checkpoint
from .model import MANIFEST, Manifest, Model

if TYPE_CHECKING:
    from ..agent import LearningAgent

DEFAULT_SEEDS = 5
CURVES = "training.csv"

Progress = Callable[[int, int, str], None]  # steps done, the most there will be, and a remark


class TooLittleData(InputError):
    """A longer span would do. `evaluate` leaves out such a fold, or gives the verdict `too little data`."""


@dataclass(frozen=True)
class Training:
    agent: str
    panel: Panel  # ends with the span, so later data cannot matter
    first_row: int  # earlier rows are warm-up
    validate_from: date | None = None
    terms: Terms = field(default_factory=Terms)
    seeds: Sequence[int] = (0,)
    device: str = "auto"
    deadline: float = math.inf  # on time.monotonic()
    folder: Path | None = None  # for the checkpoint and the training curves
    progress: Progress = lambda done, most, remark: None
    resumes: bool = True  # from a checkpoint in `folder`; otherwise what is there is replaced
    adjusts: bool = False  # lets the settings that are `adjustable` differ from the checkpoint's

    def __post_init__(self) -> None:
        # That a stock will list is news from the future.
        object.__setattr__(self, "panel", self.panel.listed().read_only())

    def split(self, validation_share: float) -> tuple[range, range]:
        """The rows to learn from, and the later ones to validate on. They part between two sessions."""
        days, end = self.panel.clock["day"], len(self.panel)
        if self.validate_from:
            border = int(days.searchsorted(day_number(self.validate_from)))
            if not self.first_row < border < end:
                raise InputError(
                    f"--validate-from {self.validate_from} lies outside the span. Choose a date after "
                    f"{self._date(self.first_row)} and up to {self._date(-1)}."
                )
        else:
            border = end - int((end - self.first_row) * validation_share)
            border = int(days.searchsorted(days[border])) if border < end else end
        return range(self.first_row, border), range(border, end)

    def identity(self, params: AdjustableSettings) -> dict[str, Any]:
        """What must be the same for a checkpoint to be resumed, and the settings that are `adjustable`."""
        fixed = params.model_dump(mode="json", exclude={"rounds", "steps"})
        adjustable = {name: fixed.pop(name) for name in params.adjustable}
        return {
            "agent": self.agent,
            "data": self.panel.fingerprint(),
            "span": [self.first_row, str(self.validate_from)],
            "terms": self.terms.model_dump(mode="json"),
            "seeds": list(self.seeds),
            "params": fixed,
            "adjustable": adjustable,
        }

    def model(self, params: BaseModel, validation: range, tensors: dict[str, np.ndarray], **learned: Any) -> Model:
        """`learned` gives the manifest's `features`, `steps`, `metrics` and `facts`."""
        manifest = Manifest(
            agent=self.agent,
            params=params.model_dump(mode="json"),
            market=self.panel.market,
            interval=interval_name(self.panel.interval),
            fingerprint=self.panel.fingerprint(),
            first=self._date(self.first_row),
            last=self._date(-1),
            validate_from=self._date(validation.start) if validation else None,
            seeds=list(self.seeds),
            **learned,
        )
        return Model(manifest, tensors)

    def _date(self, row: int) -> date:
        return day_date(self.panel.clock["day"][row])


def constant_policy_warning(habits: Sequence[str]) -> str:
    """`habits` says for each seed what it does whatever the market does, or nothing if it reacts."""
    if not (fixed := [habit for habit in habits if habit]):
        return ""
    return (
        f"Warning: the policy is constant for {len(fixed)} of {len(habits)} seeds: it "
        f"{' or '.join(dict.fromkeys(fixed))}. It has found no pattern that pays, or needs more training."
    )


def train_into(
    folder: Path | None, kind: "type[LearningAgent]", params: AdjustableSettings, training: Training
) -> Model:
    """Train, and save if there is a `folder`. Another training's model is replaced only if this does not resume."""
    kind.check_training(params, training.panel.market, training.panel.symbols)
    if (seed := getattr(params, "seed", None)) not in (None, *training.seeds):
        raise InputError(f"--set seed={seed} picks one of a model's seeds to trade. To train, use --seed {seed}.")
    if folder is None:
        return kind.train(params, training)
    identity = training.identity(params)
    resumed = training.resumes and load_checkpoint(folder, identity) is not None
    if training.resumes and not resumed and (folder / MANIFEST).exists():
        raise InputError(f"{folder} already holds a model. {OTHER_FOLDER}")
    if resumed and not training.adjusts and (changed := changed_params(folder, identity)):
        raise InputError(
            f"{folder} holds a training with other params ({join_names(changed)}). Pass --adjust to go on from it with "
            "these, choose another --out, or pass --overwrite to start again."
        )
    model = kind.train(params, training)
    if not model.manifest.steps:  # nothing was learned, so nothing has replaced an older checkpoint
        save_checkpoint(folder, identity, {})
    model.save(folder)
    return model
