"""A trained Q-network as a trading policy, which can keep learning online."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn

from ..model import Model
from ..networks import flatten_parameters, for_inference
from .env import VectorEnv
from .learner import DQN
from .settings import DQNSettings

# Keys in the agent's state.
_LEARNER_PREFIX = "learner."
_MODEL_DIGEST = "learned for"


class Policy:
    """Values actions by the mean Q-values of a model's seeds, so that none has to be picked, or by `seed` alone.

    `network` holds the weights of all the model's seeds.
    """

    def __init__(self, network: nn.Module, model: Model, seed: int | None) -> None:
        self._model = model
        self._seeds = model.manifest.seeds
        self._ensemble_members = model.select_seeds(seed)
        self._trainable = network
        self._network = for_inference(deepcopy(network))
        self._weights = flatten_parameters(self._network)
        self._learner: DQN | None = None

    def q_values(self, state: np.ndarray) -> np.ndarray:
        states = torch.from_numpy(state).expand(len(self._seeds), 1, -1)
        return self._network.forward(states).numpy()[self._ensemble_members, 0].mean(axis=0).round(9)

    def learn(
        self, settings: DQNSettings, agent_state: dict[str, Any], transition: Mapping[str, Any] | None, state_size: int
    ) -> None:
        """Add a transition to the replay buffer and update once. The learner's whole state is kept in `agent_state`."""
        if self._learner is None:
            environment = VectorEnv()
            environment.state_size = state_size
            self._learner = DQN(self._trainable, environment, settings, torch.device("cpu"))
            keys = [key for key in agent_state if key.startswith(_LEARNER_PREFIX)]
            digest = self._model.digest
            if agent_state.get(_MODEL_DIGEST, digest) != digest:  # the weights and the last action were another model's
                transition = None
                for key in keys:
                    del agent_state[key]
            elif keys:
                self._learner.restore({key.removeprefix(_LEARNER_PREFIX): agent_state[key] for key in keys})
            agent_state[_MODEL_DIGEST] = digest
        learner, buffer = self._learner, self._learner.replay_buffer
        if transition:
            per_seed = {name: np.array([[value]] * len(self._seeds)) for name, value in transition.items()}
            buffer.add(**per_seed, done=np.zeros((len(self._seeds), 1), bool))
            if len(buffer) >= min(settings.batch, settings.memory, 32):
                generators = [np.random.default_rng([seed, buffer.total_added]) for seed in self._seeds]
                learner.update(np.stack([generator.random(settings.batch) for generator in generators]))
            agent_state.update({_LEARNER_PREFIX + name: array for name, array in learner.snapshot().items()})
        self._weights.copy_(learner.eval_weights)
