"""A model folder from a stranger: it runs no code, opens nothing outside itself, and fails only with a clear error."""

import json
import os
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.plugins.factors.params import FactorsParams

from paperdesk import InputError, LearningAgent
from paperdesk.files.dataset import Dataset
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training
from paperdesk.loading import make_agent, resolve_trainable
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.replay import replay
from tests.hostile.fuzzing import fuzz
from tests.markets import bars_of, panel_of, reverting_pair, walks
from tests.plugins.factors.markets import panel_from, stocks

_DQN = {"rounds": 1, "accounts": 2, "episode": 10, "batch": 4, "warm_up": 1}
_SARL = {"folds": 2, "classifier_steps": 1, "steps": 1, "window": 4, "batch": 8, "hidden": 2}
_FACTORS = {"library": False, "steps": 300, "rollout": 16, "pool": 3, "windows": [3, 5], "reach": 10}
TINY = {
    "pairs": _DQN | {"windows": [5, 30], "hidden": [4]},
    "pairs book": _DQN | {"windows": [5, 30], "hidden": [4], "formation": 120},
    "istg": _DQN | {"hidden": [4]},
    "minute": _DQN | {"cells": 2, "hidden": 2, "window": 3},
    "sarl": _SARL | {"signal": "prices"},
    "sarl news": _SARL | {"signal": "news"},
    "factors": _FACTORS | {"hidden": [4]},
    "factors linear": _FACTORS | {"combine": "linear"},
}
ODD = [None, True, 0, -1, 1, 2, 0.5, 1e308, 1e-320, 2**63, 10**400, float("nan"), "", "A", "1", "x" * 5_000, "\ud800",
       "../outside", [], [1], [[]], ["A"] * 3, [1_024] * 8, list(range(256)), {}, {"a": {}}]  # fmt: skip


@cache
def market_of(name):
    if name == "pairs":
        return panel_of(reverting_pair(0, 300)[0])
    if name == "pairs book":
        return panel_of(reverting_pair(0, 300)[0] | walks(1, 300, "YZ"))
    if name.startswith("factors"):
        return panel_from(stocks(0, 150, 30, market="us"), "us")
    if name == "minute":
        times = pd.to_datetime(calendar_of("us").labels(18_218, 18_219, 60), unit="s")
        return build_panel(Dataset(bars_of(walks(0, len(times), "A", 0.001), times=times)), "us")
    bars = bars_of(walks(0, 300), volume=1e6)
    news = bars[["symbol", "time"]].assign(headline=[f"shares move word{n % 7}" for n in range(len(bars))])
    return build_panel(Dataset(bars, news=news), "us", news=True)


@cache
def tiny(name):
    agent, kind, params = resolve_trainable(name.split()[0], TINY[name])
    return kind.train(params, Training(agent, market_of(name), 0, seeds=[0, 1]))


def trade(name, folder, **given):
    """Everything that `replay` asks of an agent."""
    agent, panel = make_agent(name.split()[0], given, Model.load(folder)), market_of(name)
    result = replay(agent, panel, None, pd.Timestamp(panel.label(len(panel) - 3)).to_pydatetime())
    assert np.isfinite(result.curve).all()
    assert isinstance(agent.describe(), str)
    assert len(agent.model.digest) == 12
    agent.findings(result)
    return agent


def saved(name, folder, params=(), **fields):
    tiny(name).save(folder)
    manifest = json.loads((folder / "manifest.json").read_text()) | fields
    manifest["params"].update(params)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def places(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value))[:2] if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(value[key], (*path, key))


@pytest.mark.parametrize("name", TINY)
def test_fuzz(name, tmp_path):
    model = tiny(name)
    sound = json.loads((saved(name, tmp_path) / "manifest.json").read_text())
    trade(name, tmp_path)
    parts = [[place for place in places(sound) if (place[0] == "params") == side] for side in (True, False)]

    def make(generator):
        if generator.random() < 0.2:
            tensor = generator.choice(list(model.tensors))
            values = model.tensors[tensor]
            shapes = [values[:0], values[:1], values.ravel(), values[None]]
            fills = (np.int8(1), np.complex64(1), *np.float32([0, np.nan, np.inf, 3e38]))
            odd = [None, *shapes, *(np.full(values.shape, fill) for fill in fills)]
            return tensor, generator.choice(odd)
        return generator.choice(generator.choice(parts)), generator.choice([*ODD, ..., ..., ...])

    def use(case):
        place, odd = case
        if isinstance(place, str):
            tensors = {key: value for key, value in (model.tensors | {place: odd}).items() if value is not None}
            replace(model, tensors=tensors).save(tmp_path)
        else:
            table = manifest = deepcopy(sound)
            for key in place[:-1]:
                table = table[key]
            table.pop(place[-1]) if odd is ... else table.__setitem__(place[-1], odd)
            (tmp_path / "weights.safetensors").write_bytes(weights)
            (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        trade(name, tmp_path)

    weights = (tmp_path / "weights.safetensors").read_bytes()
    fuzz(f"models of {name}", 30, make, use)


def test_fuzz_the_trees_that_xgboost_would_trust():
    xgboost = pytest.importorskip("xgboost")
    from paperdesk.plugins.factors.trees import Trees

    inputs = np.random.default_rng(0).normal(size=(3, 50))
    sound = xgboost.train({"max_depth": 2}, xgboost.DMatrix(inputs.T, inputs[0]), 2).save_raw("ubj")

    def make(generator):
        damaged = np.array(sound, np.uint8)
        damaged[generator.randrange(len(damaged))] = generator.choice([0, 1, 2, 57, 64, 255])
        return damaged

    def use(damaged):
        trees = Trees.load(replace(tiny("factors"), tensors={"trees.0": damaged}), 0, 3, FactorsParams())
        assert len(trees.predict(inputs)) == trees.contributions(inputs).shape[1] == 50

    fuzz("trees", 300, make, use)


def test_a_model_of_trees_is_checked_before_it_trades(tmp_path):
    pytest.importorskip("xgboost")
    _, kind, params = resolve_trainable("factors", _FACTORS | {"combine": "trees"})
    model = kind.train(params, Training("factors", market_of("factors"), 0, seeds=[0]))
    model.save(tmp_path)
    trade("factors", tmp_path)
    trees = model.tensors["trees.0"].copy()
    trees[trees.tobytes().index(b"left_children") + 26] = 64  # the first node's child, far outside the tree
    replace(model, tensors=model.tensors | {"trees.0": trees}).save(tmp_path)
    with pytest.raises(InputError, match="do not fit"):
        make_agent("factors", {}, Model.load(tmp_path)).prepare("us", 86_400, market_of("factors").symbols)


def test_a_models_agent_is_never_a_file(tmp_path, cli):
    Path("trap.py").write_text("open('sprung', 'w')")
    folder = saved("pairs", tmp_path / "model", agent="trap.py:Pairs")
    with pytest.raises(InputError, match="not the name of an agent"):
        Model.load(folder)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("file", ["manifest.json", "weights.safetensors"])
def test_links_out_of_the_folder_and_pipes_are_not_read(tmp_path, file):
    folder = saved("pairs", tmp_path / "model")
    (tmp_path / "linked").symlink_to(folder)
    assert Model.load(tmp_path / "linked").digest == tiny("pairs").digest
    (folder / file).rename(tmp_path / "outside")
    for plant in (lambda path: path.symlink_to(tmp_path / "outside"), os.mkfifo):
        plant(folder / file)
        with pytest.raises(InputError, match="not a plain file of the model's own folder"):
            Model.load(folder)
        (folder / file).unlink()


@pytest.mark.parametrize(("name", "key"), [("sarl", "embeddings"), ("istg", "demonstrations")])
def test_the_files_of_training_are_forgotten(tmp_path, name, key):
    assert getattr(trade(name, saved(name, tmp_path, {key: "../outside.txt"})).params, key) is None


def test_an_encoder_is_loaded_only_if_the_user_names_it(tmp_path):
    model = Model.load(saved("sarl", tmp_path, {"signal": "text", "encoder": "../outside"}))
    with pytest.raises(InputError, match="give encoder yourself"):
        make_agent("sarl", {}, model)
    assert make_agent("sarl", {"encoder": "../outside"}, model).params.encoder == "../outside"


class Reader(LearningAgent):
    class Params(LearningAgent.Params):
        table: Path | None = None


def test_a_plugins_path_is_followed_only_if_the_user_gives_it(tmp_path, monkeypatch):
    monkeypatch.setattr("paperdesk.loading.agent_class", lambda *_: Reader)
    model = Model(tiny("pairs").manifest.model_copy(update={"agent": "reader", "params": {"table": "../secret"}}))
    with pytest.raises(InputError, match=r"table = '\.\./secret', which lies outside"):
        make_agent("reader", {}, model)
    assert make_agent("reader", {"table": "own.csv"}, model, tmp_path).params.table == tmp_path / "own.csv"


def test_a_signal_that_reads_the_future_cannot_hide_in_the_facts(tmp_path):
    folder = saved("sarl", tmp_path, facts=tiny("sarl").manifest.facts | {"signal": "simulated"})
    with pytest.raises(InputError, match="do not fit"):
        trade("sarl", folder)


def test_a_huge_network_is_not_built_for_a_small_file(tmp_path, monkeypatch):
    from paperdesk.plugins.pairs import single

    built, build = [], single.build_network
    monkeypatch.setattr(single, "build_network", lambda params, seeds: built.append(len(seeds)) or build(params, seeds))
    with pytest.raises(InputError, match="do not fit"):
        trade("pairs", saved("pairs", tmp_path, {"hidden": [1_024] * 2}, seeds=list(range(256))))
    assert built == [1]
