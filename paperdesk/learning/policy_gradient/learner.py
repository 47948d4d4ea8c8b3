"""What the algorithms share: a network, its optimiser, and the means to stop and go on."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from .settings import GradientSettings


class Learner:
    def __init__(self, network: nn.Module, settings: GradientSettings) -> None:
        self.network, self.settings = network, settings
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._means, self._squares = ([torch.zeros_like(each) for each in self.parameters] for _ in range(2))
        self._steps = [each.new_zeros((), dtype=torch.float32) for each in self.parameters]

    def step(self, loss: Tensor, only: Sequence[int] | None = None) -> None:
        """One clipped Adam step on the parameters that the loss depends on, among those numbered in `only`."""
        numbers = range(len(self.parameters)) if only is None else only
        found = torch.autograd.grad(loss, [self.parameters[number] for number in numbers], allow_unused=True)
        slopes = {number: slope for number, slope in zip(numbers, found, strict=True) if slope is not None}
        scale = (self.settings.clip_norm / nn.utils.get_total_norm(slopes.values())).clamp(max=1)
        parameters, means, squares, steps = (
            [tensors[number] for number in slopes]
            for tensors in (self.parameters, self._means, self._squares, self._steps)
        )
        gradients = [torch.mul(slopes[number], scale, out=torch.empty_like(self._means[number])) for number in slopes]
        # torch's Adam class would load its compiler, which takes longer than a small training.
        with torch.no_grad():
            adam(
                parameters, gradients, means, squares, [], steps, fused=True, lr=self.settings.learning_rate,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
            )  # fmt: skip

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on with the same bits."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(arrays[name]).reshape(tensor.shape))

    @property
    def _tensors(self) -> dict[str, Tensor]:
        optimiser = dict(enumerate([*self._means, *self._squares, *self._steps]))
        groups = {"network": self.network.state_dict(), "adam": optimiser}
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}
