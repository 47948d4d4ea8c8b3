"""Trading with a trained Q-network, and going on learning while doing so."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from ...errors import InputError, join_names
from ..model import Model
from ..model_validation import WEIGHTS_MISMATCH
from ..networks import flatten_parameters
from .env import VectorEnv
from .learner import DQN
from .settings import DQNSettings

Network = TypeVar("Network", bound=nn.Module)
_PREFIX, _OWNER = "learner.", "learned for"


def trained_network(build: Callable[[Sequence[int]], Network], model: Model, seed: int | None) -> Network:
    """The seeds that trade, in float64: float32 sums differ in their last bits by machine and batch size."""
    voters = _voters(model, seed)
    return _loaded(build(model.manifest.seeds[voters]), model, voters).double().requires_grad_(False)


def require_features(model: Model, names: Sequence[str]) -> None:
    """`names` are what the agent would give the network."""
    if (trained := model.manifest.features) != list(names):
        differing = sorted(set(trained) ^ set(names))
        raise InputError(
            f"The model was trained on other features than the agent computes "
            f"({join_names(differing) or 'their order'}). Train it again."
        )


class Policy:
    """Values actions by the mean of the model's seeds, so that no seed has to be picked, or by one of them."""

    def __init__(self, network: nn.Module, model: Model, seed: int | None) -> None:
        self._model, self._seeds, self._voters = model, model.manifest.seeds, _voters(model, seed)
        self._trained = _loaded(network, model, slice(None))
        self._network = deepcopy(network).double().requires_grad_(False)
        self._weights = flatten_parameters(self._network)
        self._learner: DQN | None = None

    def q_values(self, state: np.ndarray) -> np.ndarray:
        states = torch.from_numpy(state).expand(len(self._seeds), 1, -1)
        return self._network.forward(states).numpy()[self._voters, 0].mean(axis=0).round(9)

    def learn(
        self, settings: DQNSettings, saved: dict[str, Any], transition: Mapping[str, Any] | None, size: int
    ) -> None:
        """Remember a transition and update once. All that was learned lives in `saved`, the agent's state."""
        if self._learner is None:
            live = VectorEnv()
            live.state_size = size
            self._learner = DQN(self._trained, live, settings, torch.device("cpu"))
            kept = {key.removeprefix(_PREFIX): array for key, array in saved.items() if key.startswith(_PREFIX)}
            if saved.setdefault(_OWNER, digest := self._model.digest) != digest:
                saved[_OWNER], transition = digest, None  # the weights and the last action were another model's
                for name in kept:
                    del saved[_PREFIX + name]
            elif kept:
                self._learner.restore(kept)
        learner = self._learner
        if transition:
            each_seed = {name: np.array([[value]] * len(self._seeds)) for name, value in transition.items()}
            learner.replay_buffer.add(**each_seed, ended=np.zeros((len(self._seeds), 1), bool))
            if len(learner.replay_buffer) >= min(settings.batch, settings.memory, 32):
                generators = [np.random.default_rng([seed, learner.replay_buffer.written]) for seed in self._seeds]
                learner.update(np.stack([generator.random(settings.batch) for generator in generators]))
            saved.update({_PREFIX + name: array for name, array in learner.snapshot().items()})
        self._weights.copy_(learner.eval_weights)


def _voters(model: Model, seed: int | None) -> slice:
    seeds = model.manifest.seeds
    if seed is not None and seed not in seeds:
        raise InputError(f"seed = {seed}: the model was trained with {join_names(seeds)}. Choose one of them.")
    return slice(None) if seed is None else slice(seeds.index(seed), seeds.index(seed) + 1)


def _loaded(network: Network, model: Model, seeds: slice) -> Network:
    try:
        network.load_state_dict({name: torch.tensor(model.tensors[name][seeds]) for name in network.state_dict()})
    except (KeyError, IndexError, RuntimeError):
        raise InputError(WEIGHTS_MISMATCH) from None
    return network
