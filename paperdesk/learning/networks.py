"""Networks for several seeds at once. Every input and parameter has the seed as its first dimension."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Variable

from ..broker.broker import Broker
from ..broker.enums import RequestKind
from ..broker.terms import Terms
from ..errors import InputError
from ..market.panel import Panel
from .model import Model, require_tensors

Network = TypeVar("Network", bound=nn.Module)
Tensors = list[Tensor]

_MIN_WIDE_WEIGHTS = 100_000  # weights for one seed; below this a call to oneDNN costs more than it saves
_KEY_RANGE = 2**31  # of dropout's keys and multipliers, whose products then fit an int64
COST_SAMPLE_BARS, _SAMPLE_SYMBOLS = 200, 64


class StackedLinear(nn.Module):
    """One linear layer for each seed, computed in one batched product. Each is initialised as it would be alone."""

    def __init__(self, inputs: int, outputs: int, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        start = uniform_init((inputs + 1, outputs), inputs, generators).data
        self.weight, self.bias = nn.Parameter(start[:, 1:].clone()), nn.Parameter(start[:, :1].clone())
        self.multiply_adds = self.weight.numel()
        self._is_wide = inputs * outputs >= _MIN_WIDE_WEIGHTS

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        if self._is_wide and _suits_onednn(weight):
            return self.bias + OneDnnMatmul.apply(inputs, weight)
        return torch.baddbmm(self.bias, inputs, weight)


class MLP(nn.Module):
    """A multilayer perceptron for each seed, with a ReLU after every layer. `widths` begins with the input's."""

    def __init__(self, widths: Sequence[int], generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(StackedLinear(*sizes, generators) for sizes in pairwise(widths))

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in self.layers:
            inputs = layer.forward(inputs).relu_()
        return inputs


class Dropout(nn.Module):
    """Dropout that applies only to inputs that need gradients. A row's mask is a hash of its random key in `keys`.

    So the masks are the same on every device, and an update needs only one random number for each row.
    """

    multipliers: Tensor

    def __init__(self, rate: float, width: int, layer: int = 0) -> None:
        """Each `layer` of a network hashes the same keys to masks of its own."""
        super().__init__()
        self.rate = rate
        self.keys: Tensor | None = None  # seeds × batch × 1
        odd_numbers = np.random.default_rng(layer).integers(_KEY_RANGE, size=width) | 1
        self.register_buffer("multipliers", torch.from_numpy(odd_numbers), persistent=False)

    @staticmethod
    def keys_from(uniforms: np.ndarray) -> np.ndarray:
        """Return keys from the last bits of uniform random numbers, which leaves the first bits for another use."""
        return (uniforms[..., None] * 2.0**53).astype(np.int64) % _KEY_RANGE

    def forward(self, inputs: Tensor) -> Tensor:
        if self.keys is None or not inputs.requires_grad:
            return inputs
        hashes = (self.keys * self.multipliers).bitwise_and_(_KEY_RANGE - 1)
        return inputs * (hashes >= int(self.rate * _KEY_RANGE)) / (1 - self.rate)


class QNetwork(nn.Module):
    """A Q-network made of any body that returns `width` features, and a plain or a dueling linear head."""

    def __init__(
        self, body: nn.Module, width: int, actions: int, dueling: bool, generators: Sequence[torch.Generator]
    ) -> None:
        super().__init__()
        self.body, self.actions, self.dueling = body, actions, dueling
        self.head = StackedLinear(width, actions + 1 if dueling else actions, generators)

    def forward(self, states: Tensor) -> Tensor:
        outputs = self.head.forward(self.body.forward(states))
        if not self.dueling:
            return outputs
        value, advantages = outputs.split([1, self.actions], dim=-1)
        return value + advantages - advantages.mean(-1, keepdim=True)


def uniform_init(shape: Sequence[int], fan_in: int, generators: Sequence[torch.Generator]) -> nn.Parameter:
    """Return a parameter of this shape for each seed, drawn uniformly from ±1 / √fan_in as in torch's own layers."""
    uniforms = torch.stack([torch.rand(shape, generator=generator) for generator in generators])
    return nn.Parameter((2 * uniforms - 1) / fan_in**0.5)


def generators_for(seeds: Sequence[int]) -> list[torch.Generator]:
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def flatten_parameters(network: nn.Module) -> Tensor:
    """Return one seeds × size tensor and make the parameters views of it, so that one operation updates them all."""
    parameters = list(network.parameters())
    flat = torch.cat([parameter.detach().flatten(1) for parameter in parameters], dim=1)
    parts = flat.split([parameter[0].numel() for parameter in parameters], dim=1)
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part.view(parameter.shape)
    return flat


def multiply_adds(network: nn.Module) -> int:
    """Return the multiply-adds with which this module's layers take one input for each seed through the network."""
    return sum(getattr(module, "multiply_adds", 0) for module in network.modules())


def load_network(model: Model, build: Callable[[Sequence[int]], Network], seed: int | None = None) -> Network:
    """Return the network that `build` makes for the model's seeds, or for `seed` alone, with their trained weights."""
    seeds, members = model.manifest.seeds, model.select_seeds(seed)
    # The shapes are checked on one seed's network, so that a small file cannot have a huge one built for hundreds.
    require_tensors(model, {name: (len(seeds), *tensor.shape[1:]) for name, tensor in build([0]).state_dict().items()})
    network = build(seeds[members])
    network.load_state_dict({name: torch.tensor(model.tensors[name][members]) for name in network.state_dict()})
    return network


def for_inference(network: Network) -> Network:
    """Turn off a network's gradients and make it float64, as float32's last bits vary by machine and batch size."""
    return network.double().requires_grad_(False)


def gradients(outputs: Tensor, parameters: tuple[Tensor, ...], output_grads: Tensor) -> tuple[Tensor, ...]:
    """Return what `torch.autograd.grad` returns, without its checks, which take a tenth of a small network's update."""
    return Variable._execution_engine.run_backward((outputs,), (output_grads,), False, False, parameters, False, False)


def adam_step(params: Tensors, grads: Tensors, means: Tensors, squares: Tensors, steps: Tensors, lr: float) -> None:
    """Take one Adam step in place. `steps` are on the parameters' device, so a CUDA graph may capture this.

    torch's Adam class loads the compiler, which is slower than a small training. Its function triples a step's time.
    """
    torch._foreach_add_(steps, 1)  # pyright: ignore[reportPrivateImportUsage]
    torch._fused_adam_(  # pyright: ignore[reportPrivateImportUsage]
        params, grads, means, squares, [], steps, lr=lr,
        beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
    )  # fmt: skip


class Convolutions(nn.Module):
    """Convolutional layers, with "same" padding and ReLU, from seeds × batch × height × width × channels to features.

    The seeds are the groups of one convolution. Channels come last in memory, which is the faster layout.
    """

    def __init__(
        self,
        image: tuple[int, int, int],
        layers: Sequence[tuple[int, int, int]],  # channels, kernel and stride
        generators: Sequence[torch.Generator],
    ) -> None:
        super().__init__()
        *sides, inputs = image
        self.kernels, self.biases = nn.ParameterList(), nn.ParameterList()
        self._strides_and_paddings: list[tuple[int, list[int]]] = []
        self.multiply_adds = 0
        for channels, kernel, stride in layers:
            fan_in = kernel * kernel * inputs
            self.kernels.append(uniform_init((channels, kernel, kernel, inputs), fan_in, generators))
            self.biases.append(uniform_init((channels,), fan_in, generators))
            paddings = [math.ceil((kernel - (side % stride or stride)) / 2) for side in sides]
            self._strides_and_paddings.append((stride, paddings))
            sides = [math.ceil(side / stride) for side in sides]
            self.multiply_adds += math.prod(sides) * self.kernels[-1].numel()
            inputs = channels
        self.width = math.prod(sides) * inputs  # the number of output features

    def forward(self, images: Tensor) -> Tensor:
        seeds = len(images)
        maps = images.movedim(0, 3).flatten(3).movedim(3, 1)
        for kernels, biases, layout in zip(self.kernels, self.biases, self._strides_and_paddings, strict=True):
            maps = torch.conv2d(maps, kernels.flatten(0, 1).movedim(3, 1), biases.flatten(), *layout, 1, seeds).relu_()
        return maps.unflatten(1, (seeds, -1)).permute(1, 0, 3, 4, 2).flatten(2)


class LSTM(nn.Module):
    """A one-layer LSTM for each seed, which reads seeds × batch × `steps` × inputs and returns its last output.

    torch has no LSTM with a batch of weights. On a CPU its kernel for each seed is twice as fast as batched products,
    while on a GPU the number of calls is what counts.
    """

    def __init__(self, inputs: int, cells: int, steps: int, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        shapes = (4 * cells, inputs), (4 * cells, cells), (4 * cells,), (4 * cells,)
        self.weights = nn.ParameterList(uniform_init(shape, cells, generators) for shape in shapes)
        self.width = cells
        self.multiply_adds = steps * sum(weights.numel() for weights in self.weights)

    def forward(self, windows: Tensor) -> Tensor:
        return self._seed_by_seed(windows) if windows.is_cpu else self._all_seeds_at_once(windows)

    def _seed_by_seed(self, windows: Tensor) -> Tensor:
        state = (windows.new_zeros(1, windows.shape[1], self.width),) * 2  # hidden and cell
        options: dict[str, Any] = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False}
        parameters = list(self.weights.parameters(recurse=False))
        trains = torch.is_grad_enabled() and parameters[0].requires_grad
        last_outputs = [
            torch.lstm(window, state, weights, train=trains, batch_first=True, **options)[1]
            for window, *weights in zip(windows, *map(_per_seed, parameters), strict=True)
        ]
        return torch.cat(last_outputs)

    def _all_seeds_at_once(self, windows: Tensor) -> Tensor:
        seeds, batch, steps, _ = windows.shape
        input_weights, hidden_weights, input_biases, hidden_biases = self.weights
        biases = (input_biases + hidden_biases).unsqueeze(1)
        # Each step is a product of its own in one call, so that the weights' gradient is not one long serial sum.
        input_gates = (windows.movedim(2, 0) @ input_weights.mT + biases).view(steps, seeds * batch, -1)
        hidden = cell = windows.new_zeros(seeds * batch, self.width)
        fused_cell: Any = torch.ops.aten._thnn_fused_lstm_cell  # the kernel of torch's own LSTMCell on CUDA
        for gates in input_gates.unbind():
            hidden_gates = torch.bmm(hidden.view(seeds, batch, -1), hidden_weights.mT)
            hidden, cell, _ = fused_cell(gates, hidden_gates.flatten(0, 1), cell)
        return hidden.view(seeds, batch, -1)


def _per_seed(stacked: Tensor) -> Sequence[Tensor]:
    """Return a tensor for each seed, by splitting the first axis. A lone seed's view needs no copy of its gradient."""
    return stacked.unbind() if len(stacked) > 1 else [stacked.squeeze(0)]


def _suits_onednn(weight: Tensor) -> bool:
    """Return whether `OneDnnMatmul` can multiply by these weights."""
    return weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()


class OneDnnMatmul(torch.autograd.Function):
    """A batched matrix product like `torch.bmm`, but in oneDNN, which on AMD processors is twice as fast as MKL."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn_product(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor]:
        inputs, weight = ctx.saved_tensors
        inputs_grad = _onednn_product(grads[0], weight.mT) if ctx.needs_input_grad[0] else None
        return inputs_grad, _onednn_product(inputs.mT, grads[0])


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    linear: Any = torch.ops.mkldnn._linear_pointwise  # private, so pyproject.toml bounds torch to one minor release
    products = [linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return torch.stack(products) if len(products) > 1 else products[0][None]


class HoldingHead(nn.Module):
    """A Q-network head that values each action as the learned worth of its position, less the known trading cost.

    A plain head learns each action's cost and worth from noisy rewards of its own, and their errors make it trade.
    Here all actions share one estimate of a position's worth. The account must be too small to move the market.
    """

    def __init__(self, width: int, cost: float, generators: Sequence[torch.Generator], shorts: bool = False) -> None:
        """Build the head on `width` features. `cost` is the cost of trading a full position, in units of reward."""
        super().__init__()
        self.worth = StackedLinear(width, 3 if shorts else 2, generators)
        self.cost, self.shorts = cost, shorts
        for parameter in self.worth.parameters():
            parameter.data.zero_()  # all positions start equally good, so an untrained head does not trade

    def forward(self, features: Tensor, held: Tensor, targets: Tensor) -> Tensor:
        """Return each action's Q-value. `held` is the position now and `targets` that after each action; 1 is full."""
        flat_value, long_value, *exposure_value = self.worth.forward(features).split(1, dim=-1)
        values = torch.addcmul(flat_value, long_value, targets).sub((targets - held).abs(), alpha=self.cost)
        return values.addcmul(exposure_value[0], targets.abs()) if self.shorts else values


def measure_trading_cost(panel: Panel, terms: Terms) -> float:
    """Return fees and slippage as one fraction of the value traded, by buying and selling on the panel's last bars."""
    panel = panel[-COST_SAMPLE_BARS:]
    columns = np.flatnonzero(np.isfinite(panel.bars["open"]).any(axis=0))[:_SAMPLE_SYMBOLS, None]
    broker = Broker(panel, terms, columns, recorded=False)
    traded = 0.0
    accounts, positions = broker.accounts, broker.positions
    for _ in range(len(panel)):
        broker.place_many(RequestKind.WEIGHT, positions["quantity"] == 0)
        turnover, equity = accounts["turnover"].copy(), accounts["equity"].copy()
        broker.advance()
        traded += (accounts["turnover"] - turnover) @ equity
    if len(columns) and not traded:
        raise InputError(f"cash = {broker.initial_cash:,g} is too little to buy any of these symbols. Give more.")
    return float((accounts["fees"] + accounts["slippage"]).sum() / traded) if traded else 0.0
