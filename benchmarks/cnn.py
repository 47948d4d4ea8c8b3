"""ISTG's convolutional network against stable-baselines3: 4 × 20 × 37, batch 32, one update for five steps.

Both act in the same environment, and so through the same broker. `preset=paper` steps 40 accounts and then makes 8
updates. The goal is against the peer as it comes, with one account; its speed with 40 is shown too.
"""

from typing import Any

import numpy as np
import pandas as pd
import stable_baselines3
import torch
from gymnasium.spaces import Box, Discrete
from paperdesk.plugins.istg.env import TrainEnv
from paperdesk.plugins.istg.features import SERIES
from paperdesk.plugins.istg.network import IstgNetwork
from paperdesk.plugins.istg.params import IstgParams
from paperdesk.plugins.istg.train import prepare_data
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from paperdesk.files.dataset import Dataset
from paperdesk.learning.dqn.learner import DQN
from paperdesk.learning.dqn.train import fit
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel

from .harness import best_times, finish, random_walks, report

TRANSITIONS, WARM_UP, EVERY, FEATURES = 2_600, 120, 5, 37
ACCOUNTS = IstgParams.model_validate({"preset": "paper"}).accounts
# stable-baselines3 has no Double DQN.
PARAMS = IstgParams.model_validate(
    {"preset": "paper", "double": False, "epsilon_steps": 0, "warm_up": WARM_UP // ACCOUNTS}
    | {"episode": TRANSITIONS // ACCOUNTS, "rounds": 1}
)
DAYS = pd.bdate_range("2010-01-01", periods=1_000)
RELEASES = pd.concat(
    pd.DataFrame({"series": name, "date": DAYS, "known_at": DAYS, "value": np.linspace(1, 2, len(DAYS))})
    for name in SERIES
)
PANEL = build_panel(Dataset(random_walks(DAYS, 50, 0.02).assign(volume=1e7), series=RELEASES), "us", SERIES)
TRAINING = Training("istg", PANEL, 0, device="cpu")
DATA = prepare_data(PARAMS, TRAINING, range(len(PANEL)))[0]


def environment(params: IstgParams) -> TrainEnv:
    return TrainEnv(DATA, params, range(len(PANEL)), seeds=1)


class ForBaselines(VecEnv):
    def __init__(self, accounts: int) -> None:
        self.inner = environment(PARAMS.model_copy(update={"accounts": accounts}))
        super().__init__(accounts, Box(0, 1, (PARAMS.frames, PARAMS.days, FEATURES)), Discrete(21))

    def reset(self) -> np.ndarray:
        return self.frames(self.inner.reset([np.random.default_rng(0)]))

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        states, rewards, ended = self.inner.step(self.actions[None])
        return self.frames(states), rewards[0], ended[0], [{} for _ in ended[0]]

    def frames(self, states: np.ndarray) -> np.ndarray:
        return self.inner.inputs(torch.from_numpy(states))[0][0].numpy().transpose(0, 3, 1, 2)

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


class Convolutions(BaseFeaturesExtractor):
    def __init__(self, space: Box) -> None:
        super().__init__(space, 64 * 3 * 5)
        layers = nn.Conv2d(4, 32, 8, 4, (2, 4)), nn.Conv2d(32, 64, 4, 2, (2, 1)), nn.Conv2d(64, 64, 3, 1, 1)
        self.layers = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())), nn.Flatten())

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layers(frames)


def peer(accounts: int) -> tuple[int, int]:
    """Returns the updates made and the network's size."""
    learner = stable_baselines3.DQN(
        "MlpPolicy", ForBaselines(accounts), PARAMS.learning_rate, TRANSITIONS, WARM_UP, PARAMS.batch,
        gamma=PARAMS.discount, train_freq=max(EVERY // accounts, 1), gradient_steps=max(accounts // EVERY, 1),
        exploration_fraction=1e-9, exploration_final_eps=PARAMS.epsilon, device="cpu", seed=0,
        policy_kwargs={"net_arch": [512], "features_extractor_class": Convolutions},
    ).learn(TRANSITIONS)  # fmt: skip
    return learner._n_updates, sum(weights.numel() for weights in learner.q_net.parameters())


def trained(params: IstgParams) -> DQN:
    return fit(IstgNetwork(params, FEATURES, 0, [0]), environment(params), params, TRAINING).learner


def product() -> tuple[int, int]:
    learner = trained(PARAMS)
    return learner.updates, learner.weights.shape[1]


def main() -> None:
    torch.set_num_threads(1)
    assert peer(1) == peer(ACCOUNTS) == product()
    times = best_times(product, lambda: peer(1), lambda: peer(ACCOUNTS), repeats=3)
    speeds = "{:,.0f} steps/s against {:,.0f} with one account and {:,.0f} with all"
    detail = speeds.format(*(TRANSITIONS / time for time in times))
    report("CNN training, over stable-baselines3", detail, times[1] / times[0], 2)

    learner = trained(PARAMS.model_copy(update={"prioritised": True}))
    stored = (
        learner.replay_buffer.rows.nbytes
        + sum(tensor.nbytes for tensor in learner.replay_buffer.priorities.tensors.values())
        + learner.environment.checkpoint_arrays["diary"].nbytes
    )
    detail = f"{PARAMS.memory:,} of them, with priorities and the accounts' features"
    report("A stored transition", detail, stored / PARAMS.memory, 200, at_most=True, unit=" bytes")


if __name__ == "__main__":
    main()
    finish()
