"""What a training run keeps as it goes: a checkpoint from which to resume, and each seed's best weights."""

import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from ..errors import InputError, join_names
from ..fileio import write_atomically
from ..secrets import without_secrets

if TYPE_CHECKING:
    from torch import Tensor

OTHER_FOLDER = "Choose another --out, or pass --overwrite to start again."
_MAX_TIME_SHARE = 0.05  # of training that periodic saves may take

CHECKPOINT = "checkpoint.safetensors"
STOPPED_EARLY = "no seed improved on validation any more"


class Checkpointer:
    """Loads and saves the checkpoint in a training's folder. Without a folder, it saves nothing.

    `identity` comes from `Training.identity`. A checkpoint with another one is refused, and not overwritten.
    """

    def __init__(self, folder: Path | None, identity: dict[str, Any], resume: bool) -> None:
        self._path = folder and folder / CHECKPOINT
        self._identity = identity
        self._saved_at = time.monotonic()
        self._save_seconds = 0.0
        self.arrays: dict[str, np.ndarray] = {}
        self.resumed = False
        self.adjusted_params: list[str] = []  # the adjustable settings that differ from the checkpoint's
        if resume and self._path and self._path.exists():
            self._load(self._path)

    def save(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Write the checkpoint, if there is a folder, with these arrays added or replacing those of the same names."""
        if self._path:
            self.arrays |= arrays
            packed = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, safetensors.numpy.save(packed, {"identity": json.dumps(self._identity)}))

    def save_if_due(self, snapshot: Callable[[], Mapping[str, np.ndarray]], seconds: float) -> None:
        """Save the result of `snapshot` if `seconds` have passed since the last time, or longer if saving is slow."""
        now = time.monotonic()
        if self._path and now - self._saved_at > max(seconds, self._save_seconds / _MAX_TIME_SHARE):
            self.save(snapshot())
            self._saved_at = now
            self._save_seconds = time.monotonic() - now

    def _load(self, path: Path) -> None:
        try:
            with safetensors.safe_open(path, "numpy") as file:
                stored = json.loads(file.metadata()["identity"])
            self.arrays = safetensors.numpy.load_file(path)
            if differences := " and ".join(_differences(stored, self._identity)):
                raise InputError(f"{path.parent} holds a training with other {differences}. {OTHER_FOLDER}")
            self.adjusted_params = _changed_params(stored["adjustable"], self._identity["adjustable"])
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). {OTHER_FOLDER}") from None
        self.resumed = True


def _differences(stored: dict[str, Any], identity: dict[str, Any]) -> list[str]:
    params = _changed_params(stored["params"], identity["params"])
    parts = sorted(name for name in identity.keys() - {"params", "adjustable"} if stored.get(name) != identity[name])
    return [*parts, f"params ({join_names(params)})"] if params else parts


def _changed_params(stored: dict[str, Any], params: dict[str, Any]) -> list[str]:
    """Return the names of the settings whose stored values differ. One that the checkpoint lacks is no change."""
    stored = params | without_secrets(stored)
    return [name for name, value in params.items() if stored[name] != value]


class EarlyStopping:
    """Keeps each seed's best weights. After `patience` rounds without a better score, that seed's are final.

    `weights` are the tensors that training changes in place. Each has the seed as its first dimension.
    """

    def __init__(self, weights: Mapping[str, "Tensor"], patience: int) -> None:
        self._weights = weights
        self._patience = patience
        self.best_weights = {name: tensor.numpy(force=True).copy() for name, tensor in weights.items()}
        seeds = len(next(iter(weights.values())))
        self.best_scores = np.full(seeds, -np.inf)
        self.rounds_since_best = np.zeros(seeds, np.int64)

    @property
    def active(self) -> np.ndarray:
        """Whether each seed still has patience left."""
        return self.rounds_since_best < self._patience

    def record(self, scores: np.ndarray | None) -> None:
        """Keep the weights of each seed that has patience left and a new best score. With None, keep every seed's."""
        improved = np.ones(len(self.best_scores), bool)
        if scores is not None:
            improved = (scores > self.best_scores) & self.active
            self.best_scores[improved] = scores[improved]
        for name, tensor in self._weights.items():
            self.best_weights[name][improved] = tensor.numpy(force=True)[improved]
        self.rounds_since_best = np.where(improved, 0, self.rounds_since_best + 1)

    def load_best_weights(self) -> None:
        for name, tensor in self._weights.items():
            tensor.copy_(tensor.new_tensor(self.best_weights[name]))
