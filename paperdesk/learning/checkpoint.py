"""Where training stood, kept beside the model so that it can go on."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..atomic import write_atomically
from ..errors import InputError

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
        with safetensors.safe_open(path, "numpy") as file:
            theirs = json.loads(file.metadata()["identity"])
        arrays = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). {OTHER_FOLDER}") from None
    if differences := [name for name, value in identity.items() if theirs.get(name) != value]:
        raise InputError(f"{folder} holds a training with other {' and '.join(differences)}. {OTHER_FOLDER}")
    return arrays
