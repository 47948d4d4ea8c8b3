"""The DQN training loop: rounds of acting and learning, each followed by a validation."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from torch import nn

from ..checkpoint import STOPPED_EARLY, EarlyStopping
from ..device import choose_device
from ..networks import Dropout
from ..settings import DQNSettings
from ..training import OUT_OF_TIME, Training, divergence_error
from .learner import DQN, VectorEnv

_CURVE_NAMES = ("reward", "max_q", "loss", "return")
_REWARD, _MAX_Q, _LOSS, _RETURN = range(4)
_CHECKPOINT_SECONDS = 2.0
_PRETRAINING_EPOCHS = 8


@dataclass(frozen=True)
class FitResult:
    """A finished DQN training, whose learner holds each seed's best weights."""

    learner: DQN
    steps: int
    stop_reason: str

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy(force=True) for name, tensor in self.learner.eval_network.state_dict().items()}


class _RunState:
    def __init__(self, learner: DQN) -> None:
        self._learner = learner
        self.stopping = EarlyStopping({"best_weights": learner.eval_weights}, learner.settings.patience)
        self.curves: list[np.ndarray] = []  # for each round, steps × seeds × _CURVE_NAMES
        self.phase_starts = [0]  # the round with which each choice of adjustable settings began

    def snapshot(self) -> dict[str, np.ndarray]:
        arrays = self._learner.snapshot() | self.stopping.best_weights
        arrays |= {"best_scores": self.stopping.best_scores, "stale": self.stopping.rounds_since_best}
        return arrays | {"curves": np.stack(self.curves), "turns": np.array(self.phase_starts)}

    def restore(self, arrays: dict[str, np.ndarray], new_settings: bool) -> None:
        self._learner.restore(arrays)
        self.stopping.best_weights["best_weights"][:] = arrays["best_weights"]
        self.curves = list(arrays["curves"])
        self.phase_starts = arrays["turns"].tolist()
        if new_settings:  # they may change what a score means, so the old scores no longer count
            self.phase_starts.append(len(self.curves))
        else:
            self.stopping.best_scores[:] = arrays["best_scores"]
            self.stopping.rounds_since_best[:] = arrays["stale"]


def fit(
    network: nn.Module,
    environment: VectorEnv,
    settings: DQNSettings,
    training: Training,
    validate: Callable[[DQN], np.ndarray] | None = None,
    prefill: Callable[[DQN], None] | None = None,
) -> FitResult:
    """Train a Q-network until no seed's `validate` score improves, the rounds are done or the deadline is near.

    `prefill` may fill the replay buffer first. A round's randomness depends only on its number and the seed, so a
    resumed run equals an unbroken one.
    """
    work = settings.batch * sum(weights.numel() for weights in network.parameters())
    updates = _total_rounds(settings, environment.length, 0) * environment.length * settings.updates
    learner = DQN(network, environment, settings, choose_device(training.device, work, updates))
    run = _RunState(learner)
    checkpointer = training.checkpointer(settings)
    if checkpointer.arrays:
        run.restore(checkpointer.arrays, new_settings=bool(checkpointer.adjusted_params))
    elif prefill:
        with learner.thread_limit():
            prefill(learner)
            _pretrain(learner, training.seeds)

    length, first_round = environment.length, run.phase_starts[-1]
    total_rounds = _total_rounds(settings, length, first_round)
    stop_reason = "all rounds were done"
    round_seconds = 0.0
    with learner.thread_limit():
        for number in range(len(run.curves), total_rounds):
            began = time.monotonic()
            if not run.stopping.active.any():
                stop_reason = STOPPED_EARLY
                break
            if number > first_round and learner.updates and began + round_seconds > training.deadline:
                stop_reason = OUT_OF_TIME
                break
            run.curves.append(_play_round(learner, training.seeds, number))
            if not learner.weights.isfinite().all():
                raise divergence_error(settings.learning_rate)
            scores = validate(learner) if validate and learner.updates else None
            run.stopping.record(scores)
            remark = "" if scores is None else f"validation {run.stopping.best_scores.mean():+.3g}"
            training.progress(len(run.curves) * length, total_rounds * length, remark)
            round_seconds = time.monotonic() - began
            checkpointer.save_if_due(run.snapshot, _CHECKPOINT_SECONDS)

    checkpointer.save(run.snapshot())
    steps = len(run.curves) * length
    training.save_curves(np.arange(1, steps + 1), np.concatenate(run.curves), _CURVE_NAMES)
    run.stopping.load_best_weights()
    if first_round:
        stop_reason += f", with new settings from step {first_round * length:,}"
    return FitResult(learner, steps, stop_reason)


def greedy_rewards(learner: DQN, environment: VectorEnv) -> Iterator[np.ndarray]:
    """Play one round without exploration, and yield each step's rewards."""
    states = environment.reset([np.random.default_rng(0) for _ in learner.weights])
    with learner.thread_limit():
        for _ in range(environment.length):
            actions = learner.q_values(learner.eval_network, environment.inputs(states)).argmax(-1)
            states, rewards, _ = environment.step(actions)
            yield rewards


def play_greedily(learner: DQN, environment: VectorEnv) -> np.ndarray:
    """Play one round without exploration, and return each seed's mean reward."""
    return np.mean([rewards.mean(axis=1) for rewards in greedy_rewards(learner, environment)], axis=0)


def _total_rounds(settings: DQNSettings, length: int, first_round: int) -> int:
    """Return the round count at which training ends, if it began at `first_round`. It allows at least one update."""
    rounds = first_round + settings.rounds
    if settings.steps:
        rounds = max(math.ceil(settings.steps / length), first_round + 1)
    first_update = math.ceil(settings.warm_up / settings.update_every) * settings.update_every
    return max(rounds, first_update // length + 1)


def _pretrain(learner: DQN, seeds: Sequence[int]) -> None:
    """Learn from the prefilled transitions, before the learner's own play crowds them out of the replay buffer."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    batch = learner.settings.batch
    with learner.thread_limit():
        for _ in range(math.ceil(_PRETRAINING_EPOCHS * len(learner.replay_buffer) / batch)):
            learner.update(np.stack([generator.random(batch) for generator in generators]))


def _play_round(learner: DQN, seeds: Sequence[int], number: int) -> np.ndarray:
    """Act and learn for one round, and return its training curves as steps × seeds × _CURVE_NAMES."""
    settings, environment = learner.settings, learner.environment
    length = environment.length
    generators = [np.random.default_rng([seed, number]) for seed in seeds]
    states = environment.reset(generators)
    action_uniforms = np.stack([generator.random((length, states.shape[1])) for generator in generators], axis=1)
    batches_shape = (length, settings.updates, settings.batch)
    batch_uniforms = np.stack([generator.random(batches_shape) for generator in generators], axis=2)
    for module in learner.online.modules():
        if isinstance(module, Dropout):
            module.generators = generators
    curves = np.empty((length, len(seeds), len(_CURVE_NAMES)), np.float32)
    all_rewards, all_returns = (np.empty(action_uniforms.shape, np.float32) for _ in range(2))
    td_errors = np.full((*batch_uniforms.shape, 1), np.nan, np.float32)

    for index, step in enumerate(range(number * length, (number + 1) * length)):
        annealed = 1 - step / settings.epsilon_steps * (1 - settings.epsilon) if settings.epsilon_steps else 0.0
        epsilon = 1.0 if step < settings.warm_up else max(annealed, settings.epsilon)
        q_values = learner.q_values(learner.online, environment.inputs(states))
        actions = _epsilon_greedy(q_values, action_uniforms[index], epsilon, curves[index])
        next_states, rewards, done = environment.step(actions)
        learner.replay_buffer.add(states, actions, rewards, next_states, done)
        states = next_states
        all_rewards[index], all_returns[index] = rewards, environment.returns()
        if step >= settings.warm_up and step % settings.update_every == 0:
            td_errors[index] = [learner.update(uniforms) for uniforms in batch_uniforms[index]]
    curves[..., _REWARD], curves[..., _RETURN] = all_rewards.mean(axis=2), all_returns.mean(axis=2)
    curves[..., _LOSS] = np.square(td_errors).mean(axis=(1, 3, 4))
    return curves


@njit(cache=True)
def _epsilon_greedy(q_values: np.ndarray, uniforms: np.ndarray, epsilon: float, curves: np.ndarray) -> np.ndarray:
    """Return an epsilon-greedy action for each account, and write each seed's mean highest Q-value into `curves`."""
    actions = np.empty(uniforms.shape, np.int64)
    curves[:, _MAX_Q] = 0
    for seed, account in np.ndindex(uniforms.shape):
        values, uniform = q_values[seed, account], uniforms[seed, account]
        action = values.argmax()
        curves[seed, _MAX_Q] += values[action] / uniforms.shape[1]
        if uniform < epsilon:  # then uniform / epsilon is itself uniform, and can pick the random action
            unmasked = np.flatnonzero(values != -np.inf)
            action = unmasked[int(uniform / epsilon * len(unmasked))]
        actions[seed, account] = action
    return actions
