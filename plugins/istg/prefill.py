"""Filling the replay memory before learning begins: with lucky episodes, or with a trader's own record."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paperdesk import InputError
from paperdesk.learning.dqn.replay_buffer import ReplayBuffer
from paperdesk.replay import replay

from ..baselines.scripted import Scripted
from . import states as at
from .env import TrainEnv, TrainingData
from .states import NO_TRADE

_BEST_SHARE = 0.25
_SEEDING = 2**31  # no round has this number


def seed_with_good_episodes(memory: ReplayBuffer, episodes: TrainEnv, seeds: Sequence[int]) -> None:
    """Play at random, and keep the transitions of the episodes that earned most."""
    played, earnings = [], []
    for number in range(episodes.params.good_episodes):
        generators = [np.random.default_rng([seed, _SEEDING + number]) for seed in seeds]
        states, steps = episodes.reset(generators), []
        for _ in range(episodes.length):
            chances = np.stack([generator.random((states.shape[1], 2 * NO_TRADE + 1)) for generator in generators])
            actions = (chances + episodes.inputs(states)[-1]).argmax(-1)
            next_states, rewards, ended = episodes.step(actions)
            steps.append((states, actions, rewards, next_states, ended))
            states = next_states
        played += steps
        earnings.append(_episode_totals(*(np.stack([step[part] for step in steps]) for part in (2, 4))))

    earned = np.concatenate(np.concatenate(earnings), axis=1)
    best = np.argsort(-earned, axis=1, kind="stable")[:, : int(_BEST_SHARE * earned.shape[1])]
    each_seed = np.arange(len(seeds))[:, None]
    memory.add(*(np.concatenate(parts, axis=1)[each_seed, best] for parts in zip(*played, strict=True)))


def _episode_totals(rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """For each of steps × seeds × accounts, the sum of its episode's rewards."""
    episode = (ended.cumsum(axis=0) - ended) * ended[0].size + np.arange(ended[0].size).reshape(ended.shape[1:])
    return np.bincount(episode.ravel(), rewards.ravel())[episode]


def seed_with_record(memory: ReplayBuffer, episodes: TrainEnv, file: Path) -> None:
    """Follow each stock in a `scripted` file as closely as the actions allow."""
    params, rows, (seeds, accounts) = episodes.params, episodes.rows, episodes.shape
    shares = _holdings(episodes.stocks, rows, file)
    columns = np.flatnonzero(shares.any(axis=0))
    if not 0 < len(columns) <= accounts:
        fix = f"Set accounts={len(columns)}." if len(columns) else "Give one that does."
        raise InputError(f"{file} buys {len(columns)} stocks in the training span, for {accounts} accounts. {fix}")
    values = np.nan_to_num(shares * episodes.stocks.quotes.close[rows.start : rows.stop])
    fullness = values / np.maximum(values.max(axis=0), 1e-9)

    episodes.begin(np.tile(np.resize(columns, accounts), seeds))
    states = episodes.observe()
    for due in range(1, len(rows) - 1 - params.horizon, params.horizon):
        if params.sizing == "lots":
            steps = (shares[due, episodes.column] - episodes.books.quantity).reshape(seeds, -1) / params.lot
        else:
            steps = (fullness[due, episodes.column].reshape(seeds, -1) - states[..., at.HELD]) * NO_TRADE
        steps = steps.round().clip(-states[..., at.SELLS], states[..., at.BUYS]) * (1 - states[..., at.WAITS])
        actions = steps.astype(int) + NO_TRADE
        rewards, next_states = episodes.trade(actions), episodes.observe()
        transition = states, actions, rewards, next_states, np.zeros(actions.shape, bool)
        memory.add(*(part[:, : len(columns)].copy() for part in transition))
        states = next_states


def _holdings(stocks: TrainingData, rows: range, file: Path) -> np.ndarray:
    """The shares that the record held on each day."""
    panel = stocks.panel[rows.start : rows.stop]
    journal = replay(Scripted(Scripted.Params(file=file)), panel, stocks.terms).journal
    changes = np.zeros(panel.bars.shape)
    np.add.at(changes, (journal["row"], journal["column"]), journal["quantity"])
    return changes.cumsum(axis=0).clip(0)
