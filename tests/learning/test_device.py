"""The code that a GPU runs, tested by emulation."""

import os
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from paperdesk.plugins.istg.network import IstgNetwork
from paperdesk.plugins.istg.params import IstgParams
from paperdesk.plugins.minute.network import MinuteNetwork
from paperdesk.plugins.minute.params import MinuteParams
from paperdesk.plugins.pairs.network import build_network
from paperdesk.plugins.pairs.params import PairsParams

from paperdesk import InputError
from paperdesk.learning import device
from paperdesk.learning.networks import LSTM, generators_for, multiply_adds
from paperdesk.learning.training import Training, train_into
from paperdesk.loading import resolve_trainable
from tests.learning import test_dqn as rooms
from tests.learning.emulation import Graph, counts_by_round, emulated_graphs
from tests.markets import panel_of, reverting_pair
from tests.planted import planted

SHORT = {"rounds": 2, "episode": 6, "warm_up": 2, "accounts": 4, "batch": 8, "memory": 40}
SMALL_PAPER = {"preset": "ev_mq", "macro": False, "channels": (2, 2, 2), "hidden": (4,), "updates": 2, "days": 5}
TRAININGS = [
    ("istg", {"picky": False}),
    ("istg", SMALL_PAPER | {"good_episodes": 1, "target_every": 3}),
    ("minute", {"window": 3, "validation_share": 0.0}),
    ("minute", {"preset": "paper", "window": 3, "validation_share": 0.0, "target_every": 3}),
    ("pairs", {"windows": (5, 20)}),
    ("pairs", {"windows": (5, 20), "selection": "book", "formation": 100}),
]


def short_training(agent, settings):
    """Return the agent's `train`, given its parameters, and a Training of two seeds."""
    panel = {
        "istg": lambda: planted("regimes", 0, 170, 3, 25, 0.4),
        "minute": lambda: planted("regimes", 0, 2, 1, 30, 0.3, intraday=True),
        "pairs": lambda: panel_of(reverting_pair(0, 200)[0]),
    }[agent]()
    name, agent_class, params = resolve_trainable(agent, SHORT | settings)
    return partial(agent_class.train, params), Training(name, panel, 0, seeds=[0, 1], device="cpu")


@pytest.mark.parametrize(("agent", "settings"), TRAININGS)
def test_replaying_graphs_trains_the_same_model(agent, settings):
    train, training = short_training(agent, settings)
    with emulated_graphs() as graphs:
        replayed = train(training)
    assert len(graphs) >= 3  # to learn, to explore and to play greedily
    assert min(graph.replays for graph in graphs) > 2
    np.testing.assert_equal(dict(replayed.tensors), dict(train(training).tensors))


@pytest.mark.parametrize(
    "step",
    [
        lambda values: values.sum().item(),
        lambda values: values[values > 0],
        lambda values: values[[0, 1]],
        lambda values: values + values.new_tensor([1, 2]),
        lambda values: values + torch.rand(2),
    ],
)
def test_the_emulation_refuses_what_cuda_cannot_capture(step):
    values = torch.ones(2)
    with pytest.raises(AssertionError), Graph():
        step(values)


def test_an_emulated_graph_repeats_the_numbers_of_its_capture():
    numbers = iter(range(10))
    with emulated_graphs():
        step = device.captured(lambda values: values + next(numbers), device.CPU)
        results = [step(torch.tensor([10 * call])) for call in range(6)]
    assert torch.cat(results).tolist() == [0, 11, 22, 33, 43, 53]


def test_a_step_is_captured_on_its_own_gpu_though_another_is_current():
    with mock.patch("torch.cuda.Stream") as stream, mock.patch("torch.cuda.CUDAGraph"):
        device.captured(torch.neg, torch.device("cuda:1"))
    stream.assert_called_once_with(torch.device("cuda:1"))


@pytest.mark.slow  # torch imports its compiler for the meta device
@pytest.mark.parametrize(("agent", "settings"), TRAININGS)
def test_a_step_reads_back_once_however_many_updates_it_makes(agent, settings):
    def read_backs(**changes):
        return counts_by_round(*short_training(agent, settings | changes))[-1]["read-backs"]

    assert read_backs(episode=9, updates=3) - read_backs(episode=6, updates=1) == 3


def test_the_lstm_of_all_seeds_at_once_equals_that_of_each(monkeypatch):
    def cell_without_weights(input_gates, hidden_gates, cell):
        """Stands for CUDA's kernel, by giving torch's own cell the gates as its inputs."""
        gates = input_gates + hidden_gates
        identity, nothing = torch.eye(gates.shape[1]), torch.zeros(gates.shape[1], cell.shape[1])
        return *torch.lstm_cell(gates, (cell, cell), identity, nothing), None

    monkeypatch.setattr(torch.ops.aten, "_thnn_fused_lstm_cell", cell_without_weights)
    lstm = LSTM(5, 7, 6, generators_for([0, 1, 2]))
    windows = torch.randn(3, 4, 6, 5, generator=torch.Generator().manual_seed(0))
    outputs = lstm._all_seeds_at_once(windows), lstm(windows)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(part.sum(), list(lstm.parameters())) for part in outputs))


def test_a_resumed_training_with_graphs_equals_an_unbroken_one_without(tmp_path):
    with emulated_graphs():
        for rounds in (1, 2):
            resumed = rooms.train(options={"folder": tmp_path}, rounds=rounds, prioritised=True, update_every=10)
    np.testing.assert_equal(resumed.tensors, rooms.train(rounds=2, prioritised=True, update_every=10).tensors)


def test_auto_takes_a_gpu_only_for_a_job_that_gains(monkeypatch):
    def wants_gpu(network, params, updates):
        asked = []
        monkeypatch.setattr(torch.cuda, "is_available", lambda: asked.append(True))
        assert device.choose_device("auto", params.batch * multiply_adds(network), updates) == device.CPU
        return bool(asked)

    seeds, istg, minute, pairs = range(5), IstgParams(), MinuteParams(), PairsParams(preset="single")
    assert wants_gpu(IstgNetwork(istg, 40, 0, seeds), istg, 3_000)
    assert wants_gpu(MinuteNetwork(minute, 34, 0, seeds), minute, 4_000)
    assert not wants_gpu(IstgNetwork(istg, 40, 0, seeds), istg, 200)
    assert not wants_gpu(build_network(pairs, seeds), pairs, 1e9)


@pytest.mark.parametrize(("before", "expected"), [({}, ":4096:8"), ({"CUBLAS_WORKSPACE_CONFIG": ":16:8"}, ":16:8")])
def test_the_cublas_workspace_is_set_before_cuda_starts_unless_the_user_set_it(before, expected):
    def first_tensor(*_, **__):
        return mock.Mock(device=os.environ["CUBLAS_WORKSPACE_CONFIG"])

    with mock.patch.dict(os.environ, before, clear=True), mock.patch("torch.zeros", first_tensor):
        assert device.choose_device("cuda", 1, 1) == expected


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_deterministic_algorithms_are_on_only_for_a_gpu_and_inside_the_block(name):
    with device.deterministic_algorithms(torch.device(name)):
        assert torch.are_deterministic_algorithms_enabled() == (name == "cuda")
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_training_that_fills_the_gpu_names_the_fix_and_other_errors_pass():
    _, agent_class, params = resolve_trainable("istg", SHORT)
    _, training = short_training("istg", {})
    errors = [torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 9.00 GiB."), RuntimeError("a bug")]
    with mock.patch("paperdesk.plugins.istg.feature_table.upload", side_effect=errors):
        with pytest.raises(InputError, match=r"too little free memory.*--device cpu"):
            train_into(None, agent_class, params, training)
        with pytest.raises(RuntimeError, match="a bug"):
            train_into(None, agent_class, params, training)


def test_a_gpu_that_is_already_full_is_not_called_missing():
    full = mock.patch("torch.zeros", side_effect=torch.AcceleratorError("CUDA error: out of memory"))
    with mock.patch.dict(os.environ), full, pytest.raises(InputError, match=r"too little free memory.*--device cpu"):
        device.choose_device("cuda", 1, 1)
