from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Dirichlet, kl_divergence

from paperdesk.learning.policy_gradient import A2C, ON_POLICY, PPO, TRPO, Rollout, estimate_advantages
from paperdesk.learning.settings import GradientSettings

SETTINGS = GradientSettings(learning_rate=0.05, entropy=0, kl_limit=0.05, batch=64, epochs=2)


class Table(nn.Module):
    """Three states, and in each the best choice has the state's own number."""

    def __init__(self, shares=False):
        super().__init__()
        self.shares, self.actor, self.critic = shares, nn.Parameter(torch.zeros(3, 3)), nn.Parameter(torch.zeros(3))

    def forward(self, states):
        outputs = self.actor[states]
        return Dirichlet(outputs.exp()) if self.shares else Categorical(logits=outputs), self.critic[states]


def play(network, seed):
    torch.manual_seed(seed)
    states = torch.randint(3, (128,))
    with torch.no_grad():
        policy, values = network(states)
        actions = policy.sample()
    rewards = actions[range(128), states] if network.shares else (actions == states).float()
    return Rollout(states, actions, rewards - values, rewards)


def teach(learner, rounds):
    for number in rounds:
        learner.update(play(learner.network, number), np.random.default_rng(number))
    return learner


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("name", ON_POLICY)
def test_each_algorithm_finds_the_best_choice(name, shares):
    network = teach(ON_POLICY[name](Table(shares), SETTINGS), range(50)).network
    assert play(network, 99).returns.mean() > 0.85
    assert (network.critic > 0.7).all() if name != "reinforce" else not network.critic.any()


def test_advantages_are_the_textbook_sums():
    rewards, values = torch.tensor([1.0, 2, 3, 4]), torch.tensor([0.5, 1, 2, 1])
    ended = torch.tensor([False, True, False, False])
    advantages, returns = estimate_advantages(rewards, values, ended, 0.9, 0.5, last_value=10.0)
    surprises = [1 + 0.9 * 1 - 0.5, 2 - 1, 3 + 0.9 * 1 - 2, 4 + 0.9 * 10 - 1]
    expected = [surprises[0] + 0.45 * surprises[1], surprises[1], surprises[2] + 0.45 * surprises[3], surprises[3]]
    assert advantages.tolist() == pytest.approx(expected)
    assert (returns - values).tolist() == pytest.approx(expected)


def test_a2c_takes_the_steps_of_torchs_own_adam():
    settings = GradientSettings(normalise=False, clip_norm=0.1)
    ours, theirs = A2C(Table(), settings), Table()
    optimiser = torch.optim.Adam(theirs.parameters(), settings.learning_rate)
    for seed in range(5):
        rollout = play(theirs, seed)
        ours.update(rollout, np.random.default_rng(0))
        policy, values = theirs(rollout.states)
        gains = policy.log_prob(rollout.actions) * rollout.advantages + 0.01 * policy.entropy()
        optimiser.zero_grad()
        (0.5 * (values - rollout.returns).square() - gains).mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
        optimiser.step()
    torch.testing.assert_close(ours.network.state_dict(), theirs.state_dict())


def test_trpo_goes_most_of_the_way_to_its_limit_and_no_further():
    learner = TRPO(Table(), SETTINGS)
    before, rollout = deepcopy(learner.network), play(learner.network, 0)
    learner.update(rollout, np.random.default_rng(0))
    distance = kl_divergence(before(rollout.states)[0], learner.network(rollout.states)[0]).mean()
    assert 0.3 * SETTINGS.kl_limit < distance <= SETTINGS.kl_limit


def test_ppo_stops_pushing_at_the_clip():
    settings = GradientSettings(learning_rate=0.003, entropy=0, epochs=200, clip=0.2)
    network = teach(PPO(Table(), settings), [0]).network
    assert network.actor.softmax(1).diag().min() > 1.15 / 3 and network.actor.softmax(1).max() < 1.55 / 3


@pytest.mark.parametrize("name", ON_POLICY)
def test_padding_teaches_nothing_and_a_restored_learner_goes_on_alike(name):
    settings = SETTINGS.model_copy(update={"batch": 128})
    first, second = teach(ON_POLICY[name](Table(), settings), range(3)), ON_POLICY[name](Table(), settings)
    second.restore(first.snapshot())
    rollout = play(first.network, 3)
    steps = rollout.states, rollout.actions, rollout.advantages, rollout.returns
    padded = (torch.stack([values, values.flip(0)], 1) for values in steps)
    first.update(rollout, np.random.default_rng(0))
    second.update(Rollout(*padded, mask=torch.tensor([[True, False]] * 128)), np.random.default_rng(0))
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), atol=1e-4, rtol=1e-3)
