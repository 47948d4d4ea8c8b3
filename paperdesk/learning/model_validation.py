"""Checks on a loaded model, which may be a stranger's. An agent runs them before it builds anything from it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypeVar

import numpy as np
from pydantic import ConfigDict, Field

from ..errors import InputError, join_names
from ..settings import StrictModel, validated
from .model import Model

WEIGHTS_MISMATCH = "The model's weights do not fit its manifest. Train it again."
_MAX_WEIGHT = 1e12

Rate = Annotated[float, Field(ge=0, le=1e6)]  # a cost
Scale = Annotated[float, Field(ge=1e-15, le=1e15)]  # a number that is safe to divide by


class Facts(StrictModel):
    """The base of an agent's schema for its manifest's `facts`. A value of the wrong type is refused, not converted."""

    model_config = ConfigDict(extra="ignore", strict=True)
    summary: str = ""
    warning: str = ""


AgentFacts = TypeVar("AgentFacts", bound=Facts)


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
