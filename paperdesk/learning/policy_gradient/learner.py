"""The base class of the policy-gradient algorithms."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..networks import adam_step
from .settings import GradientSettings


class Learner:
    """A network with an Adam optimiser, whose joint state can be saved and restored."""

    def __init__(self, network: nn.Module, settings: GradientSettings) -> None:
        self.network, self.settings = network, settings
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = [parameter.new_zeros((), dtype=torch.float32) for parameter in self.parameters]

    def step(self, loss: Tensor, only: Sequence[int] | None = None) -> None:
        """Take one Adam step down the loss's clipped gradient. `only` limits it to the parameters at those indices."""
        indices = range(len(self.parameters)) if only is None else only
        all_grads = torch.autograd.grad(loss, [self.parameters[index] for index in indices], allow_unused=True)
        grads = {index: grad for index, grad in zip(indices, all_grads, strict=True) if grad is not None}
        scale = (self.settings.clip_norm / nn.utils.get_total_norm(grads.values())).clamp(max=1)
        parameters, means, squares, steps = (
            [tensors[index] for index in grads]
            for tensors in (self.parameters, self._means, self._squares, self._steps)
        )
        clipped = [torch.mul(grad, scale, out=torch.empty_like(self._means[index])) for index, grad in grads.items()]
        with torch.no_grad():
            adam_step(parameters, clipped, means, squares, steps, self.settings.learning_rate)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the weights and the optimiser's state, from which `restore` resumes bit for bit."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(arrays[name]).reshape(tensor.shape))

    @property
    def _tensors(self) -> dict[str, Tensor]:
        optimiser = dict(enumerate([*self._means, *self._squares, *self._steps]))
        groups = {"network": self.network.state_dict(), "adam": optimiser}
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}
