import gc
import json
import time
import weakref
from copy import deepcopy

import numpy as np
import pytest
import safetensors.numpy
import torch

from paperdesk import InputError
from paperdesk.learning.device import choose_device
from paperdesk.learning.dqn.learner import DQN, VectorEnv
from paperdesk.learning.dqn.replay_buffer import ReplayBuffer
from paperdesk.learning.dqn.train import fit
from paperdesk.learning.networks import (
    LSTM,
    MLP,
    Convolutions,
    Dropout,
    QNetwork,
    StackedLinear,
    generators_for,
)
from paperdesk.learning.settings import DQNSettings
from paperdesk.learning.training import Training
from tests.markets import panel_of

VARIANTS = [{}, {"double": True}, {"dueling": True}, {"prioritised": True}, {"loss": "log-cosh"}]


def network(seeds, settings, inputs=2, actions=2):
    generators = generators_for(seeds)
    return QNetwork(MLP([inputs, 16], generators), 16, actions, settings.dueling, generators)


class TwoRooms(VectorEnv):
    """Action 1 changes rooms and action 0 stays. Staying in room 1 pays 1."""

    state_size, length = 2, 100

    def reset(self, generators):
        self.rooms = np.array([generator.integers(2, size=4) for generator in generators])
        return np.eye(2, dtype=np.float32)[self.rooms]

    def step(self, actions):
        rewards, self.rooms = self.rooms * (1.0 - actions), self.rooms ^ actions
        return np.eye(2, dtype=np.float32)[self.rooms], rewards, np.zeros(actions.shape, bool)


def train(seeds=(0,), validate=None, options=None, **settings):
    settings = DQNSettings(**{"discount": 0.5, "epsilon": 0.5, "warm_up": 20, "target_every": 50} | settings)
    training = Training("rooms", panel_of({"A": [1, 2]}), 0, seeds=seeds, **options or {})
    return fit(network(seeds, settings), TwoRooms(), settings, training, validate)


def values_by_room(learner):
    return learner.eval_network(torch.eye(2)[None])[0].numpy(force=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_finds_the_known_q_values(variant):
    learner = train(rounds=10, learning_rate=0.01, **variant).learner
    assert values_by_room(learner) == pytest.approx(np.array([[0.5, 1], [2, 0.5]]), abs=0.05)


def test_it_ends_with_the_round_that_reaches_its_episodes_also_when_resumed(tmp_path):
    first, resumed = (train(options={"folder": tmp_path}, episodes=count) for count in (4, 9))
    assert [(each.steps, each.episodes) for each in (first, resumed)] == [(100, 4), (300, 12)]  # 4 accounts a round


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_updates_equal_a_textbook_implementation(variant, optimiser):
    usual = {"clip_norm": 0.5, "target_every": 3, "batch": 8, "learning_rate": 0.01, "beta_steps": 5}
    settings = DQNSettings(optimiser=optimiser, **usual, **variant)
    start, generator = network([3], settings, 5, 3), np.random.default_rng(0)
    online, target = deepcopy(start), deepcopy(start)
    environment = VectorEnv()
    environment.state_size = 5
    learner = DQN(start, environment, settings, torch.device("cpu"))
    states, next_states = generator.normal(size=(2, 1, 40, 5)).astype(np.float32)
    ended = generator.random((1, 40)) < 0.3
    learner.replay_buffer.add(
        states, generator.integers(3, size=(1, 40)), generator.normal(size=(1, 40)), next_states, ended
    )
    descent = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimiser](online.parameters(), 0.01)

    for update in range(1, 8):
        odds = learner.replay_buffer.priorities.values[0, :40].clone() if settings.prioritised else torch.ones(40)
        learner.update(generator.random((1, 8)))
        before, after, action, reward, not_done = learner.replay_buffer.batch.split([5, 5, 1, 1, 1], -1)
        best = (online if settings.double else target)(after).argmax(-1, keepdim=True)
        goal = (reward + 0.9 * not_done * target(after).gather(-1, best)).detach()
        descent.zero_grad()
        errors = online(before).gather(-1, action.long()) - goal
        losses = errors**2 if settings.loss == "squared" else errors.cosh().log()
        drawn = (before[0, :, :1] == torch.tensor(states[0, :, 0])).int().argmax(1, keepdim=True)
        weights = (odds[drawn].min() / odds[drawn]) ** min(0.4 + 0.6 * (update - 1) / 5, 1)
        (weights * losses).mean().backward()
        torch.nn.utils.clip_grad_norm_(online.parameters(), 0.5)
        descent.step()
        target = deepcopy(online) if update % 3 == 0 else target
    torch.testing.assert_close(dict(learner.online.state_dict()), dict(online.state_dict()))


def add_numbered(memory, count):
    """Add transitions whose states count up."""
    zeros = np.zeros((len(memory.rows), count))
    states = (zeros + memory.total_added + np.arange(count))[..., None]
    memory.add(states, zeros, zeros, states, zeros.astype(bool))


def test_priorities_set_the_odds_and_the_weights_undo_them():
    memory, generator = ReplayBuffer(2, 45, 1, 3_000, prioritised=True), np.random.default_rng(0)
    add_numbered(memory, 30)
    errors = torch.tensor(generator.lognormal(size=(2, 30, 1)))
    memory.priorities.update(torch.arange(30).repeat(2, 1), errors)
    add_numbered(memory, 5)
    odds = torch.cat([errors, errors.amax(1, keepdim=True).expand(-1, 5, -1)], dim=1)[..., 0] ** 0.6
    (picks,) = torch.tensor(memory.picks(generator.random((1, 2, 3_000)), np.array([35])))
    drawn, weights = memory.sample_by_priority(picks, torch.tensor(35), torch.tensor(1.0))
    assert torch.equal(memory.batch[..., 0].long(), drawn)
    for seed in range(2):
        assert drawn[seed].bincount().numpy() / 3_000 == pytest.approx(
            (odds[seed] / odds[seed].sum()).numpy(), abs=1e-3
        )
        assert weights[seed, :, 0].numpy() == pytest.approx((odds[seed].min() / odds[seed, drawn[seed]]).numpy(), 1e-4)


@pytest.mark.parametrize("counts", [[7], [3, 4], [5, 4], [2, 25]])
def test_the_buffer_keeps_the_newest_transitions(counts):
    memory = ReplayBuffer(2, 7, 1, 1, prioritised=True)
    for count in counts:
        add_numbered(memory, count)
    newest = sorted(range(sum(counts) - 7, sum(counts)), key=lambda number: number % 7)
    assert memory.rows[..., 0].tolist() == [newest] * 2
    assert memory.priorities.sums.sum(1).tolist() == [7, 7]


def test_a_checkpoint_with_sum_trees_gives_its_priorities():
    learner = train([0, 1], rounds=1, prioritised=True, memory=100).learner
    arrays = {name: array.copy() for name, array in learner.snapshot().items()}
    expected = {name: arrays.pop(name) for name in learner.replay_buffer.priorities.tensors}
    arrays["trees"] = np.zeros((2, 256))
    arrays["trees"][:, :1], arrays["trees"][:, 128:228] = expected["highest_priority"], expected["priorities"][:, :100]
    learner.update(np.full((2, 32), 0.5))
    learner.restore(arrays)
    for name, array in expected.items():
        np.testing.assert_allclose(learner.snapshot()[name], array, rtol=1e-14)


def test_a_diverging_training_is_refused_whatever_it_does_to_the_priorities():
    with pytest.raises(InputError, match="diverged"):
        train(rounds=2, prioritised=True, optimiser="sgd", learning_rate=1e30)


def test_a_seed_learns_the_same_alone_and_among_others():
    together, alone = (train(seeds, rounds=3, prioritised=True).learner.weights for seeds in ([4, 5, 6], [5]))
    torch.testing.assert_close(together[1], alone[0], rtol=1e-4, atol=1e-5)
    assert not torch.allclose(together[0], together[1])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(variant, tmp_path):
    done = []
    options = {"folder": tmp_path, "progress": lambda steps, most, remark: done.append(steps)}
    train([1, 2], options=options, steps=200, memory=500, **variant)
    resumed = train([1, 2], options=options, steps=500, memory=500, **variant)
    assert done == [100, 200, 300, 400, 500]
    assert torch.equal(resumed.learner.weights, train([1, 2], steps=500, memory=500, **variant).learner.weights)
    assert len((tmp_path / "training.csv").read_text().splitlines()) == 1 + 500 * 2
    with pytest.raises(InputError, match="other params"):
        train([1, 2], options=options, steps=500, memory=501, **variant)


def test_each_seed_keeps_its_best_round_and_stops_without_a_better_one():
    scores = iter([[1, 0], [0, 1], [0, 2], [9, 0], [9, 0], [9, 9]])
    seen = []

    def validate(learner):
        seen.append(learner.weights.clone())
        return np.array(next(scores), float)

    fitted = train([0, 1], validate, patience=2)
    assert fitted.steps == 500
    assert torch.equal(fitted.learner.weights, torch.stack([seen[0][0], seen[2][1]]))


def test_training_gives_back_torchs_threads():
    threads, seen = torch.get_num_threads(), []
    torch.set_num_threads(2)
    train(rounds=1, options={"progress": lambda *_: seen.append(torch.get_num_threads())})
    seen.append(torch.get_num_threads())
    torch.set_num_threads(threads)
    assert seen == [1, 2]


def test_a_spent_budget_ends_training_after_one_round():
    fitted = train(options={"deadline": time.monotonic()})
    assert (fitted.steps, fitted.stop_reason) == (100, "the budget ran out")


def test_neither_rounds_nor_a_budget_end_training_before_its_first_update():
    assert train(rounds=1, warm_up=250, options={"deadline": time.monotonic()}).learner.updates == 50


def test_a_masked_action_is_never_taken_or_counted_on():
    class NoStaying(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = network([0], DQNSettings())

        def forward(self, states):
            return self.inner(states) + torch.tensor([-torch.inf, 0])

    training = Training("rooms", panel_of({"A": [1, 2]}), 0)
    learner = fit(NoStaying(), TwoRooms(), DQNSettings(rounds=8, discount=0.5, target_every=50), training).learner
    assert set(learner.replay_buffer.rows[0, : len(learner.replay_buffer), -3].tolist()) == {1}
    assert values_by_room(learner)[:, 1] == pytest.approx(0, abs=0.02)


def test_with_averaging_the_mean_of_the_updates_is_what_trades():
    seen = []
    learner = train(rounds=1, warm_up=99, averaging=5, validate=lambda dqn: np.zeros(1)).learner
    for _ in range(5):
        seen.append(learner.weights.clone())
        mean = learner.eval_weights.clone()
        learner.update(np.random.default_rng(0).random((1, 32)))
    torch.testing.assert_close(mean, torch.stack(seen).mean(dim=0))


def test_a_setting_that_a_checkpoint_lacks_is_no_change(tmp_path):
    train(options={"folder": tmp_path}, steps=200)
    with safetensors.safe_open(path := tmp_path / "checkpoint.safetensors", "numpy") as file:
        identity, arrays = json.loads(file.metadata()["identity"]), safetensors.numpy.load_file(path)
    del identity["params"]["averaging"], identity["adjustable"]["loss"]
    safetensors.numpy.save_file(arrays, path, {"identity": json.dumps(identity)})
    resumed = train(options={"folder": tmp_path}, steps=400)
    assert torch.equal(resumed.learner.weights, train(steps=400).learner.weights)


def test_the_checkpoint_of_another_network_is_refused(tmp_path):
    settings = train(options={"folder": tmp_path}, steps=100).learner.settings
    training = Training("rooms", panel_of({"A": [1, 2]}), 0, seeds=[0], folder=tmp_path)
    with pytest.raises(InputError, match=r"another network.*--overwrite"):
        fit(network([0], settings, inputs=3), TwoRooms(), settings, training)


def test_a_dropped_training_frees_its_environment_at_once():
    gc.disable()
    try:
        environment = weakref.ref(train(steps=100).learner.environment)
        assert environment() is None
    finally:
        gc.enable()


def test_stacked_layers_equal_torchs_own():
    generators = generators_for([0, 1])
    images, windows, rows = torch.randn(2, 3, 20, 37, 4), torch.randn(2, 3, 6, 5), torch.randn(2, 3, 400)
    convolutions = Convolutions((20, 37, 4), [(5, 8, 4)], generators)
    lstm, wide = LSTM(5, 7, 6, generators), StackedLinear(400, 300, generators)

    kernel, bias = convolutions.kernels[0][1].permute(0, 3, 1, 2), convolutions.biases[0][1]
    padded = torch.nn.functional.pad(images[1].permute(0, 3, 1, 2), (4, 4, 2, 2))
    expected = torch.conv2d(padded, kernel, bias, 4).relu().permute(0, 2, 3, 1)
    assert expected.shape[1:3] == (5, 10)
    torch.testing.assert_close(convolutions(images)[1], expected.flatten(1))

    plain = torch.nn.LSTM(5, 7, batch_first=True)
    plain.load_state_dict(dict(zip(plain.state_dict(), (weights[1] for weights in lstm.weights), strict=True)))
    torch.testing.assert_close(lstm(windows)[1], plain(windows[1])[0][:, -1])

    leaves = [rows.requires_grad_(), wide.weight, wide.bias]
    ours, theirs = wide(rows).square().sum(), (rows @ wide.weight + wide.bias).square().sum()
    torch.testing.assert_close(
        torch.autograd.grad(ours, leaves), torch.autograd.grad(theirs, leaves), rtol=1e-4, atol=1e-4
    )


def test_dropout_acts_only_while_learning():
    layers, ones = [Dropout(0.25, 100, layer) for layer in range(2)], torch.ones(1, 1_000, 100)
    for dropout in layers:
        dropout.keys = torch.tensor(Dropout.keys_from(np.random.default_rng(0).random((1, 1_000))))
    assert layers[0](ones).eq(1).all()
    dropped = torch.cat([dropout(ones.requires_grad_()).detach()[0] for dropout in layers], dim=1)
    assert (dropped.eq(0).float().mean(), dropped.mean()) == pytest.approx((0.25, 1), abs=0.01)
    assert (dropped.T.corrcoef() - torch.eye(200)).std() == pytest.approx(1_000**-0.5, rel=0.1)  # as if independent


def test_a_missing_device_is_refused():
    with pytest.raises(InputError, match="--device cuda:99"):
        choose_device("cuda:99", 1, 1)
