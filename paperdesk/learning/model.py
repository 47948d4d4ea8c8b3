"""A model is a folder: safetensors weights and a JSON manifest. Loading one runs no code."""

import json
import re
from dataclasses import dataclass, field
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from ..errors import InputError
from ..fileio import write_atomically
from ..files.limits import require_within
from ..market.times import parse_interval
from ..market.venues import Market
from ..settings import StrictModel, validated

FORMAT = 1
MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"
MAX_BYTES = {MANIFEST: 20_000_000, WEIGHTS: 4_000_000_000}
MAX_SEEDS = 256
_FIX = "Give a folder that `paperdesk train --out` wrote, or train again."


class Manifest(StrictModel):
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


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    tensors: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return sha256(self.manifest.model_dump_json().encode() + self._weights).hexdigest()[:12]

    def facts(self, *names: str) -> list[Any]:
        if missing := [name for name in names if name not in self.manifest.facts]:
            raise InputError(f"The model's manifest lacks the fact {missing[0]!r}, so it is damaged. Train it again.")
        return [self.manifest.facts[name] for name in names]

    @property
    def _weights(self) -> bytes:
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in self.tensors.items()})

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        weights = self._weights
        manifest = self.manifest.model_dump(mode="json") | {"weights_sha256": sha256(weights).hexdigest()}
        write_atomically(folder / WEIGHTS, weights)
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())

    @classmethod
    def load(cls, folder: Path, fix: str = _FIX) -> Self:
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
        if fault := _fault_in(manifest):
            raise InputError(f"{folder / MANIFEST} is damaged ({fault}). {fix}")
        return cls(manifest, tensors)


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


def _fault_in(manifest: Manifest) -> str:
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
