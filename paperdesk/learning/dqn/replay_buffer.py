"""Replay memory for several seeds, uniform or prioritised (Schaul et al., 2016).

A state is a short vector. An environment with large observations keeps indices into its panel there.
"""

import numpy as np
from numba import njit

_PRIORITY_EXPONENT, _PRIORITY_FLOOR = 0.6, 1e-6


class ReplayBuffer:
    """Each transition is one float32 row: state, next state, action, reward, and 1 unless it ended there."""

    def __init__(self, seeds: int, capacity: int, state_size: int, batch: int, prioritised: bool) -> None:
        self.rows = np.zeros((seeds, capacity, 2 * state_size + 3), np.float32)
        self.written = 0
        # A sum tree for each seed, with its root at 1. Cell 0 holds the top priority so far.
        self.trees = np.zeros((seeds, 2 << (capacity - 1).bit_length() if prioritised else 1))
        self.trees[:, 0] = 1
        # `sample` fills these in place, so that tensors can share them.
        self.batch = np.zeros((seeds, batch, self.rows.shape[2]), np.float32)
        self.importance_weights = np.ones((seeds, batch, 1), np.float32)
        self._drawn = np.zeros((seeds, batch), np.int64)

    def __len__(self) -> int:
        return min(self.written, self.rows.shape[1])

    def add(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_states: np.ndarray,
        ended: np.ndarray,
    ) -> None:
        """Each array is seeds × accounts, and states have their size last."""
        _add(self.rows, self.trees, self.written, states, next_states, actions, rewards, ended)
        self.written += actions.shape[1]

    def sample(self, draws: np.ndarray, beta: float) -> None:
        """Fill `batch` and `weights` from uniform `draws`, seeds × batch."""
        _sample(self.rows, self.trees, len(self), draws, beta, self._drawn, self.batch, self.importance_weights)

    def update_priorities(self, errors: np.ndarray) -> None:
        """Give the last batch priorities by its errors."""
        _reprioritise(self.trees, self._drawn, errors)


@njit(cache=True)
def _add(
    rows: np.ndarray,
    trees: np.ndarray,
    written: int,
    states: np.ndarray,
    next_states: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ended: np.ndarray,
) -> None:
    size = states.shape[2]
    for seed, account in np.ndindex(actions.shape):
        index = (written + account) % rows.shape[1]
        row = rows[seed, index]
        for k in range(size):
            row[k], row[size + k] = states[seed, account, k], next_states[seed, account, k]
        row[-3], row[-2], row[-1] = actions[seed, account], rewards[seed, account], not ended[seed, account]
        if trees.shape[1] > 1:
            _set_priority(trees[seed], index, trees[seed, 0])


@njit(cache=True)
def _sample(
    rows: np.ndarray,
    trees: np.ndarray,
    filled: int,
    draws: np.ndarray,
    beta: float,
    drawn: np.ndarray,
    batch: np.ndarray,
    weights: np.ndarray,
) -> None:
    leaves = trees.shape[1] // 2
    for seed, n in np.ndindex(drawn.shape):
        index = int(draws[seed, n] * filled)
        if leaves:
            tree, node = trees[seed], 1
            mass = (n + draws[seed, n]) / drawn.shape[1] * tree[1]  # one draw from each equal slice
            while node < leaves:
                node *= 2
                if mass >= tree[node]:
                    mass, node = mass - tree[node], node + 1
            index = min(node - leaves, filled - 1)
            weights[seed, n, 0] = (filled * tree[leaves + index] / tree[1]) ** -beta
        drawn[seed, n] = index
        for k in range(rows.shape[2]):
            batch[seed, n, k] = rows[seed, index, k]
    for seed in range(len(trees) if leaves else 0):
        largest = weights[seed].max()
        for n in range(drawn.shape[1]):
            weights[seed, n, 0] /= largest


@njit(cache=True)
def _reprioritise(trees: np.ndarray, drawn: np.ndarray, errors: np.ndarray) -> None:
    for seed, n in np.ndindex(drawn.shape):
        priority = (abs(errors[seed, n, 0]) + _PRIORITY_FLOOR) ** _PRIORITY_EXPONENT
        trees[seed, 0] = max(trees[seed, 0], priority)
        _set_priority(trees[seed], int(drawn[seed, n]), priority)


@njit
def _set_priority(tree: np.ndarray, index: int, priority: float) -> None:
    node = len(tree) // 2 + index
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]
