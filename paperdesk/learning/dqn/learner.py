"""Deep Q-learning for several seeds at once: the environment's interface, the update, and the trained policy.

Mnih et al., 2015; van Hasselt et al., 2016; Wang et al., 2016.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...broker.broker import Broker
from ..device import CPU, captured, on_device, upload
from ..model import Model
from ..networks import Dropout, adam_step, flatten_parameters, for_inference, gradients
from ..settings import DQNSettings
from ..training import one_torch_thread
from .replay_buffer import ReplayBuffer

_INITIAL_BETA = 0.4  # the importance-sampling exponent of prioritised replay, which rises to 1
_MIN_THREADED_WEIGHTS = 10_000  # for one seed

# The keys that online learning keeps in the agent's state.
_LEARNER_PREFIX = "learner."
_MODEL_DIGEST = "learned for"


class VectorEnv:
    """Many accounts that step together. Arrays are seeds × accounts, and states are float32 with one more dimension.

    The accounts step on the host, in numpy. `inputs` and `known_values` work on the learner's device instead, and must
    keep to the rules of `device.captured`.
    """

    state_size: int
    length: int  # steps in a round

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Begin new episodes, drawing each seed's from its own generator, and return their first states."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take the actions, and return the next states, the rewards, and whether each episode has ended."""
        raise NotImplementedError

    def to(self, device: torch.device) -> None:
        """Put the tables that `inputs` and `known_values` read on the device."""

    def inputs(self, states: Tensor) -> tuple[Tensor, ...]:
        """Return the network's arguments. A state may be just a few indices, which keeps the replay buffer small.

        `states` may have any leading dimensions, and each result has those too.
        """
        return (states,)

    def returns(self) -> np.ndarray | float:
        """Return each account's gain so far in its episode, as a share of its first cash, for the training curves."""
        return np.nan

    def known_values(self, states: Tensor, next_states: Tensor) -> Tensor | None:
        """Return every action's target Q-value if the environment can compute it, or None to use the target network."""
        return None

    @property
    def checkpoint_arrays(self) -> dict[str, np.ndarray]:
        """The arrays into which states hold indices, and which must therefore be saved with the replay buffer."""
        return {}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take the values of `checkpoint_arrays` from a checkpoint."""
        for name, array in self.checkpoint_arrays.items():
            array[...] = arrays[name]


class BrokerEnv(VectorEnv):
    """An environment whose accounts trade through one broker, which holds them seed after seed."""

    broker: Broker
    shape: tuple[int, int]  # seeds, and accounts for each

    def returns(self) -> np.ndarray:
        return self.broker.accounts["equity"].reshape(self.shape) / self.broker.initial_cash - 1


class Draw(NamedTuple):
    """All that differs from one update to the next, as tensors on the device. What the settings do not need is None."""

    picks: Tensor  # which choose the batch
    filled: Tensor | None  # the replay buffer's rows, for prioritised replay
    beta: Tensor | None  # its importance-sampling exponent
    dropout_keys: Tensor | None


class DQN:
    """A deep Q-learner with an online and a target network. Seeds share tensors, but each learns as it would alone.

    A network masks an action by giving it a value of minus infinity.
    """

    def __init__(self, network: nn.Module, environment: VectorEnv, settings: DQNSettings, device: torch.device) -> None:
        self.settings, self.device, self.environment = settings, device, environment
        environment.to(device)
        self.online = network.to(device)
        self.target = deepcopy(self.online).requires_grad_(False)
        self.weights, self.target_weights = flatten_parameters(self.online), flatten_parameters(self.target)
        # The network that is validated and, in the end, trades.
        self.eval_network = self.target if settings.averaging else self.online
        self.eval_weights = self.target_weights if settings.averaging else self.weights
        self.updates = 0
        seeds, size = len(self.weights), environment.state_size
        self.replay_buffer = ReplayBuffer(seeds, settings.memory, size, settings.batch, settings.prioritised, device)
        # Views of the buffer's batch, which each sampling fills in place.
        states, self._actions, self._rewards, self._not_done = self.replay_buffer.batch.split([2 * size, 1, 1, 1], -1)
        self._states, self._next_states = states.chunk(2, -1)

        self._parameters = tuple(self.online.parameters())
        self._dropouts = [module for module in self.online.modules() if isinstance(module, Dropout) and module.rate]
        self._flat_grads = torch.zeros_like(self.weights)
        self._moments = torch.zeros((2, *self.weights.shape), device=device)
        self._adam_steps = torch.zeros((), device=device)
        self._adam_state = [self._moments[0]], [self._moments[1]], [self._adam_steps]
        # A bound method would make a reference cycle, and keep the environment's tables in memory after the training.
        self._captured_descent = captured(partial(DQN._descend, weakref.proxy(self)), device)
        self._q_functions: dict[tuple[nn.Module, VectorEnv], Callable[[Tensor], Tensor]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Set torch up for this learner inside the block: its device, and one thread if more would gain nothing."""
        threads = one_torch_thread() if self.weights.shape[1] < _MIN_THREADED_WEIGHTS else nullcontext()
        with threads, on_device(self.device, tf32=True):  # only convolutions use it, on inputs that need few digits
            yield

    def q_function(self, network: nn.Module, environment: VectorEnv) -> Callable[[Tensor], Tensor]:
        """Return the captured function from an environment's states to the Q-values of `online` or `target`."""

        def q_values(states: Tensor) -> Tensor:
            with torch.inference_mode():
                return network.forward(*environment.inputs(states))

        if (network, environment) not in self._q_functions:
            if environment is not self.environment:
                environment.to(self.device)
            self._q_functions[network, environment] = captured(q_values, self.device)
        return self._q_functions[network, environment]

    def draws(self, uniforms: np.ndarray, filled: np.ndarray) -> list[Draw]:
        """Upload what the next updates need, given random numbers as updates × seeds × batch and the buffer's sizes."""
        progress = np.minimum((self.updates + np.arange(len(filled))) / self.settings.beta_steps, 1)
        betas = _INITIAL_BETA + (1 - _INITIAL_BETA) * progress
        arrays = (
            self.replay_buffer.picks(uniforms, filled),
            *((filled, betas) if self.settings.prioritised else (None, None)),
            Dropout.keys_from(uniforms) if self._dropouts else None,
        )
        return list(map(Draw, *(repeat(None) if part is None else upload(part, self.device) for part in arrays)))

    def update(self, uniforms: np.ndarray) -> Tensor:
        """Take one gradient step on the batch that these uniform random numbers select, and return its TD errors."""
        return self.update_from(*self.draws(uniforms[None], np.array([len(self.replay_buffer)])))

    def update_from(self, draw: Draw) -> Tensor:
        """Take the gradient step of one of the `draws`, and return its TD errors. The host does not wait for it."""
        settings = self.settings
        td_errors = self._captured_descent(*draw)
        self.updates += 1
        if settings.averaging:
            self.target_weights.lerp_(self.weights, 1 / min(self.updates, settings.averaging))
        elif self.updates % settings.target_every == 0:
            self.target_weights.copy_(self.weights)
        return td_errors

    def _descend(self, picks: Tensor, filled: Tensor, beta: Tensor, dropout_keys: Tensor) -> Tensor:
        """Sample a batch and take the optimiser's step. Return the TD errors, as seeds × batch × 1."""
        buffer = self.replay_buffer
        for dropout in self._dropouts:
            dropout.keys = dropout_keys
        if buffer.priorities is None:
            buffer.sample(picks)
            return self._learn_from_batch(None)
        indices, importance_weights = buffer.sample_by_priority(picks, filled, beta)
        td_errors = self._learn_from_batch(importance_weights)
        buffer.priorities.update(indices, td_errors)
        return td_errors

    def _learn_from_batch(self, importance_weights: Tensor | None) -> Tensor:
        targets = self.environment.known_values(self._states, self._next_states)
        q_values, td_errors = self._bootstrapped_errors() if targets is None else self._errors_against(targets)

        # The loss's derivative is known, so autograd starts from it. The optimiser step applies its factor 2 / batch.
        loss_grads = td_errors if self.settings.loss == "squared" else td_errors.tanh() / 2
        if importance_weights is not None:
            loss_grads = loss_grads * importance_weights
        grads = gradients(q_values, self._parameters, loss_grads)
        torch.cat([grad.flatten(1) for grad in grads], dim=1, out=self._flat_grads)
        self._optimiser_step(2 / math.prod(loss_grads.shape[1:]))
        return td_errors if targets is None else td_errors.abs().mean(-1, keepdim=True)

    def _bootstrapped_errors(self) -> tuple[Tensor, Tensor]:
        """Return the Q-values of the batch's actions, and their errors against reward plus discounted next value."""
        with torch.inference_mode():
            next_inputs = self.environment.inputs(self._next_states)
            next_q_values = self.target.forward(*next_inputs)
            if self.settings.double:
                next_values = next_q_values.gather(-1, self.online.forward(*next_inputs).argmax(-1, keepdim=True))
            else:
                next_values = next_q_values.amax(-1, keepdim=True)
            targets = torch.addcmul(self._rewards, self._not_done, next_values, value=self.settings.discount)
        q_values = self.online.forward(*self.environment.inputs(self._states)).gather(-1, self._actions.long())
        return q_values, q_values.detach() - targets

    def _errors_against(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the batch's Q-values for every action, and those less `targets`. A masked action's error is 0."""
        q_values = self.online.forward(*self.environment.inputs(self._states))
        return q_values, (q_values.detach() - targets).nan_to_num(neginf=0)

    def _optimiser_step(self, grad_scale: float) -> None:
        settings, grads = self.settings, self._flat_grads
        grads.renorm_(2, 0, settings.clip_norm / grad_scale).mul_(grad_scale)  # clips each seed's norm separately
        if settings.weight_decay:
            self.weights.mul_(1 - settings.learning_rate * settings.weight_decay)
        if settings.optimiser == "sgd":
            self.weights.add_(grads, alpha=-settings.learning_rate)
        else:
            adam_step([self.weights], [grads], *self._adam_state, settings.learning_rate)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the networks, optimiser state and replay buffer, from which `restore` resumes bit for bit."""
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}
        arrays |= {name: tensor.numpy(force=True) for name, tensor in self.replay_buffer.tensors.items()}
        arrays["counts"] = np.array([self.updates, self.replay_buffer.total_added])
        return arrays | self.environment.checkpoint_arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Take the state of a `snapshot`. Every tensor stays in place, as a captured graph needs."""
        buffer = self.replay_buffer
        self.updates, buffer.total_added = arrays["counts"].tolist()
        if buffer.priorities and "priorities" not in arrays:
            arrays = arrays | buffer.priorities.migrated(arrays["trees"])
        for name, tensor in (self._tensors | buffer.tensors).items():
            tensor.copy_(torch.tensor(arrays[name]).view(tensor.shape))
        self.environment.restore(arrays)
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
            self._learner = DQN(self._trainable, environment, settings, CPU)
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
