import sys
from dataclasses import replace
from datetime import date

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from paperdesk import Agent, InputError, Terms
from paperdesk.gym import TradingEnv, decision_of, returns_and_weights
from paperdesk.replay import replay
from tests.markets import panel_of, walks
from tests.test_docs import blocks


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"episode": 10, "shorts": True}])
def test_it_passes_gymnasiums_checks(options):
    check_env(gymnasium.make("paperdesk.gym:paperdesk/Trading-v0", panel=panel_of(walks(0, 60)), **options).unwrapped)


@pytest.mark.parametrize("market", ["us", "cn"])
def test_an_episode_has_the_observations_and_books_of_a_replay(market):
    shorts, first = market == "us", date(2016, 2, 15)
    panel = panel_of(walks(0, 90, "AB" if shorts else ["600001.SH", "600002.SH"]), market)
    actions, seen = np.random.default_rng(0).uniform(-1, 1, (60, 2)), []

    class Same(Agent):
        history = 21

        def decide(self, market, account):
            seen.append(returns_and_weights(market, account))
            return decision_of(actions[account.age], market, shorts)

    curve = replay(Same(), panel, first=first).curve
    env = TradingEnv(panel, first, shorts=shorts)
    start, _ = env.reset()
    observations, rewards, ruined, ended, infos = zip(*map(env.step, actions[:-1]), strict=True)
    assert [info["equity"] for info in infos] == curve[1:].tolist()
    assert np.array_equal([start, *observations], seen)
    assert sum(rewards) == pytest.approx(np.log(curve[-1] / curve[0]))
    assert ended == (False,) * 58 + (True,) and not any(ruined)
    with pytest.raises(InputError, match="reset"):
        env.step(actions[0])


def test_an_action_fills_at_the_next_open_and_ruin_ends_the_episode():
    panel = panel_of({"A": [10.0, 12, 12, 60]})
    gapped = replace(panel, bars=panel.bars.copy())
    gapped.bars["open"][1] = 11
    env = TradingEnv(gapped, terms=Terms(costs="none", cash=1_100), history=2, shorts=True)
    assert env.reset()[0].tolist() == [0, 0]
    observation, reward, *_ = env.step([1.0])
    assert reward == pytest.approx(np.log(12 / 11)) and observation == pytest.approx([100 * np.log(1.2), 1])

    env = TradingEnv(panel, shorts=True)
    assert [env.step([-1.0])[2] for _ in range(3)] == [False, False, True]


def test_bad_input_is_named(monkeypatch):
    panel = panel_of(walks(0, 30))
    with pytest.raises(InputError, match="30 steps does not fit"):
        TradingEnv(panel, episode=30)
    with pytest.raises(InputError, match="finite weight for each of the 2"):
        TradingEnv(panel).step([np.nan, 0])
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "paperdesk.gym")
    with pytest.raises(InputError, match=r"paperdesk\[gym\].* -m pip install 'gymnasium[<>=,.\d]+'$"):
        __import__("paperdesk.gym")


def test_stable_baselines3_learns_a_plain_pattern():
    baselines = pytest.importorskip("stable_baselines3")
    env = TradingEnv(panel_of({"A": [100.0, 110] * 50}), history=2, shorts=True)
    policy = baselines.PPO("MlpPolicy", env, n_steps=256, gamma=0, seed=0, device="cpu").learn(1_024)
    after_rise, after_fall = (policy.predict(np.array([move, 0]), deterministic=True)[0].item() for move in (9.5, -9.5))
    assert after_rise < -0.2 and after_fall > 0.2


def test_the_manuals_example_runs(cli, capsys):
    pytest.importorskip("stable_baselines3")
    assert cli(blocks("docs/data.md", "sh")[0].splitlines()[0].removeprefix("paperdesk ")).code == 0
    exec(blocks("docs/gym.md", "python")[0], {})
    assert "total_return" in capsys.readouterr().out
