"""An experience replay buffer for several seeds, uniform or prioritised (Schaul et al., 2016), on a device.

A state is a short vector. An environment with large observations keeps indices into its panel there.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..device import CPU, upload

_PRIORITY_EXPONENT, _PRIORITY_FLOOR = 0.6, 1e-6
_MAX_PRIORITY = 4_096.0  # that of a TD error of a million
_USUAL_BATCH = 256


class ReplayBuffer:
    """A ring buffer of transitions for each seed, as float32 rows of state, next state, action, reward, not done."""

    def __init__(
        self, seeds: int, capacity: int, state_size: int, batch: int, prioritised: bool, device: torch.device = CPU
    ) -> None:
        width = 2 * state_size + 3
        self.rows = torch.empty((seeds, capacity, width), device=device)
        self.batch = torch.zeros((seeds, batch, width), device=device)  # each sampling fills it in place
        self.priorities = Priorities(seeds, capacity, device) if prioritised else None
        self.total_added = 0
        self.capacity = capacity
        self._state_size, self._device = state_size, device
        self._all_rows, self._all_sampled = self.rows.view(-1, width), self.batch.view(-1, width)
        self._first_rows = np.arange(seeds)[:, None] * capacity  # of each seed, in `_all_rows`
        self._first_rows_on_device = upload(self._first_rows, device)

    def __len__(self) -> int:
        return min(self.total_added, self.capacity)

    def add(
        self, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, next_states: np.ndarray, done: np.ndarray
    ) -> Tensor:
        """Store a transition for each seed and account over the oldest, and return the next states on the device."""
        size, count = self._state_size, actions.shape[1]
        parts = states, next_states, actions[..., None], rewards[..., None], ~done[..., None]
        rows = left = upload(np.concatenate(parts, axis=-1, dtype=np.float32), self._device)
        while count > (room := self.capacity - self.total_added % self.capacity):
            self._append(left[:, :room], room)
            left, count = left[:, room:], count - room
        self._append(left, count)
        return rows.narrow(2, size, size)

    def _append(self, rows: Tensor, count: int) -> None:
        start = self.total_added % self.capacity
        self.rows.narrow(1, start, count).copy_(rows)
        if self.priorities:
            self.priorities.set_highest(start, start + count)
        self.total_added += count

    def picks(self, uniforms: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Return the argument of `sample` or `sample_by_priority` for each of some updates.

        `uniforms` are random numbers, as updates × seeds × batch, and the buffer will have `filled` rows at each.
        """
        updates, seeds, batch = uniforms.shape
        if self.priorities:
            return (np.arange(batch) + uniforms) / batch  # one from each equal slice of the total priority
        rows = (uniforms * filled[:, None, None]).astype(np.int64) + self._first_rows
        return rows.reshape(updates, seeds * batch)

    def sample(self, picks: Tensor) -> None:
        """Fill `batch` with the picked rows."""
        torch.index_select(self._all_rows, 0, picks, out=self._all_sampled)

    def sample_by_priority(self, picks: Tensor, filled: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Fill `batch` by priority. Return the rows' indices, and their importance weights with exponent `beta`."""
        assert self.priorities
        indices = torch.minimum(self.priorities.find(picks), filled - 1)
        self.sample((indices + self._first_rows_on_device).flatten())
        priorities, total = self.priorities.values.gather(1, indices), self.priorities.sums.sum(1, keepdim=True)
        weights = (filled * priorities / total).pow(-beta).float()
        return indices, (weights / weights.amax(1, keepdim=True)).unsqueeze(-1)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must keep, beside `total_added`."""
        return {"memory": self.rows[:, : len(self)]} | (self.priorities.tensors if self.priorities else {})


class Priorities:
    """The rows' priorities and their sums by block, with which a draw searches the blocks and then only one of them.

    Running totals are integers, since a GPU adds up floats in an order that varies between runs.
    """

    def __init__(self, seeds: int, capacity: int, device: torch.device) -> None:
        self._block = max(math.isqrt(capacity // _USUAL_BATCH), 8)  # then both searches of a batch cost about the same
        blocks = math.ceil(capacity / self._block)
        self.values = torch.zeros((seeds, blocks * self._block), dtype=torch.float64, device=device)
        self.sums = self.values.new_zeros((seeds, blocks))
        self.highest = self.values.new_ones((seeds, 1))  # so far; a new row gets it
        self.tensors = {"priorities": self.values, "priority_sums": self.sums, "highest_priority": self.highest}
        self._by_block = self.values.view(seeds, blocks, self._block)
        self._first_blocks = torch.arange(seeds, device=device).unsqueeze(1) * blocks
        self._integer_scale = 2.0**62 / (_MAX_PRIORITY * capacity)

    def set_highest(self, start: int, stop: int) -> None:
        """Give the rows from `start` to `stop` the highest priority so far."""
        self.values[:, start:stop].copy_(self.highest)
        blocks = slice(start // self._block, math.ceil(stop / self._block))
        self.sums[:, blocks].copy_(self._by_block[:, blocks].sum(-1))

    def find(self, fractions: Tensor) -> Tensor:
        """Return the rows at which each seed's running total of priorities passes these fractions of its whole."""
        sums = (self.sums * self._integer_scale).long()
        ends = sums.cumsum(1)
        masses = (fractions * ends[:, -1:]).long()
        blocks = torch.searchsorted(ends, masses, right=True).clamp_max_(sums.shape[1] - 1)
        masses -= (ends - sums).gather(1, blocks)
        within = (self._values_in(blocks) * self._integer_scale).long().cumsum(2)
        return blocks * self._block + torch.searchsorted(within, masses.unsqueeze(2), right=True).squeeze(2)

    def update(self, indices: Tensor, td_errors: Tensor) -> None:
        """Set the priorities of rows, given in ascending order, from their TD errors, which are seeds × batch × 1."""
        values = (td_errors.squeeze(2).abs().double() + _PRIORITY_FLOOR).pow_(_PRIORITY_EXPONENT)
        values = values.nan_to_num_(_MAX_PRIORITY).clamp_max_(_MAX_PRIORITY)
        torch.maximum(self.highest, values.amax(1, keepdim=True), out=self.highest)
        # A row that was drawn twice gets its last value both times, so the order of a GPU's writes does not matter.
        self.values.scatter_(1, indices, values.gather(1, torch.searchsorted(indices, indices, right=True) - 1))
        blocks = indices // self._block
        self.sums.scatter_reduce_(1, blocks, self._values_in(blocks).sum(2), "amax", include_self=False)

    def migrated(self, trees: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays for `tensors` from an older checkpoint's sum trees, each led by its highest priority."""
        leaves, size = trees[:, trees.shape[1] // 2 :], self.values.shape[1]
        values = np.pad(leaves, ((0, 0), (0, size)))[:, :size].clip(max=_MAX_PRIORITY)
        arrays = values, values.reshape(self._by_block.shape).sum(-1), trees[:, :1].clip(max=_MAX_PRIORITY)
        return dict(zip(self.tensors, arrays, strict=True))

    def _values_in(self, blocks: Tensor) -> Tensor:
        return torch.embedding(self._by_block.flatten(0, 1), blocks + self._first_blocks)
