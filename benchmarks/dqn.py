"""The DQN learner against stable-baselines3: 7-16-16-4, Adam, batch 32, one update for each step.

Both act in the same pairs environment, and so through the same broker.
"""

from typing import Any

import gymnasium
import numpy as np
import pandas as pd
import stable_baselines3
import torch
from paperdesk.plugins.pairs.env import PairsEnv
from paperdesk.plugins.pairs.features import Pair
from paperdesk.plugins.pairs.network import build_network
from paperdesk.plugins.pairs.params import PairsParams

from paperdesk.files.dataset import Dataset
from paperdesk.learning.dqn.train import fit
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel

from .harness import best_times, finish, random_walks, report

STEPS, WARM_UP = 4_000, 200
PARAMS = PairsParams.model_validate(
    {"preset": "paper", "optimiser": "adam", "learning_rate": 0.001, "macro": [], "windows": [20, 60, 100, 200]}
    | {"steps": STEPS, "warm_up": WARM_UP}
)
PANEL = build_panel(Dataset(random_walks(pd.bdate_range("2010-01-01", periods=1_251), 2, 0.01)), "us")


def environment(seeds: int) -> PairsEnv:
    training = Training("pairs", PANEL, 0, seeds=range(seeds))
    return PairsEnv(training, PARAMS, 1, [Pair(*PANEL.symbols, 1.0, 0.1)], range(250, 1_251), 1)


class ForGymnasium(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (7,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self) -> None:
        self.inner, self.steps = environment(1), 0

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        return self.inner.reset([np.random.default_rng(0)])[0, 0], {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict]:
        states, rewards, _ = self.inner.step(np.array([[action]]))
        self.steps += 1
        return states[0, 0], rewards.item(), False, self.steps % self.inner.length == 0, {}


def peer() -> tuple[int, int]:
    """Returns the updates made and the network's size."""
    learner = stable_baselines3.DQN(
        "MlpPolicy", ForGymnasium(), 0.001, PARAMS.memory, WARM_UP, PARAMS.batch, gamma=PARAMS.discount, train_freq=1,
        target_update_interval=PARAMS.target_every, exploration_fraction=1e-9, exploration_final_eps=PARAMS.epsilon,
        policy_kwargs={"net_arch": [16, 16]}, device="cpu", seed=0,
    ).learn(STEPS)  # fmt: skip
    return learner._n_updates, sum(weights.numel() for weights in learner.q_net.parameters())


def product(seeds: int) -> tuple[int, int]:
    training = Training("pairs", PANEL, 0, seeds=range(seeds), device="cpu")
    learner = fit(build_network(PARAMS, training.seeds), environment(seeds), PARAMS, training).learner
    return learner.updates, learner.weights.shape[1]


def main() -> None:
    torch.set_num_threads(1)
    assert peer() == product(1) == product(8)
    peer_time, one, eight = best_times(peer, lambda: product(1), lambda: product(8), repeats=3)
    theirs = f"against {STEPS / peer_time:,.0f}"
    report("DQN, over stable-baselines3", f"{STEPS / one:,.0f} steps/s {theirs}", peer_time / one, 3)
    report(
        "DQN with 8 seeds, over 8 of its runs", f"{8 * STEPS / eight:,.0f} steps/s {theirs}", 8 * peer_time / eight, 15
    )


if __name__ == "__main__":
    main()
    finish()
