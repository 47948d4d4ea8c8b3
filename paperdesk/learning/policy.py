"""Trading with a trained Q-network, and going on learning while doing so."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from ..errors import InputError, listing
from .dqn import DQN
from .model import Model
from .networks import QNetwork, flatten
from .settings import DQNSettings

_PREFIX = "learner."


class Policy:
    """Values actions by the mean of the model's seeds, so that no seed has to be picked, or by one of them."""

    def __init__(self, network: QNetwork, model: Model, seed: int | None) -> None:
        self._seeds = model.manifest.seeds
        if seed is not None and seed not in self._seeds:
            raise InputError(f"seed = {seed}: the model was trained with {listing(self._seeds)}. Choose one of them.")
        self._voters = slice(None) if seed is None else [self._seeds.index(seed)]
        try:
            network.load_state_dict({name: torch.tensor(model.tensors[name]) for name in network.state_dict()})
        except (KeyError, RuntimeError):
            raise InputError("The model's weights do not fit its manifest. Train it again.") from None
        self._trained = network
        # float32 sums differ in their last bits from one machine or batch size to the next.
        self._network = deepcopy(network).double().requires_grad_(False)
        self._weights = flatten(self._network)
        self._learner: DQN | None = None

    def q_values(self, state: np.ndarray) -> np.ndarray:
        states = torch.from_numpy(state).expand(len(self._seeds), 1, -1)
        return self._network.forward(states).numpy()[self._voters, 0].mean(axis=0).round(9)

    def learn(
        self, settings: DQNSettings, saved: dict[str, Any], transition: Mapping[str, Any] | None, size: int
    ) -> None:
        """Remember a transition and update once. All that was learned lives in `saved`, the agent's state."""
        if self._learner is None:
            self._learner = DQN(self._trained, size, settings, torch.device("cpu"))
            if kept := {key.removeprefix(_PREFIX): array for key, array in saved.items() if key.startswith(_PREFIX)}:
                self._learner.restore(kept)
        learner = self._learner
        if transition:
            each_seed = {name: np.array([[value]] * len(self._seeds)) for name, value in transition.items()}
            learner.memory.add(**each_seed, ended=np.zeros((len(self._seeds), 1), bool))
            if len(learner.memory) >= min(settings.batch, settings.memory, 32):
                generators = [np.random.default_rng([seed, learner.memory.written]) for seed in self._seeds]
                learner.update(np.stack([generator.random(settings.batch) for generator in generators]))
            saved.update({_PREFIX + name: array for name, array in learner.snapshot().items()})
        self._weights.copy_(learner.weights)
