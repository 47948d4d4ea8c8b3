"""It finds what was planted, finds nothing in noise, and trains the same way every time."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from paperdesk.plugins.sarl import train
from paperdesk.plugins.sarl.agent import Sarl

from paperdesk import InputError, Terms
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.learning.emulation import emulated_graphs
from tests.markets import panel_of, walks
from tests.plugins.sarl.planted import KnowsTheWords, log_return, planted, trained, unseen
from tests.plugins.sarl.test_signals import swinging

DPM = {"signal": "none", "window": 5, "doubt": 10}
TINY = {"folds": 2, "classifier_steps": 10, "steps": 30, "check_every": 10, "until": date(2017, 6, 30)}


@pytest.mark.parametrize("market", ["us", "cn"])
@pytest.mark.slow
def test_it_earns_most_of_what_the_telling_words_are_worth(market):
    panel = planted(market)
    worth = log_return(unseen(KnowsTheWords(), panel))
    assert worth > 1
    assert log_return(unseen(trained(panel, (0, 1, 2), steps=250), panel)) > 0.8 * worth


@pytest.mark.slow
def test_shuffled_headlines_give_no_skill():
    panel = planted(shuffled=True)
    model = trained(panel, folds=3, steps=250)
    result, without_signal = unseen(model, panel), unseen(trained(panel, signal="none", steps=1), panel)
    assert "holds equal weights" in model.manifest.facts["summary"]
    np.testing.assert_array_equal(result.curve, without_signal.curve)
    assert make_agent("sarl", {}, model).findings(result)[0].figures["accuracy"] == pytest.approx(0.5, abs=0.035)


@pytest.mark.parametrize("algorithm", ["dpg", "ppo", "reinforce"])
def test_each_algorithm_learns_a_pattern_in_prices(algorithm):
    panel = panel_of(swinging(0, 1_700))
    assert log_return(unseen(trained(panel, algorithm=algorithm, steps=150, **DPM), panel)) > 1.2


def test_replaying_a_graph_trains_the_same_policy():
    panel = panel_of(swinging(0, 1_700))
    settings = DPM | {"steps": 12, "check_every": 6, "validation_share": 0}
    with emulated_graphs() as graphs:
        replayed = trained(panel, (0, 1), **settings)
    assert [graph.replays for graph in graphs] == [9]  # all but the steps of the warm-up
    np.testing.assert_equal(dict(replayed.tensors), dict(trained(panel, (0, 1), **settings).tensors))


def test_a_pattern_that_costs_too_much_is_left_alone():
    panel = panel_of(swinging(0, 1_700))
    free, dear = (unseen(trained(panel, commission=rate, steps=300, **DPM), panel) for rate in (0, 0.03))
    assert dear.performance.turnover < free.performance.turnover / 10


def test_on_noise_it_holds_equal_weights_and_pays_less_than_crp():
    panel = panel_of(walks(0, 1_500, "ABCD"))
    model = trained(panel, steps=50, **DPM)
    assert "holds equal weights" in model.manifest.facts["summary"]
    own, crp = unseen(model, panel), unseen(make_agent("crp", {}), panel)
    assert own.performance.slippage < 0.7 * crp.performance.slippage
    np.testing.assert_allclose(own.curve, crp.curve, rtol=0.015)


def test_online_updates_find_a_pattern_that_began_after_training():
    noise, swings = np.exp(np.random.default_rng(0).normal(0, 0.01, (1_304, 3)).cumsum(axis=0)), swinging(0, 200)
    panel = panel_of({name: np.append(50 * noise[:, n], swings[name] * noise[-1, n]) for n, name in enumerate(swings)})
    model = trained(panel, signal="none", window=5, steps=1, doubt=0, batch=32)
    learning = unseen(model, panel, online_steps=3, online_bars=64, online_rate=0.01)
    assert log_return(learning) > log_return(unseen(model, panel)) + 0.4


def test_validation_trades_as_the_agent_does():
    panel = planted()
    model = trained(panel, (3, 4), signal="simulated", accuracy=1, density=1, steps=20, window=5)
    for number, seed in enumerate((3, 4)):
        span = model.manifest.validate_from, model.manifest.last
        result = replay(make_agent("sarl", {"seed": seed}, model), panel, Terms(), *span).performance
        assert result.total_return == pytest.approx(model.manifest.metrics["validation return"][number], abs=1e-3)


def test_a_seed_learns_as_it_would_alone():
    settings = {"signal": "none", "steps": 5, "doubt": 1, "validation_share": 0}
    together, alone = (trained(planted(), seeds, **settings) for seeds in ((0, 1), (1,)))
    np.testing.assert_allclose(together.tensors["spanning"][1], alone.tensors["spanning"][0], atol=1e-4)
    assert not np.allclose(*together.tensors["spanning"], atol=1e-2)


@pytest.mark.parametrize("ticks", [3, 20, 45])
def test_a_training_that_its_budget_cut_short_resumes_to_the_same_model(tmp_path, monkeypatch, ticks):
    whole, clock = trained(planted(), **TINY), iter(range(10_000))
    with monkeypatch.context() as patched:
        patched.setattr(train.time, "monotonic", lambda: next(clock))
        cut = trained(planted(), how={"folder": tmp_path, "deadline": ticks}, **TINY)
    assert "the budget ran out" in cut.manifest.facts["summary"]
    assert trained(planted(), how={"folder": tmp_path}, **TINY).digest == whole.digest


@pytest.mark.parametrize("steps", [3, 15])
def test_it_takes_the_steps_asked_for_and_more_go_on_to_the_same_model(tmp_path, steps):
    panel, settings = panel_of(swinging(0, 200)), DPM | {"check_every": 10, "validation_share": 0}
    assert trained(panel, how={"folder": tmp_path}, steps=steps, **settings).manifest.steps == steps
    resumed, whole = (trained(panel, how=how, steps=25, **settings) for how in ({"folder": tmp_path}, None))
    assert resumed.digest == whole.digest


def test_a_model_whose_weights_do_not_fit_is_refused():
    model = trained(planted(), signal="none", steps=1)
    broken = Model(model.manifest, model.tensors | {"spanning": np.zeros((1, 2))})
    with pytest.raises(InputError, match="do not fit"):
        unseen(broken, planted())


def test_it_reads_prices_where_news_is_scarce():
    panel = planted()
    thin = replace(panel, news=replace(panel.news, rows=[row * (n % 20 == 0) for n, row in enumerate(panel.news.rows)]))
    assert [Sarl(Sarl.Params(), trained(each, **TINY)).reads_news for each in (panel, thin)] == [True, False]
