"""The Predictor, which is a fitted model of another library as a chain of plain steps."""

import re
from collections.abc import Mapping, Sequence
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from .steps import Step

_KINDS = {kind.__name__.lower(): kind for kind in get_args(Step)}
_MAX_WIDTH = 100_000  # columns, so that a small file cannot ask for much memory


class Predictor:
    """Predicts as the model that it was made from did. An example's result never depends on the others in its batch."""

    def __init__(self, inputs: int, steps: Sequence[Step]) -> None:
        """Raise ValueError unless the steps fit each other and this number of inputs."""
        self.inputs, self.steps = inputs, tuple(steps)
        self.outputs = inputs
        for step in steps:
            self.outputs = step.width_after(self.outputs)
            if not 0 < self.outputs <= _MAX_WIDTH:
                raise ValueError("a step has no outputs, or too many")

    def predict(self, x: ArrayLike) -> np.ndarray:
        """Return a number for each row of examples × inputs, or a row of them if the model has several outputs.

        A classifier gives the mean of its classes, weighted by their probabilities: for 0 and 1, the probability of 1.
        """
        values = np.asarray(x, float)
        if values.ndim != 2 or values.shape[1] != self.inputs:
            raise InputError(f"The model takes examples × {self.inputs} inputs, not an array of shape {values.shape}.")
        for step in self.steps:
            values = step(values)
        return values[:, 0] if self.outputs == 1 else values

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        """Return its arrays, under keys such as `name`/0/trees/left."""
        arrays = {
            f"{name}/{number}/{type(step).__name__.lower()}/{field}": array
            for number, step in enumerate(self.steps)
            for field, array in step._asdict().items()
        }
        return {f"{name}/shape": np.array([self.inputs, len(self.steps)], np.int64), **arrays}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray], name: str) -> Self:
        """Return the predictor that was stored under this name. Raise ValueError if it is absent or unsound."""
        parts: dict[tuple[int, str], dict[str, np.ndarray]] = {}
        for key, array in tensors.items():
            if match := re.fullmatch(rf"{re.escape(name)}/(\d{{1,6}})/(\w+)/(\w+)", key):
                parts.setdefault((int(match[1]), match[2]), {})[match[3]] = array
        try:
            inputs, count = tensors[f"{name}/shape"].tolist()
            steps = [_KINDS[kind](**arrays) for (_, kind), arrays in sorted(parts.items())]
        except (KeyError, TypeError) as error:
            raise ValueError(f"{error} is missing or unknown") from None
        if not isinstance(inputs, int) or count != len(steps) or not steps:
            raise ValueError("a step is missing")
        return cls(inputs, steps)
