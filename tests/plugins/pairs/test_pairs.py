import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from paperdesk.plugins.pairs.features import Pair, pair_features
from paperdesk.plugins.pairs.network import Action
from paperdesk.plugins.pairs.params import PairsParams

from paperdesk import InputError, Terms
from paperdesk.learning.model import Model
from paperdesk.learning.training import Training
from paperdesk.loading import make_agent, resolve_trainable
from paperdesk.replay import replay
from tests.markets import bars_of, panel_of, reverting_pair, walks

PLAIN = {"double": False, "dueling": False}
VARIANTS = [PLAIN, PLAIN | {"double": True}, PLAIN | {"dueling": True}, PLAIN | {"prioritised": True}]
PAPER = {"preset": "paper", "macro": []}
QUICK = {"rounds": 1, "windows": [5, 30]}


def train(panel, seeds=(0, 1), **params):
    name, agent_cls, params = resolve_trainable("pairs", {"preset": "single"} | params)
    return agent_cls.train(params, Training(name, panel, 0, seeds=seeds))


def day(panel, row):
    return date.fromisoformat(panel.label(row))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_each_variant_learns_a_planted_spread_and_finds_nothing_in_random_walks(variant):
    closes, spread = reverting_pair(0, 3_000)
    panel = panel_of(closes)
    model = train(panel[:1_500], rounds=8, **variant)
    sharpe = replay(make_agent("pairs", {}, model), panel, first=day(panel, 1_500)).performance.sharpe
    knowing = -np.sign(spread[1_500:-1]) * np.diff(spread[1_500:])
    assert sharpe > 0.7 * knowing.mean() / knowing.std() * 252**0.5 > 1.5

    noise = train(panel_of(walks(0, 1_500)), rounds=8, **variant)
    for trained in (model, noise):
        runs = [
            replay(make_agent("pairs", {}, trained), panel_of(walks(seed, 700))).performance for seed in range(1, 17)
        ]
        returns = np.array([run.total_return for run in runs])
        assert sum(run.fills for run in runs) > 100
        assert returns.mean() < 2.5 * returns.std(ddof=1) / len(returns) ** 0.5


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_the_papers_own_network_learns_it_too(variant):
    panel = panel_of(reverting_pair(0, 3_000)[0], volume=1e9)
    model = train(panel[:1_500], seeds=range(3), **PAPER | variant)
    # Blind to its position, it is far from the best, so it takes several markets to tell its gain from noise.
    unseen = [panel_of(reverting_pair(seed, 1_500)[0], volume=1e9) for seed in range(1, 5)]
    sharpes = [replay(make_agent("pairs", {}, model), market).performance.sharpe for market in unseen]
    t_statistic = np.mean(sharpes) * (len(unseen) * 1_500 / 252) ** 0.5
    assert t_statistic > 1.96


def test_the_papers_state_and_network():
    panel = panel_of(walks(0, 400))
    series = {name: walks(seed, 400)["A"] for seed, name in enumerate(["SP500", "VIX", "US_FED_FUNDS"], 1)}
    model = train(replace(panel, series=series), preset="paper", rounds=1)
    shapes = [model.tensors[f"{layer}.weight"].shape[1:] for layer in ("body.layers.0", "body.layers.1", "head")]
    assert shapes == [(7, 16), (16, 16), (16, 4)]

    closes, params = pd.DataFrame(walks(0, 400)), PairsParams.model_validate(PAPER)
    inputs = pd.concat([closes["A"] - closes["B"], closes.rolling(20).std() / closes.rolling(20).mean()], axis=1)
    expected = (inputs - inputs.rolling(200).mean()) / inputs.rolling(200).std()
    np.testing.assert_allclose(pair_features(Pair("A", "B", 1, 1), panel, params)[:, :3], expected, atol=1e-6)


class TestSelection:
    def test_it_finds_the_planted_pair_among_strangers(self):
        model = train(panel_of(walks(0, 900, "VWXYZ") | reverting_pair(1, 900)[0]), **QUICK)
        pair = model.manifest.facts["pair"]
        assert (pair["a"], pair["b"], pair["hedge"]) == ("A", "B", pytest.approx(1, abs=0.1))

    def test_among_many_walks_it_stays_flat_and_shows_the_rejected(self):
        panel = panel_of(walks(1, 900, [f"S{n}" for n in range(40)]))
        model = train(panel, min_correlation=0.5, **QUICK)
        assert model.manifest.facts["pair"] is None
        assert model.manifest.facts["candidates"][0]["verdict"] == "may be chance among so many"
        assert replay(make_agent("pairs", {}, model), panel).performance.fills == 0

    def test_a_pair_that_parts_in_validation_is_rejected(self):
        closes = walks(0, 900, "Z") | reverting_pair(1, 900)[0]
        closes["A"][730:] *= np.linspace(1, 1.4, 170)
        assert train(panel_of(closes), **QUICK).manifest.facts["candidates"][0]["verdict"].startswith("drifted")

    def test_the_paper_takes_the_higher_coefficient_and_not_the_lower_p(self):
        tight, loose = reverting_pair(1, 900, half_life=2)[0], reverting_pair(2, 900, half_life=8)[0]
        closes = {"A": tight["A"], "B": 2 * tight["B"], "C": loose["A"], "D": loose["B"]}
        first, second = train(panel_of(closes), **PAPER | QUICK, min_correlation=0.9).manifest.facts["candidates"][:2]
        assert (first["pair"], second["pair"], first["verdict"], second["verdict"]) == (
            "C/D",
            "A/B",
            "passed",
            "passed",
        )
        assert first["p"] > second["p"]
        assert second["coefficient"] == pytest.approx(np.polyfit(closes["B"], closes["A"], 1)[0], abs=1e-3)

    def test_a_market_without_shorting_is_refused(self):
        with pytest.raises(InputError, match="cn market does not allow"):
            train(panel_of(walks(0, 400), "cn"))


class TestRules:
    """With the network replaced by a list of actions."""

    @staticmethod
    def play(closes, actions, **params):
        past = reverting_pair(0, 400)[0]
        agent = make_agent("pairs", {}, train(panel_of(past), **QUICK | params))
        panel = panel_of({name: [*[50.0] * 60, *later] for name, later in closes.items()}, volume=1e9)
        prepare, script = agent.prepare, iter(actions)

        def scripted(*bars):
            prepare(*bars)
            trader = agent._trader
            trader._pair = replace(trader._pair, hedge=1.5)
            trader._policy.q_values = lambda state: np.eye(4)[next(script, actions[-1])]

        agent.prepare = scripted
        fills = replay(agent, panel, Terms(costs="none"), first=day(panel, 60)).fills
        fills["bar"] = panel.clock["time"].searchsorted(fills["time"].to_numpy().view("i8")) - 60
        return list(fills.pivot(index="bar", columns="symbol", values="quantity").itertuples(name=None))

    def test_the_paper_adds_and_closes_100_shares_at_a_time(self):
        actions = [Action.BUY, Action.BUY, Action.SELL, Action.HOLD, Action.STOP, Action.SELL, Action.HOLD]
        trades = self.play({"A": [50] * 7, "B": [50] * 7}, actions, **PAPER)
        assert trades == [(1, 100, -100), (2, 100, -100), (3, -100, 100), (5, -100, 100), (6, -100, 100)]

    def test_the_default_sizes_by_the_hedge_ratio_and_turns_round_in_one_trade(self):
        trades = self.play({"A": [50] * 4, "B": [50] * 4}, [Action.BUY, Action.BUY, Action.SELL])
        assert trades == [(1, 800, -1_200), (3, -1_600, 2_400)]

    def test_neither_leg_fills_while_one_is_suspended(self):
        assert self.play({"A": [50] * 3, "B": [50, np.nan, 50]}, [Action.BUY]) == [(2, 800, -1_200)]

    def test_a_loss_is_stopped_and_it_cools_off(self):
        closes = {"A": [50, 50, 47, 47, 47, 47, 47, 47], "B": [50] * 8}
        trades = self.play(closes, [Action.BUY], stop_loss=0.02, cool_off=3, break_at=None)
        assert [trade[0] for trade in trades] == [1, 3, 7]

    def test_a_broken_pair_is_unwound_though_it_is_in_profit(self):
        trades = self.play({"A": [50, 50, 60, 60, 60], "B": [50] * 5}, [Action.BUY])
        assert trades == [(1, 800, -1_200), (3, -800, 1_200)]


@pytest.mark.parametrize("params", [QUICK, PAPER | QUICK | {"learn_daily": False}])
def test_training_sees_the_same_simulator_as_replay(params):
    panel = panel_of(reverting_pair(0, 600)[0], actions=[{"symbol": "A", "date": "2018-01-10", "dividend": 0.3}])
    model = train(panel, **params | {"validation_share": 0.3})
    result = replay(make_agent("pairs", {"seed": 1}, model), panel, first=model.manifest.validate_from).performance
    assert result.fills > 10
    assert result.total_return == model.manifest.metrics["validation return"][1]


def test_the_paper_updates_once_a_day_after_200_days_and_goes_on_while_it_trades():
    name, agent_cls, params = resolve_trainable("pairs", PAPER | QUICK)
    training = Training(name, panel_of(reverting_pair(0, 400)[0])[:300], 0)
    model = agent_cls.train(params, training)
    assert training.kept["curves"]["loss"].notna().tolist() == [False] * 200 + [True] * (model.manifest.steps - 200)

    panel, agent = panel_of(reverting_pair(0, 400)[0]), make_agent("pairs", {}, model)
    replay(agent, panel, first=day(panel, 300))
    updates, transitions = agent.state["learner.counts"]
    assert (updates, transitions) == (99 - 31, 99)  # from the day on which it has a batch of 32


def test_daily_learning_changes_decisions_but_only_from_past_days():
    closes = reverting_pair(0, 700)[0]
    panel, model = panel_of(closes), train(panel_of(closes)[:300], **PAPER | QUICK | {"rounds": 6})
    fixed, learning, shorter = (
        replay(make_agent("pairs", {"learn_daily": daily}, model), bars, first=day(panel, 300)).curve
        for daily, bars in [(False, panel), (True, panel), (True, panel[:600])]
    )
    assert fixed[-1] != learning[-1]
    assert shorter.tolist() == learning[:300].tolist()


class TestCommand:
    TRAIN = "train pairs --data bars.parquet --market us --to 2017-12-31 --seeds 2 --set windows=[5,30] --set rounds=2"
    REPLAY = "replay pairs --data bars.parquet --market us --model model"

    @pytest.fixture(autouse=True)
    def model(self, cli, tmp_path):
        bars_of(reverting_pair(0, 700)[0]).to_parquet(tmp_path / "bars.parquet")
        return cli(self.TRAIN, "--out", "model", "--json").json

    def test_training_repeats_exactly_whatever_comes_after_the_span(self, cli, tmp_path, model):
        closes = reverting_pair(0, 700)[0]
        closes["A"][530:] *= 2
        bars_of(closes).to_parquet(tmp_path / "bars.parquet")
        assert cli(self.TRAIN, "--out", "again", "--json").json["model"] == model["model"]
        assert Model.load(tmp_path / "again").digest == model["model"]

    def test_replay_shows_the_seeds_and_marks_training_dates(self, cli):
        unseen = cli(self.REPLAY, "--from", "2018-01-01", "--json").json
        assert (list(unseen["seeds"]), unseen["in_sample"]) == (["0", "1"], False)
        assert "In-sample" in cli(self.REPLAY).out

    def test_another_training_does_not_replace_the_model_unless_told_to(self, cli, tmp_path, model):
        assert cli(self.TRAIN, "--out", "model", "--seed", 7).refused("other seeds", "--overwrite")
        assert Model.load(tmp_path / "model").digest == model["model"]
        assert cli(self.TRAIN, "--out", "model", "--seed", 7, "--overwrite", "--json").json["seeds"] == [7, 8]

    def test_a_model_is_used_only_as_it_was_trained(self, cli):
        assert cli(self.REPLAY.replace("pairs", "hold")).refused("belongs to the agent 'pairs'")
        assert cli(self.REPLAY, "--set", "hidden=[8]").refused("hidden", "Train again")
        assert cli(self.REPLAY, "--set", "seed=9").refused("seed = 9", "0, 1")
        assert cli(self.REPLAY, "--symbols", "A").refused("A/B", "not among the symbols")

    @pytest.mark.parametrize(
        ("file", "damage", "words"),
        [
            ("weights.safetensors", lambda data: data[:-4] + b"oops", ["damaged", "checksum"]),
            ("manifest.json", lambda data: data[:50], ["damaged"]),
            ("manifest.json", lambda data: json.dumps(json.loads(data) | {"format": 2}).encode(), ["Upgrade"]),
        ],
    )
    def test_a_damaged_model_is_refused(self, cli, tmp_path, file, damage, words):
        path = tmp_path / "model" / file
        path.write_bytes(damage(path.read_bytes()))
        assert cli(self.REPLAY).refused(*words)
