"""The interface between the DQN learner and the environment in which it acts."""

from collections.abc import Sequence

import numpy as np

from ...broker.broker import Broker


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
