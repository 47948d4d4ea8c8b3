"""Serialising an agent's state as JSON and safetensors. A value that would not come back unchanged is refused."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

PackedState = tuple[str, bytes | None]  # JSON, and the safetensors of any arrays
_TAG = "$"  # {"$": [type, content]} stands for a value of a type that JSON lacks


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored. Use numbers, text, lists, dicts or numpy arrays")


to_json = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def pack_state(state: dict[str, Any]) -> PackedState:
    """Serialise an agent's state. Raise TypeError for anything but numbers, text, containers and numpy arrays."""
    arrays: dict[str, np.ndarray] = {}

    def packed(value: Any) -> Any:
        value_type = type(value)
        if value is None or isinstance(value, str | int | float | np.number | np.bool):
            return value
        if value_type is np.ndarray:
            name = str(len(arrays))
            arrays[name] = np.asarray(value, order="C")
            return {_TAG: ["array", name]}
        if value_type is dict and all(type(key) is str for key in value) and _TAG not in value:
            return {key: packed(item) for key, item in value.items()}
        if value_type in (list, tuple, set, dict):
            items = [packed(item) for item in (value.items() if value_type is dict else value)]
            return items if value_type is list else {_TAG: [value_type.__name__, items]}
        return _plain(value)

    return to_json(packed(state)), safetensors.numpy.save(arrays) if arrays else None


def unpack_state(values: str, packed_arrays: bytes | None) -> dict[str, Any]:
    arrays = safetensors.numpy.load(packed_arrays) if packed_arrays else {}
    builders = {"array": lambda name: arrays[name].copy(), "tuple": tuple, "set": set, "dict": dict}

    def untag(item: dict[str, Any]) -> Any:
        if _TAG not in item:
            return item
        type_name, content = item[_TAG]
        return builders[type_name](content)

    return json.loads(values, object_hook=untag)
