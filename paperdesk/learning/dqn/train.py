"""The training loop: rounds of acting and learning, each followed by a validation."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numba import njit
from torch import nn

from ...errors import InputError
from ...fileio import write_atomically
from ..checkpoint import changed_params, load_checkpoint, save_checkpoint
from ..early_stopping import CURVE_NAMES, EarlyStopping
from ..networks import Dropout, choose_device
from ..training import CURVES, Training
from .env import VectorEnv
from .learner import DQN
from .settings import DQNSettings

_CHECKPOINT_SECONDS, _CHECKPOINT_SHARE = 2.0, 0.05  # of the time, at most
_PASSES_OVER_PRIMER = 8


@dataclass(frozen=True)
class FitResult:
    learner: DQN  # holding each seed's best weights
    steps: int
    stop_reason: str  # why training ended

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy(force=True) for name, tensor in self.learner.eval_network.state_dict().items()}


def fit(
    network: nn.Module,
    environment: VectorEnv,
    settings: DQNSettings,
    training: Training,
    validate: Callable[[DQN], np.ndarray] | None = None,
    prefill: Callable[[DQN], None] | None = None,
) -> FitResult:
    """Train until no seed improves on `validate`, the rounds are done or the deadline is near.

    `prime` may fill the memory first. A round's randomness depends only on its number and the seed, so a
    resumed run equals an unbroken one.
    """
    learner = DQN(network, environment, settings, choose_device(training.device))
    if learner.weights.shape[1] < 10_000:
        torch.set_num_threads(1)  # threads cost a small network more than they give
    standing = EarlyStopping(learner.weights.numpy(force=True))
    identity = training.identity(settings) if training.folder else {}
    if training.folder and training.resumes and (arrays := load_checkpoint(training.folder, identity)):
        learner.restore(arrays)
        standing.restore(arrays)
        if changed_params(training.folder, identity):
            standing.turn()
    elif prefill:
        prefill(learner)
        _rehearse(learner, training.seeds)

    def save() -> float:
        """Returns when the next checkpoint is due."""
        began = time.monotonic()
        if training.folder:
            save_checkpoint(training.folder, identity, learner.snapshot() | standing.snapshot())
        return began + max(_CHECKPOINT_SECONDS, (time.monotonic() - began) / _CHECKPOINT_SHARE)

    length, first = environment.length, int(standing.turns[-1])
    rounds = max(math.ceil(settings.steps / length), first + 1) if settings.steps else first + settings.rounds
    first_update = math.ceil(settings.warm_up / settings.update_every) * settings.update_every
    rounds = max(rounds, first_update // length + 1)  # an untrained network is no model
    ending, save_at, pace = "all rounds were done", time.monotonic() + _CHECKPOINT_SECONDS, 0.0
    while len(standing.curves) < rounds:
        began = time.monotonic()
        if (standing.stale >= settings.patience).all():
            ending = "no seed improved on validation any more"
            break
        if len(standing.curves) > first and learner.updates and began + pace > training.deadline:
            ending = "the budget ran out"
            break
        curves = _play_round(learner, training.seeds, len(standing.curves))
        if not learner.weights.isfinite().all():
            raise InputError(f"Training diverged at learning_rate = {settings.learning_rate}. Set a lower one.")
        scores = validate(learner) if validate and learner.updates else None
        standing.record(curves, learner.eval_weights.numpy(force=True), scores, settings.patience)
        remark = "" if scores is None else f"validation {standing.best_scores.mean():+.3g}"
        training.progress(len(standing.curves) * length, rounds * length, remark)
        pace = time.monotonic() - began
        if time.monotonic() > save_at:
            save_at = save()

    save()
    if training.folder:
        write_atomically(training.folder / CURVES, standing.table(training.seeds).to_csv(float_format="%.5g").encode())
    learner.eval_weights.copy_(torch.from_numpy(standing.best_weights))
    turned = f", with new settings from step {first * length:,}" if first else ""
    return FitResult(learner, len(standing.curves) * length, ending + turned)


def greedy_rewards(learner: DQN, environment: VectorEnv) -> Iterator[np.ndarray]:
    """Play one round without exploration, giving each step's rewards."""
    states = environment.reset([np.random.default_rng(0) for _ in learner.weights])
    for _ in range(environment.length):
        states, rewards, _ = environment.step(
            learner.q_values(learner.eval_network, environment.inputs(states)).argmax(-1)
        )
        yield rewards


def play_greedily(learner: DQN, environment: VectorEnv) -> np.ndarray:
    """Each seed's mean reward over one round without exploration."""
    return np.mean([rewards.mean(axis=1) for rewards in greedy_rewards(learner, environment)], axis=0)


def _rehearse(learner: DQN, seeds: Sequence[int]) -> None:
    """Learn from what the memory was primed with, before the learner's own play crowds it out."""
    generators, batch = [np.random.default_rng(seed) for seed in seeds], learner.settings.batch
    for _ in range(math.ceil(_PASSES_OVER_PRIMER * len(learner.replay_buffer) / batch)):
        learner.update(np.stack([generator.random(batch) for generator in generators]))


def _play_round(learner: DQN, seeds: Sequence[int], number: int) -> np.ndarray:
    """Returns steps × seeds × CURVE_NAMES."""
    settings, environment = learner.settings, learner.environment
    length, generators = environment.length, [np.random.default_rng([seed, number]) for seed in seeds]
    states = environment.reset(generators)
    chances = np.stack([generator.random((length, states.shape[1])) for generator in generators], axis=1)
    draws = np.stack([generator.random((length, settings.updates, settings.batch)) for generator in generators], 2)
    for module in learner.online.modules():
        if isinstance(module, Dropout):
            module.generators = generators
    curves = np.empty((length, len(seeds), len(CURVE_NAMES)), np.float32)
    rewards_seen, returns_seen = (np.empty(chances.shape, np.float32) for _ in range(2))
    errors_seen = np.full((*draws.shape, 1), np.nan, np.float32)

    for index, step in enumerate(range(number * length, (number + 1) * length)):
        falling = 1 - step / settings.epsilon_steps * (1 - settings.epsilon) if settings.epsilon_steps else 0.0
        epsilon = 1.0 if step < settings.warm_up else max(falling, settings.epsilon)
        q_values = learner.q_values(learner.online, environment.inputs(states))
        actions = _explore(q_values, chances[index], epsilon, curves[index])
        next_states, rewards, ended = environment.step(actions)
        learner.replay_buffer.add(states, actions, rewards, next_states, ended)
        states, rewards_seen[index], returns_seen[index] = next_states, rewards, environment.returns()
        if step >= settings.warm_up and step % settings.update_every == 0:
            errors_seen[index] = [learner.update(batch) for batch in draws[index]]
    curves[..., 0], curves[..., 3] = rewards_seen.mean(axis=2), returns_seen.mean(axis=2)
    curves[..., 2] = np.square(errors_seen).mean(axis=(1, 3, 4))
    return curves


@njit(cache=True)
def _explore(q_values: np.ndarray, chances: np.ndarray, epsilon: float, curves: np.ndarray) -> np.ndarray:
    """Epsilon-greedy actions. A chance below epsilon is itself uniform, so it also picks among the unmasked ones."""
    actions = np.empty(chances.shape, np.int64)
    curves[:, 1] = 0
    for seed, account in np.ndindex(chances.shape):
        values, chance = q_values[seed, account], chances[seed, account]
        action = values.argmax()
        curves[seed, 1] += values[action] / chances.shape[1]
        if chance < epsilon:
            allowed = np.flatnonzero(values != -np.inf)
            action = allowed[int(chance / epsilon * len(allowed))]
        actions[seed, account] = action
    return actions
