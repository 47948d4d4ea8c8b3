"""The DQN training loop: rounds of acting and learning, each followed by a validation."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import nn

from ...compiling import cached_njit
from ...errors import InputError
from ...memory import reuse_freed_memory
from ..checkpoint import OTHER_FOLDER, STOPPED_EARLY, EarlyStopping
from ..device import choose_device, upload
from ..networks import multiply_adds
from ..settings import DQNSettings
from ..training import OUT_OF_TIME, Training, divergence_error
from .learner import DQN, Draw, VectorEnv

_CURVE_NAMES = ("reward", "max_q", "loss", "return")
_REWARD, _MAX_Q, _LOSS, _RETURN = range(4)
_CHECKPOINT_SECONDS = 2.0
_PRETRAINING_EPOCHS = 8


@dataclass(frozen=True)
class FitResult:
    """A finished DQN training, whose learner holds each seed's best weights."""

    learner: DQN
    steps: int
    episodes: int  # of the seed that played the fewest
    stop_reason: str

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy(force=True) for name, tensor in self.learner.eval_network.state_dict().items()}


class _RunState:
    def __init__(self, learner: DQN) -> None:
        self._learner = learner
        self.stopping = EarlyStopping({"best_weights": learner.eval_weights}, learner.settings.patience)
        self.curves: list[np.ndarray] = []  # for each round, steps × seeds × _CURVE_NAMES
        self.episodes = np.zeros(len(learner.weights), np.int64)  # that each seed has played
        self.phase_starts = [0]  # the round with which each choice of adjustable settings began

    def snapshot(self) -> dict[str, np.ndarray]:
        arrays = self._learner.snapshot() | self.stopping.best_weights
        arrays |= {"best_scores": self.stopping.best_scores, "stale": self.stopping.rounds_since_best}
        return arrays | {
            "curves": np.stack(self.curves),
            "turns": np.array(self.phase_starts),
            "episodes": self.episodes,
        }

    def restore(self, arrays: dict[str, np.ndarray], new_settings: bool) -> None:
        self._learner.restore(arrays)
        self.stopping.best_weights["best_weights"][:] = arrays["best_weights"]
        self.curves = list(arrays["curves"])
        self.episodes[:] = arrays.get("episodes", 0)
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
    updates = _total_rounds(settings, environment.length, 0) * environment.length * settings.updates
    device = choose_device(training.device, settings.batch * multiply_adds(network), updates / settings.update_every)
    reuse_freed_memory()
    learner = DQN(network, environment, settings, device)
    run = _RunState(learner)
    checkpointer = training.checkpointer(settings)
    if checkpointer.arrays:
        if checkpointer.arrays["weights"].size != learner.weights.numel():  # by a setting that is newer than it
            raise InputError(f"{training.folder} holds a training of another network. {OTHER_FOLDER}")
        run.restore(checkpointer.arrays, new_settings=bool(checkpointer.adjusted_params))
    elif prefill:
        with learner.running():
            prefill(learner)
            _pretrain(learner, training.seeds)

    length, first_round = environment.length, run.phase_starts[-1]
    total_rounds = _total_rounds(settings, length, first_round)
    stop_reason = "all rounds were done"
    round_seconds = 0.0
    with learner.running():
        for number in range(len(run.curves), total_rounds):
            began = time.monotonic()
            if not run.stopping.active.any():
                stop_reason = STOPPED_EARLY
                break
            if settings.episodes and learner.updates and run.episodes.min() >= settings.episodes:
                stop_reason = "all episodes were played"
                break
            if number > first_round and learner.updates and began + round_seconds > training.deadline:
                stop_reason = OUT_OF_TIME
                break
            curves, episodes = _play_round(learner, training.seeds, number)
            run.curves.append(curves)
            run.episodes += episodes
            if not learner.weights.isfinite().all():
                raise divergence_error(settings.learning_rate)
            scores = validate(learner) if validate and learner.updates else None
            run.stopping.record(scores)
            remark = "" if scores is None else f"validation {run.stopping.best_scores.mean():+.3g}"
            if settings.episodes:
                training.progress(min(int(run.episodes.min()), settings.episodes), settings.episodes, remark)
            else:
                training.progress(len(run.curves) * length, total_rounds * length, remark)
            round_seconds = time.monotonic() - began
            checkpointer.save_if_due(run.snapshot, _CHECKPOINT_SECONDS)

    checkpointer.save(run.snapshot())
    steps = len(run.curves) * length
    training.save_curves(np.arange(1, steps + 1), np.concatenate(run.curves), _CURVE_NAMES)
    run.stopping.load_best_weights()
    if first_round:
        stop_reason += f", with new settings from step {first_round * length:,}"
    return FitResult(learner, steps, int(run.episodes.min()), stop_reason)


def greedy_rewards(learner: DQN, environment: VectorEnv) -> Iterator[np.ndarray]:
    """Play one round without exploration, and yield each step's rewards."""
    states = environment.reset([np.random.default_rng(0) for _ in learner.weights])
    with learner.running():
        q_values_of = learner.q_function(learner.eval_network, environment)
        for _ in range(environment.length):
            q_values = q_values_of(upload(states, learner.device)).numpy(force=True)
            states, rewards, _ = environment.step(q_values.argmax(-1))
            yield rewards


def play_greedily(learner: DQN, environment: VectorEnv) -> np.ndarray:
    """Play one round without exploration, and return each seed's mean reward."""
    return np.mean([rewards.mean(axis=1) for rewards in greedy_rewards(learner, environment)], axis=0)


def _total_rounds(settings: DQNSettings, length: int, first_round: int) -> int:
    """Return the round count by which training ends, if it began at `first_round`. It allows at least one update."""
    rounds = first_round + settings.rounds
    if settings.episodes:
        rounds = first_round + settings.episodes  # a round has at least one
    elif settings.steps:
        rounds = max(math.ceil(settings.steps / length), first_round + 1)
    first_update = math.ceil(settings.warm_up / settings.update_every) * settings.update_every
    return max(rounds, first_update // length + 1)


def _pretrain(learner: DQN, seeds: Sequence[int]) -> None:
    """Learn from the prefilled transitions, before the learner's own play crowds them out of the replay buffer."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    batch = learner.settings.batch
    for _ in range(math.ceil(_PRETRAINING_EPOCHS * len(learner.replay_buffer) / batch)):
        learner.update(np.stack([generator.random(batch) for generator in generators]))


def _play_round(learner: DQN, seeds: Sequence[int], number: int) -> tuple[np.ndarray, np.ndarray]:
    """Act and learn for one round. Return its curves as steps × seeds × _CURVE_NAMES, and each seed's episode count.

    In a step the host reads the Q-values and uploads the transitions. A step's updates start once the next step's
    Q-values are read, so that a GPU makes them while the host runs the broker.
    """
    settings, environment, buffer = learner.settings, learner.environment, learner.replay_buffer
    generators = [np.random.default_rng([seed, number]) for seed in seeds]
    states = environment.reset(generators)
    steps = np.arange(environment.length) + number * environment.length
    is_due = (steps >= settings.warm_up) & (steps % settings.update_every == 0)
    chances = _exploration_chances(settings, generators, steps, states.shape[1])
    draws = iter(_draws(learner, generators, is_due, states.shape[1]))

    curves = np.full((len(steps), len(seeds), len(_CURVE_NAMES)), np.nan, np.float32)
    all_rewards, all_returns, best_values = (np.empty(chances.shape, np.float32) for _ in range(3))
    all_done = np.empty(chances.shape, bool)
    all_actions = np.empty(chances.shape, np.int64)
    q_values_of, td_errors = learner.q_function(learner.online, environment), []
    states_on_device, updates_due = upload(states, learner.device), 0
    for index, updates in enumerate((is_due * settings.updates).tolist()):
        q_values, actions = q_values_of(states_on_device).numpy(force=True), all_actions[index]
        td_errors += map(learner.update_from, islice(draws, updates_due))
        _epsilon_greedy(q_values, chances[index], actions, best_values[index])
        next_states, rewards, done = environment.step(actions)
        states_on_device = buffer.add(states, actions, rewards, next_states, done)
        states, updates_due = next_states, updates
        all_rewards[index], all_returns[index], all_done[index] = rewards, environment.returns(), done
    td_errors += map(learner.update_from, draws)

    curves[..., _REWARD], curves[..., _RETURN] = all_rewards.mean(axis=2), all_returns.mean(axis=2)
    curves[..., _MAX_Q] = best_values.mean(axis=2)
    if td_errors:
        by_step = torch.stack(td_errors).unflatten(0, (-1, settings.updates))
        curves[is_due, :, _LOSS] = by_step.square_().mean((1, 3, 4)).numpy(force=True)
    all_done[-1] = True  # the round's end cuts off the episodes that are still running
    return curves, all_done.sum(axis=(0, 2))


def _exploration_chances(
    settings: DQNSettings, generators: Sequence[np.random.Generator], steps: np.ndarray, accounts: int
) -> np.ndarray:
    """Return steps × seeds × accounts random numbers, each below 1 with its step's chance of a random action."""
    annealed = 1 - steps / settings.epsilon_steps * (1 - settings.epsilon) if settings.epsilon_steps else 0.0
    epsilons = np.where(steps < settings.warm_up, 1.0, np.maximum(annealed, settings.epsilon))[:, None, None]
    uniforms = np.stack([generator.random((len(steps), accounts)) for generator in generators], axis=1)
    return np.divide(uniforms, epsilons, out=np.ones_like(uniforms), where=uniforms < epsilons)


def _draws(learner: DQN, generators: Sequence[np.random.Generator], is_due: np.ndarray, accounts: int) -> list[Draw]:
    """Return the draws for a round's updates, which follow the steps that `is_due` marks."""
    settings, buffer = learner.settings, learner.replay_buffer
    shape = len(is_due), settings.updates, settings.batch
    uniforms = np.stack([generator.random(shape)[is_due] for generator in generators], axis=2)
    filled = np.minimum(buffer.total_added + accounts * (np.flatnonzero(is_due) + 1), buffer.capacity)
    return learner.draws(uniforms.reshape(-1, len(generators), settings.batch), filled.repeat(settings.updates))


@cached_njit()
def _epsilon_greedy(q_values: np.ndarray, chances: np.ndarray, actions: np.ndarray, best_values: np.ndarray) -> None:
    """Write each account's action and highest Q-value. A chance below 1 picks one of the unmasked actions."""
    for seed in range(len(q_values)):
        for account, values in enumerate(q_values[seed]):
            action = unmasked = 0
            for other, value in enumerate(values):
                action = other if value > values[action] else action
                unmasked += value != -np.inf
            best_values[seed, account] = values[action]
            if chances[seed, account] < 1:
                to_skip = int(chances[seed, account] * unmasked)
                for other, value in enumerate(values):
                    if value != -np.inf:
                        action = other if to_skip == 0 else action
                        to_skip -= 1
            actions[seed, account] = action
