"""Deep Q-learning for several seeds at once: the environment's interface, the update, and the trained policy.

Mnih et al., 2015; van Hasselt et al., 2016; Wang et al., 2016.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...broker.broker import Broker
from ..model import Model
from ..networks import adam_step, flatten_parameters, for_inference
from ..settings import DQNSettings
from ..training import one_torch_thread
from .replay_buffer import ReplayBuffer

_INITIAL_BETA = 0.4  # the importance-sampling exponent of prioritised replay, which rises to 1
_MIN_THREADED_WEIGHTS = 10_000  # for one seed

# The keys that online learning keeps in the agent's state.
_LEARNER_PREFIX = "learner."
_MODEL_DIGEST = "learned for"


class VectorEnv:
    """Many accounts that step together. Arrays are seeds × accounts, and states are float32 with one more dimension."""

    state_size: int
    length: int  # steps in a round

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Begin new episodes, drawing each seed's from its own generator, and return their first states."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take the actions, and return the next states, the rewards, and whether each episode has ended."""
        raise NotImplementedError

    def inputs(self, states: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the network's arguments. A state may be just a few indices, which keeps the replay buffer small."""
        return (states,)

    def returns(self) -> np.ndarray | float:
        """Return each account's gain so far in its episode, as a share of its first cash, for the training curves."""
        return np.nan

    def known_values(self, states: np.ndarray, next_states: np.ndarray) -> np.ndarray | None:
        """Return every action's target Q-value if the environment can compute it, or None to use the target network."""
        return None

    @property
    def checkpoint_arrays(self) -> dict[str, np.ndarray]:
        """The arrays into which states hold indices, and which must therefore be saved with the replay buffer."""
        return {}


class BrokerEnv(VectorEnv):
    """An environment whose accounts trade through one broker, which holds them seed after seed."""

    broker: Broker
    shape: tuple[int, int]  # seeds, and accounts for each

    def returns(self) -> np.ndarray:
        return self.broker.accounts["equity"].reshape(self.shape) / self.broker.initial_cash - 1


class DQN:
    """A deep Q-learner with an online and a target network. Seeds share tensors, but each learns as it would alone.

    A network masks an action by giving it a value of minus infinity.
    """

    def __init__(self, network: nn.Module, environment: VectorEnv, settings: DQNSettings, device: torch.device) -> None:
        self.settings, self.device, self.environment = settings, device, environment
        self.online = network.to(device)
        self.target = deepcopy(self.online).requires_grad_(False)
        self.weights, self.target_weights = flatten_parameters(self.online), flatten_parameters(self.target)
        # The network that is validated and, in the end, trades.
        self.eval_network = self.target if settings.averaging else self.online
        self.eval_weights = self.target_weights if settings.averaging else self.weights
        self.updates = 0
        seeds, size = len(self.weights), environment.state_size
        self.replay_buffer = ReplayBuffer(seeds, settings.memory, size, settings.batch, settings.prioritised)
        # Views of the buffer's batch, which each sampling fills in place.
        columns = np.split(self.replay_buffer.batch, np.cumsum([size, size, 1, 1]), -1)
        self._states, self._next_states, self._actions, self._rewards, self._not_done = columns

        self._parameters = list(self.online.parameters())
        self._flat_grads = torch.zeros_like(self.weights)
        self._moments = torch.zeros((2, *self.weights.shape), device=device)
        self._adam_steps = torch.zeros((), device=device)
        self._adam_state = [self._moments[0]], [self._moments[1]], [self._adam_steps]

    def thread_limit(self) -> AbstractContextManager[None]:
        """Return a context in which torch uses one thread if the network is too small to gain from more."""
        return one_torch_thread() if self.weights.shape[1] < _MIN_THREADED_WEIGHTS else nullcontext()

    def q_values(self, network: nn.Module, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return the network's Q-values as seeds × accounts × actions."""
        with torch.no_grad():
            return network.forward(*self._on_device(*inputs)).numpy(force=True)

    def update(self, uniforms: np.ndarray) -> np.ndarray:
        """Take one gradient step on the batch that these uniform random numbers select, and return its TD errors."""
        settings, buffer = self.settings, self.replay_buffer
        buffer.sample(uniforms, _INITIAL_BETA + (1 - _INITIAL_BETA) * min(self.updates / settings.beta_steps, 1))
        targets = self.environment.known_values(self._states, self._next_states)
        q_values, td_errors = self._bootstrapped_errors() if targets is None else self._errors_against(targets)

        # The loss's derivative is known, so autograd starts from it. The optimiser step applies its factor 2 / batch.
        loss_grads = td_errors if settings.loss == "squared" else td_errors.tanh() / 2
        if settings.prioritised:
            loss_grads = loss_grads * self._on_device(buffer.importance_weights)[0]
        grads = torch.autograd.grad(q_values, self._parameters, loss_grads)
        torch.cat([grad.flatten(1) for grad in grads], dim=1, out=self._flat_grads)
        self._optimiser_step(2 / loss_grads[0].numel())

        self.updates += 1
        if settings.averaging:
            self.target_weights.lerp_(self.weights, 1 / min(self.updates, settings.averaging))
        elif self.updates % settings.target_every == 0:
            self.target_weights.copy_(self.weights)
        if targets is not None:
            td_errors = td_errors.abs().mean(-1, keepdim=True)
        errors = td_errors.numpy(force=True)
        if settings.prioritised:
            buffer.update_priorities(errors)
        return errors

    def _bootstrapped_errors(self) -> tuple[Tensor, Tensor]:
        """Return the Q-values of the batch's actions, and their errors against reward plus discounted next value."""
        inputs = self.environment.inputs
        actions, rewards, not_done = self._on_device(self._actions, self._rewards, self._not_done)
        with torch.no_grad():
            next_inputs = self._on_device(*inputs(self._next_states))
            next_q_values = self.target.forward(*next_inputs)
            if self.settings.double:
                next_values = next_q_values.gather(-1, self.online.forward(*next_inputs).argmax(-1, keepdim=True))
            else:
                next_values = next_q_values.amax(-1, keepdim=True)
        q_values = self.online.forward(*self._on_device(*inputs(self._states))).gather(-1, actions.long())
        return q_values, q_values.detach() - torch.addcmul(rewards, not_done, next_values, value=self.settings.discount)

    def _errors_against(self, targets: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the batch's Q-values for every action, and those less `targets`. A masked action's error is 0."""
        q_values = self.online.forward(*self._on_device(*self.environment.inputs(self._states)))
        return q_values, (q_values.detach() - self._on_device(targets)[0]).nan_to_num(neginf=0)

    def _optimiser_step(self, grad_scale: float) -> None:
        settings, grads = self.settings, self._flat_grads
        grads.renorm_(2, 0, settings.clip_norm / grad_scale).mul_(grad_scale)  # clips each seed's norm separately
        if settings.weight_decay:
            self.weights.mul_(1 - settings.learning_rate * settings.weight_decay)
        if settings.optimiser == "sgd":
            self.weights.add_(grads, alpha=-settings.learning_rate)
        else:
            adam_step([self.weights], [grads], *self._adam_state, settings.learning_rate)

    def _on_device(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the networks, optimiser state and replay buffer, from which `restore` resumes bit for bit."""
        buffer = self.replay_buffer
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}
        arrays["counts"] = np.array([self.updates, buffer.total_added])
        arrays |= {"memory": buffer.rows[:, : len(buffer)], "trees": buffer.trees}
        return arrays | self.environment.checkpoint_arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        buffer = self.replay_buffer
        self.updates, buffer.total_added = arrays["counts"].tolist()
        buffer.rows[:, : len(buffer)] = arrays["memory"]
        buffer.trees[:] = arrays["trees"]
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(arrays[name]).view_as(tensor))
        for name, array in self.environment.checkpoint_arrays.items():
            array[...] = arrays[name]
        self._adam_steps.fill_(self.updates)

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "target": self.target_weights, "moments": self._moments}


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
        """Return the Q-values of a state, or a row of them for each row of several states."""
        states = torch.from_numpy(state).expand(len(self._seeds), -1 if state.ndim > 1 else 1, -1)
        q_values = self._network.forward(states).numpy()[self._ensemble_members].mean(axis=0).round(9)
        return q_values if state.ndim > 1 else q_values[0]

    def learn(
        self, settings: DQNSettings, agent_state: dict[str, Any], transition: Mapping[str, Any] | None, state_size: int
    ) -> None:
        """Store `transition`, if any, and take a gradient step once enough are stored. `agent_state` keeps it all.

        It holds several transitions if its `actions` are an array.
        """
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
            rows = transition if np.ndim(transition["actions"]) else {key: [row] for key, row in transition.items()}
            per_seed = {name: np.array([values] * len(self._seeds)) for name, values in rows.items()}
            buffer.add(**per_seed, done=np.zeros(per_seed["actions"].shape, bool))
            if len(buffer) >= min(settings.batch, settings.memory, 32):
                generators = [np.random.default_rng([seed, buffer.total_added]) for seed in self._seeds]
                learner.update(np.stack([generator.random(settings.batch) for generator in generators]))
            agent_state.update({_LEARNER_PREFIX + name: array for name, array in learner.snapshot().items()})
        self._weights.copy_(learner.eval_weights)
