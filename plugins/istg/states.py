"""A state is ten numbers, which say where its frames are. Those are put together only for the network."""

import numpy as np
from numba import njit

from .params import IstgParams

# Where in the features and in the accounts' diary it is, and how many days back its frames may reach.
ROW, COLUMN, PAGE, ACCOUNT, DEPTH = range(5)
# The share of equity in the stock and in one step; how many steps it can sell and buy; whether it must do neither.
HELD, STRIDE, SELLS, BUYS, WAITS = range(5, 10)
STATE_SIZE = 10

NO_TRADE = 10
STEPS = np.arange(-NO_TRADE, NO_TRADE + 1, dtype=np.float32)  # that each action trades


def network_inputs(
    params: IstgParams, features: np.ndarray, diary: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The frames as days × features × frames, what is held, what each action would hold, and each one's mask."""
    rows = np.ascontiguousarray(states).reshape(-1, STATE_SIZE)
    frames = _frames(features, diary, rows, params.days, params.frames, params.account)
    inputs = frames, rows[:, HELD, None], *_actions(rows, params.mask)
    return tuple(part.reshape(*states.shape[:-1], *part.shape[1:]) for part in inputs)


@njit(cache=True)
def _frames(
    features: np.ndarray, diary: np.ndarray, states: np.ndarray, days: int, count: int, with_account: bool
) -> np.ndarray:
    own, width = diary.shape[2] if with_account else 0, features.shape[2]
    frames = np.zeros((len(states), days, own + width, count), np.float32)
    for n, state in enumerate(states):
        row, column, page, account = int(state[ROW]), int(state[COLUMN]), int(state[PAGE]), int(state[ACCOUNT])
        for day in range(days if state[DEPTH] >= 0 else 0):  # with a feature missing, it may only wait
            for frame in range(count):
                back = min(days - 1 - day + count - 1 - frame, int(state[DEPTH]))  # the first day is repeated
                for k in range(own):
                    frames[n, day, k, frame] = diary[page - back, account, k]
                for k in range(width):
                    frames[n, day, own + k, frame] = features[row - back, column, k]
    return frames


@njit(cache=True)
def _actions(states: np.ndarray, masked: bool) -> tuple[np.ndarray, np.ndarray]:
    targets, masks = np.empty((len(states), len(STEPS)), np.float32), np.empty((len(states), len(STEPS)), np.float32)
    for n, state in enumerate(states):
        sells, buys = (state[SELLS], state[BUYS]) if masked else (STEPS[-1], STEPS[-1])
        for action, steps in enumerate(STEPS):
            targets[n, action] = min(max(state[HELD] + steps * state[STRIDE], 0), 1)
            allowed = steps == 0 or (-sells <= steps <= buys and not state[WAITS])
            masks[n, action] = 0 if allowed else -np.inf
    return targets, masks
