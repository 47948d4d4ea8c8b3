"""Trained models, each stored as a folder of safetensors weights and a JSON manifest.

A model may be a stranger's, so loading one runs no code, and an agent checks it before building anything from it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, Field

from ..display import Displayed, TextTable
from ..errors import InputError, join_names
from ..fileio import write_atomically
from ..files.limits import require_within
from ..market.times import parse_interval
from ..market.venues import Market
from ..redaction import Redactor
from ..secrets import find_secrets, is_masked, without_secrets
from ..settings import StrictModel, validated
from .tensors import SOLE_NAME, load_into, tensors_of

if TYPE_CHECKING:
    from .predictors.predictor import Predictor

Module = TypeVar("Module")

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

FORMAT = 1
MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"
MAX_BYTES = {MANIFEST: 20_000_000, WEIGHTS: 4_000_000_000}
MAX_SEEDS = 256
_REMEDY = "Give a folder that `paperdesk train --out` wrote, or train again."

HELD_OUT = "held_out"  # the fact that is true if the validation chose nothing, and only measured
_FLATTERED = "These figures helped to choose the model, so they flatter it. Replay later dates."
_NOT_FLATTERED = "These figures are from dates that the fit had not seen. Replay later dates."
WEIGHTS_MISMATCH = "The model's weights do not fit its manifest. Train it again."
_MAX_WEIGHT = 1e12
_WORD = re.compile(r"[A-Za-z_]{1,11}")

Rate = Annotated[float, Field(ge=0, le=1e6)]  # a cost
Scale = Annotated[float, Field(ge=1e-15, le=1e15)]  # a number that is safe to divide by


class Manifest(StrictModel):
    """The record of which agent trained a model, with what settings, on what data, and with what results."""

    may_hold_secrets: ClassVar[bool] = False
    format: int = FORMAT
    agent: str
    params: dict[str, Any]
    features: list[str]
    market: Market
    interval: str
    fingerprint: str  # of the bars and series that training could see
    first: date
    last: date
    validate_from: date | None
    seeds: list[int]
    steps: int
    metrics: dict[str, list[float]]  # a value for each seed
    facts: dict[str, Any]  # whatever else the agent learned


@dataclass(frozen=True, repr=False)
class Model(Displayed):
    """A trained model: its manifest and its named weight arrays.

    The manifest's secret parameters are masked. Their values are in `secrets`, which is neither saved nor hashed.
    """

    manifest: Manifest
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    secrets: dict[str, Any] = field(default_factory=dict, compare=False)
    curves: "pd.DataFrame | None" = field(default=None, compare=False)  # of its training, if `api.train` returned it

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensors", tensors_of(self.tensors))
        given = self.manifest.params
        params = without_secrets(given)
        if not is_masked(params):
            return
        secrets = {name: value for name, value in given.items() if any(find_secrets({name: value}))} | self.secrets
        manifest = self.manifest.model_copy(update={"params": params})
        object.__setattr__(self, "secrets", secrets)
        object.__setattr__(self, "manifest", without_secret_facts(manifest, Redactor(find_secrets(secrets))))

    @property
    def digest(self) -> str:
        """A short hash of the manifest and the weights, which identifies the model."""
        return digest_of(self.manifest, self._weight_bytes)

    @property
    def title(self) -> str:
        return f"A model of {self.manifest.agent}, trained on {self.manifest.first} to {self.manifest.last}"

    @property
    def caveat(self) -> str:
        """A sentence on how far the figures of its validation can be trusted."""
        return _NOT_FLATTERED if self.manifest.facts.get(HELD_OUT) else _FLATTERED

    def remarks(self) -> list[str]:
        remarks = [str(self.manifest.facts[key]) for key in ("summary", "warning") if self.manifest.facts.get(key)]
        return [*remarks, self.caveat] if self.manifest.metrics else remarks

    def plot(self) -> "Figure":
        """Return a chart of the curves of the model's training, with a line for each seed."""
        from ..reporting.charts import titled
        from ..reporting.result_charts import training_chart

        if self.curves is None:
            raise InputError(
                "This model has no curves to draw. Only one that `api.train` has just trained in steps has them. "
                "Plot a replay of it, or open training.html in its folder."
            )
        return titled(training_chart(self.curves), self.title)

    def _headline(self) -> str:
        manifest = self.manifest
        return (
            f"{manifest.interval} {manifest.market} bars, {manifest.steps:,} steps, seeds {join_names(manifest.seeds)}"
        )

    def _tables(self) -> list[TextTable]:
        rows = [[name, *(f"{value:,.4g}" for value in values)] for name, values in self.manifest.metrics.items()]
        return [TextTable(["Seed", *map(str, self.manifest.seeds)], rows)]

    def select_seeds(self, seed: int | None) -> slice:
        """Return the slice of the weights' seed axis that holds the seed numbered `seed`, or all if it is None."""
        if seed is None:
            return slice(None)
        seeds = self.manifest.seeds
        if seed not in seeds:
            raise InputError(f"seed = {seed}: the model was trained with {join_names(seeds)}. Choose one of them.")
        return slice(seeds.index(seed), seeds.index(seed) + 1)

    def predictor(self, name: str = SOLE_NAME) -> "Predictor":
        """Return the scikit-learn, LightGBM, XGBoost or stable-baselines3 model that was stored under this name.

        It is checked first, which takes time, so an agent calls this once.
        """
        from .predictors.predictor import Predictor

        try:
            return Predictor.from_tensors(self.tensors, name)
        except ValueError as error:
            raise InputError(f"The model has no sound predictor {name!r} ({error}). Train it again.") from None

    def load_module(self, module: Module, name: str = SOLE_NAME) -> Module:
        """Load the torch weights that were stored under this name into a module, and return it in evaluation mode."""
        try:
            load_into(module, self.tensors, name)
        except ValueError as error:
            raise InputError(f"The model's weights {name!r} do not fit the module: {error}. Train it again.") from None
        return module

    @property
    def _weight_bytes(self) -> bytes:
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in self.tensors.items()})

    def save(self, folder: Path | str) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        weights = self._weight_bytes
        manifest = self.manifest.model_dump(mode="json") | {"weights_sha256": sha256(weights).hexdigest()}
        write_atomically(folder / WEIGHTS, weights)
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())

    @classmethod
    def load(cls, folder: Path, fix: str = _REMEDY) -> Self:
        """Read the model in a folder, or raise InputError. The advice `fix` ends the message on a damaged file."""
        try:
            fields = json.loads(_read(folder, MANIFEST, fix))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{folder / MANIFEST} is damaged ({error}). {fix}") from None
        if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
            raise InputError(f"{folder / MANIFEST} is not a model's manifest. {fix}")
        if fields["format"] > FORMAT:
            raise InputError(
                f"{folder} has model format {fields['format']}, and this release reads up to {FORMAT}. "
                "Upgrade paperdesk."
            )
        weights = _read(folder, WEIGHTS, fix)
        try:
            if fields.pop("weights_sha256", None) != sha256(weights).hexdigest():
                raise ValueError("it does not match the manifest's checksum")
            tensors = safetensors.numpy.load(weights)
        except (ValueError, KeyError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder / WEIGHTS} is damaged ({error}). {fix}") from None
        manifest = validated(Manifest, fields, str(folder / MANIFEST))
        if defect := _find_defect(manifest):
            raise InputError(f"{folder / MANIFEST} is damaged ({defect}). {fix}")
        return cls(manifest, tensors)


def digest_of(manifest: Manifest, weights: bytes) -> str:
    return sha256(manifest.model_dump_json().encode() + weights).hexdigest()[:12]


def without_secret_facts(manifest: Manifest, secrets: Redactor) -> Manifest:
    """Return the manifest with the secrets masked where its facts repeat them.

    A short word is left, since a parameter named `key` may hold a column's name, which the agent needs to trade.
    """
    keys = Redactor((label, text) for text, label in secrets.labels.items() if not _WORD.fullmatch(text))
    return manifest.model_copy(update={"facts": keys.data(manifest.facts)})


def _read(folder: Path, name: str, fix: str) -> bytes:
    path = folder / name
    try:
        size = path.stat().st_size
        if not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
            raise InputError(f"{path} is not a plain file of the model's own folder. Copy the file itself there.")
        require_within(path, size, MAX_BYTES[name], "bytes", fix)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). {fix}") from None


def _find_defect(manifest: Manifest) -> str:
    # A name such as file.py:Class would have code run, wherever a model's agent is looked up.
    if not re.fullmatch(r"\w[\w.-]{0,99}", manifest.agent):
        return f"{manifest.agent[:60]!r} is not the name of an agent"
    seeds = manifest.seeds
    if not (0 < len(seeds) == len(set(seeds)) <= MAX_SEEDS and all(0 <= seed < 2**63 for seed in seeds)):
        return f"it needs 1 to {MAX_SEEDS} different seeds, none of them negative"
    for key, value in manifest.params.items():
        if isinstance(value, int) and abs(value) >= 2**62:
            return f"{key[:60]} is too large"
    try:
        parse_interval(manifest.interval)
        manifest.model_dump_json()
    except (InputError, ValueError):
        return "its interval, or some text or nesting in it, is unreadable"
    return ""


class ManifestFacts(StrictModel):
    """The base of an agent's schema for its manifest's `facts`. A value of the wrong type is refused, not converted."""

    model_config = ConfigDict(extra="ignore", strict=True)
    may_hold_secrets: ClassVar[bool] = False
    summary: str = ""
    warning: str = ""


AgentFacts = TypeVar("AgentFacts", bound=ManifestFacts)


def read_facts(model: Model, schema: type[AgentFacts]) -> AgentFacts:
    """Return the manifest's `facts` as an instance of `schema`. Raise InputError if they do not fit it."""
    return validated(schema, model.manifest.facts, "The model's manifest is damaged, in facts", "Train it again.")


def require_features(model: Model, names: Sequence[str]) -> None:
    """Raise InputError unless the model was trained on exactly these features, in this order."""
    trained = model.manifest.features
    if trained != list(names):
        diff = join_names(sorted(set(trained) ^ set(names))) or "their order"
        raise InputError(f"The model was trained on other features than the agent computes ({diff}). Train it again.")


def require_tensors(model: Model, shapes: Mapping[str, tuple[int, ...]], limit: float = _MAX_WEIGHT) -> None:
    """Raise InputError unless the model has float or boolean tensors of these shapes, with no value beyond ±`limit`."""
    for name, shape in shapes.items():
        tensor = model.tensors.get(name)
        if tensor is None or tensor.shape != shape or tensor.dtype.kind not in "fb":
            raise InputError(WEIGHTS_MISMATCH)
        if not (np.abs(tensor, dtype=float) <= limit).all():
            raise InputError(WEIGHTS_MISMATCH)
