"""The manual's recipes from training to the daemon, and what the Forecaster and the GymAgent promise."""

import re
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from paperdesk import Forecaster, InputError, Terms, api
from paperdesk import indicators as ta
from paperdesk.files.dataset import Dataset
from paperdesk.learning.training import TooLittleData, Training
from paperdesk.market.build import build_panel
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, save
from tests.markets import bars_of, panel_of, walks
from tests.test_docs import blocks

PAGE = "docs/own-models.md"
RECIPES = {re.findall(r"^class (\w+)", code, re.MULTILINE)[0]: code for code in blocks(PAGE, "python")}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "Boosted" else pytest.mark.slow) for name in RECIPES]
)
def test_each_recipe_trains_and_trades_in_the_daemon_as_in_a_replay(cli, name):
    Path("boosted.py").write_text(RECIPES[name])
    Path("config.toml").write_text(blocks(PAGE, "toml")[0].replace("Boosted", name))
    *lines, _, _ = "".join(blocks(PAGE, "sh")).replace("Boosted", name).splitlines()
    for line in lines:
        more = ["--set", "steps=512"] if name == "Policy" and " train " in line else []
        outcome = cli(line.removeprefix("paperdesk "), *more)
        assert outcome.code == 0, outcome.err
    assert cli("run --from 2022-01-01 --to 2022-02-15").code == 0
    assert_same_books(cli, "mine", f"{lines[-1].removeprefix('paperdesk replay ')} --to 2022-02-15")
    assert cli("verify").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_passes_the_check_and_is_retrained(cli, name):
    Path("boosted.py").write_text(RECIPES[name])
    Path("config.toml").write_text(blocks(PAGE, "toml")[0].replace("Boosted", name))
    fetch, train, _, *desk = "".join(blocks(PAGE, "sh")).replace("Boosted", name).splitlines()
    train += " --set steps=512" * (name == "Policy")
    for line in [fetch, train, *desk, f"check boosted.py:{name} --data data/four --market us --from 2022-11-01"]:
        outcome = cli(line.removeprefix("paperdesk "))
        assert outcome.code == 0, (outcome.out, outcome.err)
    assert "2022-0" in cli("models list --json").out


class Reversal(Forecaster):
    def inputs(self, panel):
        return {"move": ta.roc(panel)}

    def fit(self, x, y, seed):
        return LinearRegression().fit(x, y)


def trained(agent_cls, panel, **params):
    return agent_cls.train(agent_cls.Params(**params), Training(agent_cls.__name__, panel, 0))


def test_a_forecaster_does_not_say_that_its_validation_chose_the_model():
    model = trained(Reversal, panel_of(walks(0, 200)))
    assert "had not seen" in model.remarks()[-1]
    chosen = replace(model, manifest=model.manifest.model_copy(update={"facts": {}}))
    assert "helped to choose" in chosen.remarks()[-1]


def test_labels_run_from_the_next_open_and_end_before_the_validation():
    bars = bars_of(walks(0, 200))
    bars = bars.assign(open=bars["open"] + 0.05, high=bars["high"] + 0.1)  # so that no open is the close before it
    fits = []

    class Spy(Reversal):
        def inputs(self, panel):
            return {"day": panel.clock["day"].astype(float)}

        def fit(self, x, y, seed):
            fits.append((x[:, 0], y))
            return super().fit(x, y, seed)

    panel = build_panel(Dataset(bars), "us")
    model = trained(Spy, panel, horizon=3, relative=False)
    opens = bars.pivot(index="time", columns="symbol", values="open")
    expected = (opens.shift(-4) / opens.shift(-1) - 1).to_numpy()
    assert model.manifest.validate_from == opens.index[160].date()
    for (days, labels), rows in zip(fits, [156, 196], strict=True):  # row 155's label ends at row 159's open
        assert days.tolist() == panel.clock["day"][:rows].repeat(2).tolist()
        np.testing.assert_allclose(labels, expected[:rows].ravel(), atol=1e-7)


def test_it_finds_a_planted_pattern_and_warns_without_one():
    noise = np.random.default_rng(0).normal(0, 0.01, (6, 400))
    panel = panel_of(dict(zip("ABCDEF", 50 * np.exp(noise), strict=True)))  # each move is soon undone
    model = trained(Reversal, panel[:300], horizon=1)
    assert model.manifest.metrics["validation IC"][0] > 0.3 and "warning" not in model.manifest.facts
    agent = Reversal(Reversal.Params(horizon=1, rebalance=1, portfolio="equal"), model)
    assert replay(agent, panel, Terms(costs="none"), date(2017, 3, 1)).performance.total_return > 0.5
    assert "no better than chance" in trained(Reversal, panel_of(walks(0, 300, "ABCDEF"))).manifest.facts["warning"]


@pytest.mark.parametrize("portfolio", ["equal", "optimized"])
def test_one_symbol_is_held_only_while_its_forecast_is_high(portfolio):
    panel = panel_of({"A": [100.0, 110] * 200})
    params = {"horizon": 1, "rebalance": 1, "min_forecast": 0, "portfolio": portfolio, "max_turnover": 1_000}
    agent = Reversal(Reversal.Params(**params), trained(Reversal, panel[:300], **params))
    fills = replay(agent, panel, Terms(costs="none"), date(2017, 3, 1)).fills
    assert len(fills) > 80 and ((fills["quantity"] > 0) == (fills["price"] == 100)).all()


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"inputs": lambda self, panel: {"next": np.roll(ta.roc(panel), -1, 0)}}, "reads the future"),
        ({"inputs": lambda self, panel: {"slow": ta.ema(panel, 200)}}, "Set history = 892"),
        ({"inputs": lambda self, panel: {"short": ta.roc(panel)[1:]}}, "input 'short' is \\(299, 2\\)"),
        ({"inputs": lambda self, panel: {"volume": ta.price(panel, "volume")}}, "'volume' has no value"),
        ({"fit": lambda self, x, y, seed: None}, "returned None"),
        ({"fit": lambda self, x, y, seed: __import__("torch").nn.Linear(1, 1)}, r"network\(self, inputs\)"),
    ],
)
def test_a_mistake_is_named_in_training(methods, words):
    with pytest.raises(InputError, match=words):
        trained(type("Mine", (Reversal,), methods), panel_of(walks(0, 300)))


def test_a_short_span_and_changed_inputs_are_refused():
    panel = panel_of(walks(0, 100))
    with pytest.raises(TooLittleData, match="longer span"):
        trained(Reversal, panel[:20])
    model = trained(Reversal, panel)
    model = replace(model, manifest=model.manifest.model_copy(update={"features": ["gain"]}))
    with pytest.raises(InputError, match="other features"):
        replay(Reversal(Reversal.Params(), model), panel)


def test_training_leaves_torchs_threads_and_the_global_generators_alone(cli):
    import torch

    save(bars_of(walks(0, 100)))
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        states = torch.get_rng_state(), np.random.get_state()[1]
        api.train(Reversal, api.load("data", "us"), seeds=1)
        assert torch.get_num_threads() == 2
        assert torch.equal(states[0], torch.get_rng_state()) and np.array_equal(states[1], np.random.get_state()[1])
    finally:
        torch.set_num_threads(threads)


def test_a_policy_knows_its_symbols_and_its_training_dates(cli):
    from stable_baselines3 import PPO

    from paperdesk.gym import TradingEnv
    from paperdesk.learning.gym_agent import GymAgent

    class Policy(GymAgent):
        pass

    save(bars_of(walks(0, 90)))
    history = api.load("data", "us")
    env = TradingEnv(history.panel(), last=date(2016, 3, 31))
    learner = PPO("MlpPolicy", env, seed=0, device="cpu")
    learner.policy.action_net.bias.data += 0.3
    model = Policy.model_of(learner, env)
    inside = api.replay(Policy, history, last="2016-03-31", model=model)
    assert inside.in_sample and not api.replay(Policy, history, "2016-04-01", model=model).in_sample
    observation, has_ended = env.reset()[0], False
    while not has_ended:
        observation, _, _, has_ended, info = env.step(learner.predict(observation, deterministic=True)[0])
    assert len(inside.fills) and inside.equity.iloc[-1] == pytest.approx(info["equity"], abs=0.01)
    with pytest.raises(InputError, match="trained on A, B, and is given B, A, in another order"):
        api.replay(Policy, api.load("data", "us", "B,A"), model=model)
    with pytest.raises(InputError, match="Set history = 5"):
        Policy.model_of(learner, TradingEnv(history.panel(), history=5))


def test_the_indicators_example_trades():
    exec(blocks("docs/indicators.md", "python")[0], names := {})
    assert len(replay(names["DipInTrend"](), panel_of(walks(0, 400))).fills)
