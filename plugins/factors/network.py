"""The neural network that combines formulas into one score. It is trained with torch, and scores with numpy alone."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from paperdesk.learning.model import Model, require_tensors
from paperdesk.learning.training import one_torch_thread

from .examples import Examples
from .params import FactorsParams

_BATCH_SIZE, _MIN_BATCH_SIZE = 1_024, 64
_MIN_STEPS = 500  # which are taken even after the deadline, since fewer leave the network nearly random
_LEARNING_RATE = 0.002
_AMPLE_EXAMPLES, _MAX_EXTRA_SHRINKAGE = 1_200_000, 2.5  # fewer examples are regularised more, in proportion
_WARM_UP_SHARE = 0.1  # of the steps, over which the learning rate rises
_relu = partial(np.maximum, 0)


def _forward(layers: Sequence[Any], inputs: Any, relu: Callable[[Any], Any]) -> Any:
    """Return the output for each row of `inputs`, in numpy or in torch. The last row of each layer is its bias."""
    *hidden, last = layers
    for layer in hidden:
        inputs = relu(inputs @ layer[:-1] + layer[-1])
    return (inputs @ last[:-1] + last[-1])[:, 0]


def _shapes(inputs: int, params: FactorsParams) -> list[tuple[int, int]]:
    return [(before + 1, after) for before, after in pairwise((inputs, *params.hidden, 1))]


class Network:
    """A multilayer perceptron with ReLU activations. Its inputs are formulas × stocks, where NaN counts as average."""

    def __init__(self, layers: Sequence[np.ndarray]) -> None:
        # The last digits of a float32 product would depend on the machine and on the number of stocks.
        self._layers = [layer.astype(float) for layer in layers]

    @classmethod
    def load(cls, model: Model, seed: int, inputs: int, params: FactorsParams) -> "Network":
        shapes = {f"layer{depth}.{seed}": shape for depth, shape in enumerate(_shapes(inputs, params))}
        require_tensors(model, shapes)
        return cls([model.tensors[name] for name in shapes])

    @classmethod
    def fit(cls, examples: Examples, params: FactorsParams, seed: int, deadline: float) -> "Network":
        """Return a network that was fitted by AdamW on the squared error, for its `passes` or until the deadline."""
        import torch  # trading does without it

        from paperdesk.learning.networks import adam_step, generators_for, uniform_init

        generators, sampler = generators_for([seed]), np.random.default_rng(seed)
        shapes = _shapes(examples.width, params)
        layers = [uniform_init(shape, shape[0], generators).data[0].requires_grad_() for shape in shapes]
        means, squares = ([torch.zeros_like(layer) for layer in layers] for _ in range(2))
        counts = [torch.zeros(()) for _ in layers]

        draws = params.passes * len(examples)
        batch_size = int(np.clip(draws // _MIN_STEPS, _MIN_BATCH_SIZE, _BATCH_SIZE))
        steps = math.ceil(draws / batch_size)
        shrinkage = params.shrinkage * np.clip(_AMPLE_EXAMPLES / len(examples), 1, _MAX_EXTRA_SHRINKAGE)
        weight_decay = shrinkage / (steps * _LEARNING_RATE / 2)  # so that it does not depend on the number of steps
        with one_torch_thread():
            for step in range(steps):
                inputs, labels = map(torch.from_numpy, examples.take(sampler.integers(len(examples), size=batch_size)))
                loss = (_forward(layers, inputs, torch.relu_) - labels).square().mean()
                gradients = list(torch.autograd.grad(loss, layers))
                learning_rate = _learning_rate((step + 0.5) / steps)
                with torch.no_grad():
                    for layer in layers:
                        layer *= math.exp(-learning_rate * weight_decay)
                    adam_step(layers, gradients, means, squares, counts, learning_rate)
                if step >= _MIN_STEPS and time.monotonic() > deadline:
                    break
        return cls([layer.detach().numpy() for layer in layers])

    def tensors(self, seed: int) -> dict[str, np.ndarray]:
        return {f"layer{depth}.{seed}": layer.astype(np.float32) for depth, layer in enumerate(self._layers)}

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        filled = inputs.astype(float)
        filled[np.isnan(inputs)] = 0
        return _forward(self._layers, filled.T, _relu)

    def contributions(self, inputs: np.ndarray) -> np.ndarray:
        """Return formulas × stocks of how much lower each score would be if that one formula were average."""
        first, *later = self._layers
        inputs, scores = np.nan_to_num(inputs).astype(float), self.predict(inputs)
        # The first layer is a sum over the formulas, so one's term is taken out, and the rest is not computed again.
        sums = inputs.T @ first[:-1] + first[-1]
        without = (sums - np.outer(values, weights) for values, weights in zip(inputs, first[:-1], strict=True))
        return np.array([scores - _forward(later, _relu(each), _relu) for each in without])


def _learning_rate(progress: float) -> float:
    """Return the learning rate at this share of the steps: a linear rise, and then a cosine decay to zero."""
    if progress < _WARM_UP_SHARE:
        return _LEARNING_RATE * progress / _WARM_UP_SHARE
    return _LEARNING_RATE * (1 + math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
