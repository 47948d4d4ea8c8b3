"""The training loop: rounds of acting and learning, each followed by a validation."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from numba import njit

from ..atomic import write_atomically
from ..errors import InputError
from .checkpoint import load_checkpoint, save_checkpoint
from .dqn import DQN
from .networks import QNetwork, choose_device
from .settings import DQNSettings
from .training import Training

CURVES = "training.csv"
_CURVE_NAMES = ("reward", "max_q", "loss")
_CHECKPOINT_SECONDS = 2.0


class Environment(Protocol):
    """Accounts that step together. Arrays are seeds × accounts, and float32 states have their size last."""

    state_size: int
    length: int  # steps in a round

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Begin new episodes, drawing each seed's from its own generator."""
        ...

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the rewards, and whether each episode ended there."""
        ...


@dataclass(frozen=True)
class Fitted:
    learner: DQN  # holding each seed's best weights
    steps: int
    ending: str  # why training ended


def fit(
    network: QNetwork,
    environment: Environment,
    settings: DQNSettings,
    training: Training,
    validate: Callable[[DQN], np.ndarray] | None = None,
) -> Fitted:
    """Train until no seed improves on `validate`, the rounds are done or the deadline is near.

    A round's randomness depends only on its number and the seed, so a resumed run equals an unbroken one.
    """
    learner = DQN(network, environment.state_size, settings, choose_device(training.device))
    if learner.weights.shape[1] < 10_000:
        torch.set_num_threads(1)  # threads cost a small network more than they give
    standing = _Standing(learner.weights.numpy(force=True))
    identity = training.identity(settings) if training.folder else {}
    if training.folder and training.resumes and (arrays := load_checkpoint(training.folder, identity)):
        learner.restore(arrays)
        standing.restore(arrays)

    def save() -> None:
        if training.folder:
            save_checkpoint(training.folder, identity, learner.snapshot() | standing.snapshot())

    rounds = math.ceil(settings.steps / environment.length) if settings.steps else settings.rounds
    ending, saved_at, pace = "all rounds were done", time.monotonic(), 0.0
    while len(standing.curves) < rounds:
        began = time.monotonic()
        if (standing.stale >= settings.patience).all():
            ending = "no seed improved on validation any more"
            break
        if standing.curves and began + pace > training.deadline:
            ending = "the budget ran out"
            break
        curves = _play_round(learner, environment, training.seeds, len(standing.curves))
        if not learner.weights.isfinite().all():
            raise InputError(f"Training diverged at learning_rate = {settings.learning_rate}. Set a lower one.")
        standing.record(curves, learner, validate(learner) if validate else None, settings.patience)
        remark = f"validation {standing.best_scores.mean():+.2f}" if validate else ""
        training.progress(len(standing.curves) * environment.length, rounds * environment.length, remark)
        pace = time.monotonic() - began
        if began - saved_at > _CHECKPOINT_SECONDS:
            save()
            saved_at = time.monotonic()

    save()
    if training.folder:
        write_atomically(training.folder / CURVES, standing.table(training.seeds).encode())
    learner.weights.copy_(torch.from_numpy(standing.best_weights))
    return Fitted(learner, len(standing.curves) * environment.length, ending)


def play_greedily(learner: DQN, environment: Environment) -> np.ndarray:
    """Each seed's mean reward over one round without exploration."""
    states = environment.reset([np.random.default_rng(0) for _ in learner.weights])
    total = np.zeros(states.shape[:2])
    for _ in range(environment.length):
        states, rewards, _ = environment.step(learner.q_values(states).argmax(-1))
        total += rewards
    return total.mean(axis=1) / environment.length


def _play_round(learner: DQN, environment: Environment, seeds: Sequence[int], number: int) -> np.ndarray:
    """Returns steps × seeds × `_CURVE_NAMES`."""
    settings, length = learner.settings, environment.length
    generators = [np.random.default_rng([seed, number]) for seed in seeds]
    states = environment.reset(generators)
    chances = np.stack([generator.random((length, states.shape[1])) for generator in generators], axis=1)
    draws = np.stack([generator.random((length, settings.batch)) for generator in generators], axis=1)
    curves = np.full((length, len(seeds), len(_CURVE_NAMES)), np.nan, np.float32)
    rewards_seen = np.empty(chances.shape, np.float32)
    errors_seen = np.full((*draws.shape, 1), np.nan, np.float32)

    for index, step in enumerate(range(number * length, (number + 1) * length)):
        falling = 1 - step / settings.epsilon_steps * (1 - settings.epsilon) if settings.epsilon_steps else 0.0
        epsilon = 1.0 if step < settings.warm_up else max(falling, settings.epsilon)
        actions = _explore(learner.q_values(states), chances[index], epsilon, curves[index])
        following, rewards, ended = environment.step(actions)
        learner.memory.add(states, actions, rewards, following, ended)
        states, rewards_seen[index] = following, rewards
        if step >= settings.warm_up and step % settings.update_every == 0:
            errors_seen[index] = learner.update(draws[index])
    curves[..., 0], curves[..., 2] = rewards_seen.mean(axis=2), np.square(errors_seen).mean(axis=(2, 3))
    return curves


@njit(cache=True)
def _explore(q_values: np.ndarray, chances: np.ndarray, epsilon: float, curves: np.ndarray) -> np.ndarray:
    """Epsilon-greedy actions. A chance below epsilon is itself uniform, so it also picks the action."""
    actions = np.empty(chances.shape, np.int64)
    curves[:, 1] = 0
    for seed, account in np.ndindex(chances.shape):
        values, chance = q_values[seed, account], chances[seed, account]
        actions[seed, account] = int(chance / epsilon * len(values)) if chance < epsilon else values.argmax()
        curves[seed, 1] += values.max() / chances.shape[1]
    return actions


class _Standing:
    """Each seed's best weights so far. A seed that has run out of patience keeps them for good."""

    def __init__(self, weights: np.ndarray) -> None:
        self.best_weights = weights.copy()
        self.best_scores = np.full(len(weights), -np.inf)
        self.stale = np.zeros(len(weights), np.int64)
        self.curves: list[np.ndarray] = []

    def record(self, curves: np.ndarray, learner: DQN, scores: np.ndarray | None, patience: int) -> None:
        self.curves.append(curves)
        better = np.ones(len(self.stale), bool)
        if scores is not None and learner.updates:
            better = (scores > self.best_scores) & (self.stale < patience)
            self.best_scores[better] = scores[better]
        self.best_weights[better] = learner.weights.numpy(force=True)[better]
        self.stale = np.where(better, 0, self.stale + 1)

    def snapshot(self) -> dict[str, np.ndarray]:
        return vars(self) | {"curves": np.stack(self.curves)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        vars(self).update({name: arrays[name].copy() for name in vars(self)}, curves=list(arrays["curves"]))

    def table(self, seeds: Sequence[int]) -> str:
        curves = np.concatenate(self.curves)
        index = pd.MultiIndex.from_product([range(1, len(curves) + 1), seeds], names=["step", "seed"])
        return pd.DataFrame(curves.reshape(len(index), -1), index, list(_CURVE_NAMES)).to_csv(float_format="%.5g")
