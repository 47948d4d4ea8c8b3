"""Where training stood, kept beside the model so that it can go on."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..errors import InputError, join_names
from ..fileio import write_atomically

CHECKPOINT = "checkpoint.safetensors"
OTHER_FOLDER = "Choose another --out, or pass --overwrite to start again."


def save_checkpoint(folder: Path, identity: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_atomically(folder / CHECKPOINT, safetensors.numpy.save(packed, {"identity": json.dumps(identity)}))


def load_checkpoint(folder: Path, identity: dict[str, Any]) -> dict[str, np.ndarray] | None:
    """The folder's checkpoint, if it has one. One from another training is refused, not overwritten."""
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        theirs, arrays = _stored_identity(path), safetensors.numpy.load_file(path)
        keys = _changed(theirs, identity["params"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). {OTHER_FOLDER}") from None
    differences = [name for name in identity.keys() - {"params", "adjustable"} if theirs.get(name) != identity[name]]
    if differences := sorted(differences) + [f"params ({join_names(keys)})"] * bool(keys):
        raise InputError(f"{folder} holds a training with other {' and '.join(differences)}. {OTHER_FOLDER}")
    return arrays


def changed_params(folder: Path, identity: dict[str, Any]) -> list[str]:
    """The adjustable settings that differ from those of the folder's checkpoint."""
    return _changed(_stored_identity(folder / CHECKPOINT), identity["adjustable"])


def _stored_identity(path: Path) -> dict[str, Any]:
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["identity"])


def _changed(stored: dict[str, Any], params: dict[str, Any]) -> list[str]:
    """A setting that was added since the checkpoint's release is no change."""
    theirs = stored["params"] | stored.get("adjustable", {})
    return [name for name, value in params.items() if theirs.get(name, value) != value]
