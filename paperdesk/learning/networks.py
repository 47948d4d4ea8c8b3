"""Networks for several seeds at once. Every input and parameter has the seed as its first dimension."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError
from .onednn import WideProduct, is_wide


class StackedLinear(nn.Module):
    """One linear layer for each seed, in one batched product. Each starts as it would alone."""

    def __init__(self, inputs: int, outputs: int, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        start = uniform_init((inputs + 1, outputs), inputs, generators).data
        self.weight, self.bias = nn.Parameter(start[:, 1:].clone()), nn.Parameter(start[:, :1].clone())

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        if is_wide(weight):
            return self.bias + WideProduct.apply(inputs, weight)
        return torch.baddbmm(self.bias, inputs, weight)


class MLP(nn.Module):
    def __init__(self, widths: Sequence[int], generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(StackedLinear(*sizes, generators) for sizes in pairwise(widths))

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self.layers:
            inputs = layer.forward(inputs).relu_()
        return inputs


class Dropout(nn.Module):
    """It acts only where a gradient is taken, and each seed draws from its own generator."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share
        self.generators: Sequence[np.random.Generator] = ()

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.share and inputs.requires_grad):
            return inputs
        draws = np.stack([generator.random(inputs.shape[1:], np.float32) for generator in self.generators])
        return inputs * torch.from_numpy(draws >= self.share).to(inputs.device) / (1 - self.share)


class QNetwork(nn.Module):
    """Any body that gives `width` features, under a plain or a dueling head."""

    def __init__(
        self, body: nn.Module, width: int, actions: int, dueling: bool, generators: Sequence[torch.Generator]
    ) -> None:
        super().__init__()
        self.body, self.actions, self.dueling = body, actions, dueling
        self.head = StackedLinear(width, actions + dueling, generators)

    def forward(self, states: Tensor) -> Tensor:
        outputs = self.head.forward(self.body.forward(states))
        if not self.dueling:
            return outputs
        value, advantages = outputs.split([1, self.actions], dim=-1)
        return value + advantages - advantages.mean(-1, keepdim=True)


def uniform_init(shape: Sequence[int], fan_in: int, generators: Sequence[torch.Generator]) -> nn.Parameter:
    draws = torch.stack([torch.rand(shape, generator=generator) for generator in generators])
    return nn.Parameter((2 * draws - 1) / fan_in**0.5)


def generators_for(seeds: Sequence[int]) -> list[torch.Generator]:
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def flatten_parameters(network: nn.Module) -> Tensor:
    """Move the parameters into one seeds × size tensor, so that one operation updates or copies them all."""
    parameters = list(network.parameters())
    flat = torch.cat([parameter.detach().flatten(1) for parameter in parameters], dim=1)
    parts = flat.split([parameter[0].numel() for parameter in parameters], dim=1)
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part.view(parameter.shape)
    return flat


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"--device {name}: torch finds no such device here. Use auto or cpu.") from None
