"""Turns what an agent has learned into a model's named arrays, and back. Nothing is pickled, and no code is stored."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import InputError

SOLE_NAME = "model"  # of a model that was given without a name
_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefd"))  # those that safetensors holds


def tensors_of(learned: Any, examples: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return the arrays for a dict of arrays, torch modules, state dicts and fitted models, or for one such value.

    Raise InputError for what cannot be stored. A fitted model's arrays are tested on the `examples`, if any.
    """
    tensors = {}
    for name, value in learned.items() if isinstance(learned, Mapping) else [(SOLE_NAME, learned)]:
        if not isinstance(name, str):
            raise InputError(f"A model's tensor is named {name!r:.60}. Name it with text.")
        is_plain = isinstance(value, np.ndarray) and value.dtype in _DTYPES
        tensors |= {name: value} if is_plain else _named_arrays(name, value, examples)
    return tensors


def _named_arrays(name: str, value: Any, examples: np.ndarray | None) -> dict[str, np.ndarray]:
    # These load numba, which listing or copying a model does without.
    from .predictors.converting import STORABLE, library_of, to_predictor
    from .predictors.predictor import Predictor

    if isinstance(value, Predictor) or library_of(value):
        return (value if isinstance(value, Predictor) else to_predictor(value, examples)).tensors(name)
    if is_torch_module(value):
        value = value.state_dict()
    if isinstance(value, Mapping):
        return tensors_of({f"{name}.{key}": part for key, part in value.items()}, examples)
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True).copy()
    try:
        if (array := np.asarray(value)).dtype in _DTYPES:
            return {name: array}
    except ValueError:  # lists of unequal lengths
        pass
    raise InputError(
        f"The model's {name!r} is a {type(value).__name__} that holds no plain numbers, and nothing is pickled. "
        f"{STORABLE} Text belongs in `facts`."
    )


def is_torch_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def load_into(module: Any, tensors: Mapping[str, np.ndarray], name: str) -> None:
    """Copy the arrays stored under `name` into a torch module, to evaluate. Raise ValueError unless they fit it."""
    import torch

    stored = {key.removeprefix(f"{name}."): array for key, array in tensors.items() if key.startswith(f"{name}.")}
    state = {}
    for key, own in module.state_dict().items():
        # A state dict that was stored as a whole has no name before its keys.
        array = stored.pop(key, tensors.get(key) if name == SOLE_NAME else None)
        if array is None or array.shape != (tuple(own.shape) or array.shape) or array.size != own.numel():
            raise ValueError(f"the module's {key} is missing or has another shape")
        if not np.isfinite(array).all():
            raise ValueError(f"{key} is not finite")
        state[key] = torch.tensor(array).reshape(own.shape)  # a single number is stored with one axis
    if stored:
        raise ValueError(f"the module has no {next(iter(stored))[:100]}")
    module.load_state_dict(state)
    module.eval()
