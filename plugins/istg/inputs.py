"""Turns ISTG's states into its network's inputs, on any device, in training and trading."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from paperdesk.learning.device import upload

from .params import IstgParams
from .states import HELD, NO_TRADE, STEP_SIZE, STEPS


class NetworkInputs:
    """Gathers the frames that states point to, from tables on one device."""

    def __init__(self, params: IstgParams, features: Tensor, offsets: Tensor, account_history: Tensor) -> None:
        """A stock's features on a day are `features[offsets[column] + row]`."""
        self._params, self._features, self._offsets = params, features, offsets
        self.account_history = account_history
        self._days_back = torch.arange(params.span - 1, -1, -1, device=features.device)
        self._steps, self._masks = upload(STEPS, features.device), upload(_masks(params.mask), features.device)

    def __call__(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the frames, the weight held, the weight after each action, and the action masks.

        The frames end in days × features × frames, where each frame is the one before shifted by a day.
        """
        params = self._params
        row, column, slot, account, depth, _, _, sells, buys, waits = states.long().split(1, dim=-1)
        back = torch.minimum(self._days_back, depth)  # the first day is repeated
        days = (self._offsets[column] + row - back).clamp_(0, len(self._features) - 1)
        recent = torch.embedding(self._features, days)
        if params.account:
            slots, accounts, _ = self.account_history.shape
            cells = account.add((slot - back) % slots, alpha=accounts)
            recent = torch.cat([torch.embedding(self.account_history.flatten(0, 1), cells), recent], dim=-1)
        recent.masked_fill_(depth.unsqueeze(-1) < 0, 0)  # with a feature missing, it may only wait
        frames = recent.unfold(-2, params.frames, 1).contiguous()

        held = states[..., HELD, None]
        targets = (self._steps * states[..., STEP_SIZE, None]).add_(held).clamp_(0, 1)
        limits = buys.add(sells.add(waits, alpha=NO_TRADE + 1), alpha=NO_TRADE + 1)
        return frames, held, targets, torch.embedding(self._masks, limits.squeeze(-1))


def network_inputs(params: IstgParams, features: np.ndarray, history: np.ndarray, states: np.ndarray) -> tuple:
    """Return the network's arguments as arrays, given `features` of days × symbols × names."""
    days, symbols, _ = features.shape
    tables = features.swapaxes(0, 1).reshape(days * symbols, -1), days * np.arange(symbols), history
    inputs = NetworkInputs(params, *map(torch.tensor, tables))
    return tuple(part.numpy() for part in inputs(torch.from_numpy(states)))


@cache
def _masks(masked: bool) -> np.ndarray:
    """Return a row of 0 or minus infinity by action, for each combination of a state's WAITS, SELLS and BUYS."""
    waits, sells, buys = np.indices((2, NO_TRADE + 1, NO_TRADE + 1)).reshape(3, -1, 1)
    can_fill = (-sells <= STEPS) & (buys >= STEPS) | (not masked)
    return np.where((STEPS == 0) | can_fill & (waits == 0), 0, -np.inf).astype(np.float32)
