"""ISTG's convolutional network against stable-baselines3: 4 × 20 × 37, batch 32, one update for five steps.

Both act in the same environment, and so through the same broker.
"""

from typing import Any

import gymnasium
import numpy as np
import pandas as pd
import stable_baselines3
import torch
from paperdesk.plugins.istg.environment import Episodes
from paperdesk.plugins.istg.features import SERIES
from paperdesk.plugins.istg.network import IstgNetwork
from paperdesk.plugins.istg.params import IstgParams
from paperdesk.plugins.istg.train import prepare_stocks
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from paperdesk.files.dataset import Dataset
from paperdesk.learning.dqn import DQN
from paperdesk.learning.fit import fit
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel

from .harness import best_times, finish, random_walks, report

TRANSITIONS, WARM_UP, EVERY, FEATURES = 2_500, 100, 5, 37
# stable-baselines3 has no Double DQN.
PARAMS = IstgParams.model_validate(
    {"preset": "paper", "double": False, "epsilon_steps": 0, "warm_up": WARM_UP // EVERY}
    | {"episode": TRANSITIONS // EVERY, "rounds": 1}
)
DAYS = pd.bdate_range("2010-01-01", periods=1_000)
RELEASES = pd.concat(
    pd.DataFrame({"series": name, "date": DAYS, "known_at": DAYS, "value": np.linspace(1, 2, len(DAYS))})
    for name in SERIES
)
PANEL = build_panel(Dataset(random_walks(DAYS, 50, 0.02).assign(volume=1e7), series=RELEASES), "us", SERIES)
TRAINING = Training("istg", PANEL, 0, device="cpu")
STOCKS = prepare_stocks(PARAMS, TRAINING, range(len(PANEL)))[0]


def environment(accounts: int) -> Episodes:
    return Episodes(STOCKS, PARAMS.model_copy(update={"accounts": accounts}), range(len(PANEL)), seeds=1)


class ForGymnasium(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (PARAMS.frames, PARAMS.days, FEATURES))
    action_space = gymnasium.spaces.Discrete(21)

    def __init__(self) -> None:
        self.inner = environment(1)
        self.states = self.inner.reset([np.random.default_rng(0)])

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        return self.frames(), {}  # the environment has begun its next episode already

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.states, rewards, ended = self.inner.step(np.array([[action]]))
        return self.frames(), rewards.item(), ended.item(), False, {}

    def frames(self) -> np.ndarray:
        return self.inner.inputs(self.states)[0][0, 0].transpose(2, 0, 1)


class Convolutions(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, 64 * 3 * 5)
        layers = nn.Conv2d(4, 32, 8, 4, (2, 4)), nn.Conv2d(32, 64, 4, 2, (2, 1)), nn.Conv2d(64, 64, 3, 1, 1)
        self.layers = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())), nn.Flatten())

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layers(frames)


def peer() -> tuple[int, int]:
    """Returns the updates made and the network's size."""
    learner = stable_baselines3.DQN(
        "MlpPolicy", ForGymnasium(), PARAMS.learning_rate, TRANSITIONS, WARM_UP, PARAMS.batch, gamma=PARAMS.discount,
        train_freq=EVERY, exploration_fraction=1e-9, exploration_final_eps=PARAMS.epsilon, device="cpu", seed=0,
        policy_kwargs={"net_arch": [512], "features_extractor_class": Convolutions},
    ).learn(TRANSITIONS)  # fmt: skip
    return learner._n_updates, sum(weights.numel() for weights in learner.q_net.parameters())


def trained(params: IstgParams) -> DQN:
    return fit(IstgNetwork(params, FEATURES, 0, [0]), environment(EVERY), params, TRAINING).learner


def product() -> tuple[int, int]:
    learner = trained(PARAMS)
    return learner.updates, learner.weights.shape[1]


def main() -> None:
    torch.set_num_threads(1)
    assert peer() == product()
    theirs, ours = best_times(peer, product, repeats=3)
    speeds = f"{TRANSITIONS / ours:,.0f} steps/s against {TRANSITIONS / theirs:,.0f}"
    report("CNN training, over stable-baselines3", speeds, theirs / ours, 2)

    learner = trained(PARAMS.model_copy(update={"prioritised": True}))
    stored = learner.memory.rows.nbytes + learner.memory.trees.nbytes + learner.environment.kept["diary"].nbytes
    detail = f"{PARAMS.memory:,} of them, with priorities and the accounts' features"
    report("A stored transition", detail, stored / PARAMS.memory, 200, at_most=True, unit=" bytes")


if __name__ == "__main__":
    main()
    finish()
