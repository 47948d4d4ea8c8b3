"""An experience replay buffer for several seeds, uniform or prioritised (Schaul et al., 2016).

A state is a short vector. An environment with large observations keeps indices into its panel there.
"""

import numpy as np
from numba import njit

_PRIORITY_EXPONENT, _PRIORITY_FLOOR = 0.6, 1e-6


class ReplayBuffer:
    """A ring buffer of transitions for each seed, as float32 rows of state, next state, action, reward, not done."""

    def __init__(self, seeds: int, capacity: int, state_size: int, batch: int, prioritised: bool) -> None:
        self.rows = np.zeros((seeds, capacity, 2 * state_size + 3), np.float32)
        self.total_added = 0
        # A sum tree for each seed, with its root at 1. Element 0 holds the highest priority so far.
        self.trees = np.zeros((seeds, 2 << (capacity - 1).bit_length() if prioritised else 1))
        self.trees[:, 0] = 1
        # `sample` fills these in place, so that tensors can share them.
        self.batch = np.zeros((seeds, batch, self.rows.shape[2]), np.float32)
        self.importance_weights = np.ones((seeds, batch, 1), np.float32)
        self._sampled = np.zeros((seeds, batch), np.int64)  # the rows of the last batch

    def __len__(self) -> int:
        return min(self.total_added, self.rows.shape[1])

    def add(
        self, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, next_states: np.ndarray, done: np.ndarray
    ) -> None:
        """Store one transition for each seed and account, overwriting the oldest once the buffer is full."""
        _add(self.rows, self.trees, self.total_added, states, next_states, actions, rewards, done)
        self.total_added += actions.shape[1]

    def sample(self, uniforms: np.ndarray, beta: float) -> None:
        """Fill `batch` with rows that the random `uniforms` pick, and `importance_weights` with exponent `beta`."""
        _sample(self.rows, self.trees, len(self), uniforms, beta, self._sampled, self.batch, self.importance_weights)

    def update_priorities(self, td_errors: np.ndarray) -> None:
        _update_priorities(self.trees, self._sampled, td_errors)


@njit(cache=True)
def _add(
    rows: np.ndarray,
    trees: np.ndarray,
    total_added: int,
    states: np.ndarray,
    next_states: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    done: np.ndarray,
) -> None:
    size = states.shape[2]
    for seed, account in np.ndindex(actions.shape):
        index = (total_added + account) % rows.shape[1]
        row = rows[seed, index]
        for k in range(size):
            row[k], row[size + k] = states[seed, account, k], next_states[seed, account, k]
        row[-3] = actions[seed, account]
        row[-2] = rewards[seed, account]
        row[-1] = not done[seed, account]
        if trees.shape[1] > 1:
            _set_priority(trees[seed], index, trees[seed, 0])


@njit(cache=True)
def _sample(
    rows: np.ndarray,
    trees: np.ndarray,
    filled: int,
    uniforms: np.ndarray,
    beta: float,
    indices: np.ndarray,
    batch: np.ndarray,
    weights: np.ndarray,
) -> None:
    leaves = trees.shape[1] // 2  # zero without prioritised replay
    for seed, n in np.ndindex(indices.shape):
        index = int(uniforms[seed, n] * filled)
        if leaves:
            tree, node = trees[seed], 1
            mass = (n + uniforms[seed, n]) / indices.shape[1] * tree[1]  # one from each equal slice of the total
            while node < leaves:
                node *= 2
                if mass >= tree[node]:
                    mass -= tree[node]
                    node += 1
            index = min(node - leaves, filled - 1)
            weights[seed, n, 0] = (filled * tree[leaves + index] / tree[1]) ** -beta
        indices[seed, n] = index
        for k in range(rows.shape[2]):
            batch[seed, n, k] = rows[seed, index, k]
    if leaves:
        for seed in range(len(trees)):
            largest = weights[seed].max()
            for n in range(indices.shape[1]):
                weights[seed, n, 0] /= largest


@njit(cache=True)
def _update_priorities(trees: np.ndarray, indices: np.ndarray, td_errors: np.ndarray) -> None:
    for seed, n in np.ndindex(indices.shape):
        priority = (abs(td_errors[seed, n, 0]) + _PRIORITY_FLOOR) ** _PRIORITY_EXPONENT
        trees[seed, 0] = max(trees[seed, 0], priority)
        _set_priority(trees[seed], int(indices[seed, n]), priority)


@njit
def _set_priority(tree: np.ndarray, index: int, priority: float) -> None:
    node = len(tree) // 2 + index
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]
