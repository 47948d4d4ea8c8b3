"""What the DQN learner acts in."""

from collections.abc import Sequence

import numpy as np


class VectorEnv:
    """Accounts that step together. Arrays are seeds × accounts, and float32 states have their size last."""

    state_size: int
    length: int  # steps in a round

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Begin new episodes, drawing each seed's from its own generator."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the rewards, and whether each episode ended there."""
        raise NotImplementedError

    def inputs(self, states: np.ndarray) -> tuple[np.ndarray, ...]:
        """The network's arguments. A state may be a few indices, which keeps the replay memory small."""
        return (states,)

    def returns(self) -> np.ndarray | float:
        """Each account's return in its episode so far, for the training curves."""
        return np.nan

    def known_values(self, states: np.ndarray, next_states: np.ndarray) -> np.ndarray | None:
        """Every action's value, where the environment works them out and no target network has to."""
        return None

    @property
    def checkpoint_arrays(self) -> dict[str, np.ndarray]:
        """The arrays that stored states point into, which a checkpoint must keep with them."""
        return {}
