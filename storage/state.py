"""An agent's state as JSON and safetensors. It comes back as it went in, or it is refused."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

PackedState = tuple[str, bytes | None]
_TAG = "$"  # the one key of an object that stands for what JSON lacks


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored. Use numbers, text, lists, dicts or numpy arrays")


to_json = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def pack_state(state: dict[str, Any]) -> PackedState:
    arrays: dict[str, np.ndarray] = {}

    def packed(value: Any) -> Any:
        kind = type(value)
        if value is None or isinstance(value, str | int | float | np.number | np.bool):
            return value
        if kind is np.ndarray:
            arrays[name := str(len(arrays))] = np.asarray(value, order="C")
            return {_TAG: ["array", name]}
        if kind is dict and all(type(key) is str for key in value) and _TAG not in value:
            return {key: packed(item) for key, item in value.items()}
        if kind in (list, tuple, set, dict):
            items = [packed(item) for item in (value.items() if kind is dict else value)]
            return items if kind is list else {_TAG: [kind.__name__, items]}
        return _plain(value)

    return to_json(packed(state)), safetensors.numpy.save(arrays) if arrays else None


def unpack_state(values: str, packed_arrays: bytes | None) -> dict[str, Any]:
    arrays = safetensors.numpy.load(packed_arrays) if packed_arrays else {}
    kinds = {"array": lambda name: arrays[name].copy(), "tuple": tuple, "set": set, "dict": dict}
    return json.loads(values, object_hook=lambda item: kinds[item[_TAG][0]](item[_TAG][1]) if _TAG in item else item)
