"""Checks on a loaded model, which may be a stranger's. They come before anything is built from it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import ConfigDict, Field

from ..errors import InputError
from ..settings import StrictModel, validated
from .model import Model

if TYPE_CHECKING:
    from torch import nn

WEIGHTS_MISMATCH = "The model's weights do not fit its manifest. Train it again."
_MAX_WEIGHT = 1e12

Rate = Annotated[float, Field(ge=0, le=1e6)]
Scale = Annotated[float, Field(ge=1e-15, le=1e15)]


class Facts(StrictModel):
    """What an agent reads from its manifest's `facts`. It takes them as they stand, so none is converted."""

    model_config = ConfigDict(extra="ignore", strict=True)
    summary: str = ""
    warning: str = ""


def require_facts(model: Model, kind: type[Facts]) -> None:
    validated(kind, model.manifest.facts, "The model's manifest is damaged, in facts", "Train it again.")


def require_weights(model: Model, one_seed: "nn.Module") -> None:
    """Only one seed's network is built for this, so a small file cannot claim a huge one for hundreds."""
    seeds = len(model.manifest.seeds)
    require_tensors(model, {name: (seeds, *tensor.shape[1:]) for name, tensor in one_seed.state_dict().items()})


def require_tensors(model: Model, shapes: Mapping[str, tuple[int, ...]], largest: float = _MAX_WEIGHT) -> None:
    for name, shape in shapes.items():
        tensor = model.tensors.get(name)
        if tensor is None or tensor.shape != shape or tensor.dtype.kind not in "fb":
            raise InputError(WEIGHTS_MISMATCH)
        if not (np.abs(tensor, dtype=float) <= largest).all():
            raise InputError(WEIGHTS_MISMATCH)
