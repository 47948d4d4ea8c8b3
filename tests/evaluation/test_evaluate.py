from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError, Terms, api
from paperdesk.evaluation.folds import DelayedReplayAgent
from paperdesk.market.feature_cache import FeatureCache, cached
from paperdesk.replay import replay
from tests.evaluation.agents import Follower
from tests.evaluation.conftest import FOLLOWER, diary, write_market
from tests.markets import bars_of, panel_of, walks

DATA = "--data bars.parquet --market us"


def test_a_planted_edge_is_skill_and_is_called_fragile_when_a_delay_kills_it(desk):
    outcome = desk(f"evaluate {FOLLOWER} --json --out out")
    result = outcome.json
    assert (result["verdict"], result["trials"], list(result["seeds"])) == ("skill", 1, ["0", "1"])
    assert result["p_value"] < 0.01
    assert 0 < result["sharpe_interval"][0] < result["sharpe"] < result["sharpe_interval"][1]
    assert list(result["baselines"]) == ["buy and hold", "sma-cross", "ggr"]
    late, dear = (result["stressed"][name]["total_return"] for name in ("one bar late", "at double costs"))
    assert late < dear < result["total_return"]
    assert "4 folds" in outcome.err
    returns = pd.read_csv("out/returns.csv")
    assert (returns["Follower"] + 1).prod() - 1 == pytest.approx(result["total_return"])
    assert "Skill: " in Path("out/report.html").read_text()
    write_market(echo=-0.45)
    assert "gone one bar late" in " ".join(desk(f"evaluate {FOLLOWER}").out.split())


def test_each_fold_is_what_train_and_replay_give_with_a_gap_between(desk):
    folds = desk(f"evaluate {FOLLOWER} --json --folds 2 --set diary=diary").json["folds"]
    assert sorted(last for *_, last in diary()) == [fold["trained_to"] for fold in folds]
    for number, fold in enumerate(folds):
        assert np.busday_count(fold["trained_to"], fold["first"]) == 3 + 1
        desk(f"train {FOLLOWER} --to {fold['trained_to']} --out m{number}")
        span = f"--from {folds[0]['last'] if number else fold['first']} --to {fold['last']}"
        replayed = desk(f"replay agents.py:Follower {DATA} --model m{number} {span} --json").json
        assert (fold["total_return"], fold["fills"]) == (pytest.approx(replayed["total_return"]), replayed["fills"])
    assert np.busday_count(folds[0]["last"], folds[1]["first"]) == 1


@pytest.mark.parametrize(
    ("agent", "drift"), [("hold", 0.003), ("crp", 0.003), ("sma-cross", 0.003), ("sma-cross", -0.003)]
)
def test_riding_a_rise_or_sitting_out_a_fall_is_not_skill(desk, agent, drift):
    write_market(drift=drift)
    result = desk(f"evaluate {agent} {DATA} --json").json
    assert result["verdict"] == "no evidence"
    market = result["baselines"]["buy and hold"]["total_return"]
    assert result["sharpe"] > 3 if drift > 0 else result["total_return"] > market + 0.4


def scripted(closes, weights):
    """`weights` are of the symbol B, by row."""
    days = pd.bdate_range("2016-01-04", periods=len(closes["B"]))
    pd.DataFrame({"time": days[list(weights)], "symbol": "B", "weight": weights.values()}).to_csv("o.csv", index=False)
    return api.evaluate("scripted", api.load(bars_of(closes), "us"), params={"file": "o.csv"})


@pytest.mark.parametrize("vanishes", [30, 100])
def test_being_long_in_a_later_listing_is_not_skill(desk, vanishes):
    rows, closes = np.arange(500), walks(0, 500, volatility=0.005)
    rising = {symbol: (prices * 1.002**rows).round(2) for symbol, prices in closes.items()}
    result = scripted(
        {"A": np.where(rows < vanishes, rising["A"], np.nan), "B": np.where(rows < 50, np.nan, rising["B"])}, {50: 1}
    )
    assert result.table.loc["scripted", "sharpe"] > 3
    assert result.verdict == "no evidence"


def test_holding_is_not_skill_although_later_listings_fall(desk):
    rows, closes = np.arange(500), walks(0, 500, volatility=0.005)
    closes["B"] = np.where(rows < 50, np.nan, (closes["B"] * 0.997**rows).round(2))
    assert api.evaluate("hold", api.load(bars_of(closes), "us")).p_value == 1


def test_a_few_winning_days_are_not_skill(desk):
    closes = walks(0, 300, "B")
    days = np.abs(np.diff(np.log(closes["B"])) - 0.01).argsort()[:3]  # each gains about 1%
    result = scripted(closes, {day + later: 1 - later for day in sorted(days) for later in (0, 1)})
    assert result.table.loc["scripted", "total_return"] > 0.025
    assert result.p_value > 1 / 8


def test_a_ruined_account_has_no_skill(desk):
    rows, closes = np.arange(1_000), walks(0, 1_000, volatility=0.002)
    closes["B"] = (closes["B"] * 20 * 0.997**rows * np.where(rows < 990, 1, 20)).round(2)
    result = scripted(closes, dict.fromkeys(range(0, 990, 5), -0.9))
    assert result.tests.deflated_sharpe > 0.95
    assert (result.verdict, result.sentence) == ("no evidence", "No evidence of skill: it lost all its equity.")


def test_another_benchmark_is_the_same_trial(desk):
    closes = walks(1, 100)
    closes["B"][:5] = np.nan
    history = api.load(bars_of(closes), "us")
    assert [api.replay("random", history, benchmark=symbol).trials for symbol in ("B", None)] == [1, 1]


def test_a_log_that_cannot_be_written_fails_before_the_work(desk, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("bars.parquet").absolute()))
    assert desk(f"evaluate {FOLLOWER} --set diary=diary").refused("trials")
    assert not Path("diary").exists()
    assert desk(f"replay hold {DATA}").code == 0


def test_the_best_of_many_trials_by_hand_is_judged_as_such_under_any_file_name(desk, monkeypatch):
    bars = write_market(seed=3, count=300)
    history, free = api.load("bars.parquet", "us"), Terms(costs="none")

    def evaluated(seed, history=history):
        return api.evaluate("random", history, params={"seed": seed}, terms=free)

    trials = [api.replay("random", history, params={"seed": seed}, terms=free) for seed in range(60)]
    assert trials[-1].trials == 60
    best = max(range(60), key=lambda seed: trials[seed].result.performance.sharpe)
    assert (evaluated(best).verdict, evaluated(best).tests.trials) == ("no evidence", 60)

    bars.replace({"A": "X", "B": "Y"}).iloc[:-5].to_csv("copy.csv", index=False)
    assert evaluated(best, api.load("copy.csv", "us")).tests.trials == 61
    write_market(seed=4, count=300, path="other.parquet")
    rivals = evaluated(best, api.load("other.parquet", "us")).rivals
    assert [(rival.trial.facts.symbols, rival.reason) for rival in rivals] == [("X, Y", "on other symbols")]
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("elsewhere").absolute()))
    assert evaluated(best).verdict == "skill"


@pytest.mark.parametrize("command", ["evaluate", "tune"])
@pytest.mark.parametrize("more", ["--to 2016-02-20", "--to 2016-01-04", "--set fewest=1000"])
def test_too_little_data_gets_no_number(desk, command, more):
    result = desk(f"{command} {FOLLOWER} {more} --json").json
    assert (result["verdict"], result["p_value"]) == ("too little data", None)
    assert "sharpe" not in result
    assert result["days_needed"] == {"--to 2016-02-20": 25, "--to 2016-01-04": 59}.get(more)
    assert "Too little data." in desk(f"{command} {FOLLOWER} {more}").out


def test_early_folds_with_too_little_to_learn_from_are_left_out(desk):
    assert len(desk(f"evaluate {FOLLOWER} --set fewest=300 --json").json["folds"]) == 3


def test_bad_input(desk):
    assert desk(f"evaluate agents.py:Peeker {DATA}").refused("reads the future")
    assert desk(f"evaluate sarl {DATA} --set signal=simulated").refused("reads the future", "replay")
    assert desk(f"evaluate {FOLLOWER} --set fails_at=1").refused("ZeroDivisionError", "agents.py:")
    assert desk(f"evaluate {FOLLOWER} --test-from 2030-01-01").refused("2030-01-01", "outside")
    assert desk(f"evaluate {FOLLOWER} --test-from 2017-09-01 --folds 99").refused("--folds 99")
    assert desk(f"evaluate {FOLLOWER} --jobs 2 --cluster tcp://127.0.0.1:1").refused("--jobs and --cluster")


def test_ctrl_c_keeps_finished_folds(desk):
    command = f"evaluate {FOLLOWER} --set diary=diary --set stops_at=3 --json"
    stopped = desk(command)
    assert (stopped.code, stopped.out) == (130, "")
    assert desk(command).json["p_value"] == desk(f"evaluate {FOLLOWER} --json").json["p_value"]
    assert len(diary()) == 4 + 1


@pytest.mark.parametrize("market", ["us", "cn", "crypto"])
def test_double_costs_and_the_delay(market):
    from paperdesk.loading import make_agent

    panel = panel_of(walks(0, 60, ("600001.SH", "600002.SH")), market)
    single = replay(make_agent("random", {"activity": 0.2}), panel)
    double = replay(make_agent("random", {"activity": 0.2}), panel, Terms().with_double_costs())
    for cost in ("fees", "slippage"):
        assert getattr(double.performance, cost) == pytest.approx(2 * getattr(single.performance, cost), rel=0.06)

    free = Terms(costs="none")
    original = replay(make_agent("random", {"activity": 0.2}), panel, free)
    late = replay(DelayedReplayAgent(original), panel, free).fills
    early = original.fills[original.fills["time"] < original.equity.index[-1]]
    assert late["time"].tolist() == (early["time"] + pd.offsets.BDay()).tolist()
    assert late["quantity"].tolist() == pytest.approx(early["quantity"].tolist(), rel=0.1)


def test_python_gets_pandas_objects(desk):
    history = api.load("bars.parquet", "US")
    assert history.bars.loc[("2016-01-05", "B"), "close"] == history.closes.loc["2016-01-05", "B"]
    model = api.train(Follower, history, last="2016-12-30", seeds=2)
    trial = api.replay(Follower, history, pd.Timestamp("2017-01-02"), model=model)
    assert (trial.equity.index[0], trial.in_sample) == (pd.Timestamp("2017-01-02"), False)
    assert trial.table.loc["Follower", "fills"] == len(trial.fills)
    evaluation = api.evaluate(Follower, history, test_from="2017-01-02", folds=1, gap=0, seeds=2)
    assert evaluation.table.loc["Follower", "sharpe"] == pytest.approx(trial.table.loc["Follower", "sharpe"])
    assert evaluation.tests.trials == 1  # the replay was the same trial


def test_a_table_of_bars_is_read_as_a_file_is(desk):
    history = api.load("bars.parquet", "us")
    wide = history.bars.unstack().rename(columns=str.title).rename_axis(index="Date", columns=["Price", "Ticker"])
    for table in (pd.read_parquet("bars.parquet"), history.bars, wide):
        pd.testing.assert_frame_equal(api.load(table, "us").bars, history.bars)
    one = history.bars.xs("A", level="symbol").rename_axis(None)
    trial = api.replay("hold", api.load(one, "us", ["KO"]), np.datetime64("2016-03-01", "ns"))
    assert (set(trial.fills["symbol"]), trial.equity.index[0]) == ({"KO"}, pd.Timestamp("2016-03-01"))
    with pytest.raises(InputError, match="no column for symbol"):
        api.load(one, "us")


def test_features_are_computed_once_for_all_folds_and_do_not_change(desk, monkeypatch):
    from paperdesk.plugins.istg import features
    from paperdesk.plugins.istg.params import IstgParams

    panel, names = panel_of(walks(0, 900)), features.market_names(IstgParams(), volume=False)
    plain, lengths, compute = features.market_features(panel, names, ()), [], features._indicators
    monkeypatch.setattr(features, "_indicators", lambda *given: lengths.append(1) or compute(*given))
    with FeatureCache().in_use():
        features.market_features(panel, names, ())
        stretches = len(lengths)
        for end in (500, 700, 900, 700):
            np.testing.assert_array_equal(features.market_features(panel[:end], names, ()), plain[:end])
    assert len(lengths) == stretches + 2  # the stretches that were cut short


def test_the_memo_tells_inputs_apart_and_stays_within_its_room():
    double = cached(lambda values, times=2: values * times)
    with (memo := FeatureCache(40)).in_use():
        results = [double(np.array([1, 2])), double(np.array([[1], [2]])), double(np.array([1, 2]), times=3)]
    assert [result.tolist() for result in results] == [[2, 4], [[2], [4]], [3, 6]]
    assert len(memo.kept) == 2


def test_a_stock_that_lists_after_the_span_changes_no_model(desk):
    bars = write_market(symbols="ABC")
    bars[(bars["symbol"] != "A") | (bars["time"] > "2017-06-01")].to_parquet("later.parquet")
    bars[(bars["symbol"] != "A") & (bars["time"] <= "2017-01-31")].to_parquet("then.parquet")
    later, then = (
        api.train(Follower, api.load(f"{name}.parquet", "us"), last="2017-01-31") for name in ("later", "then")
    )
    assert later.digest == then.digest


def test_no_move_falls_between_two_folds(desk):
    history, free = api.load("bars.parquet", "us", ["A"]), Terms(costs="none")
    closes = history.closes["A"]
    market = api.evaluate("sma-cross", history, folds=5, terms=free).table.loc["buy and hold", "total_return"]
    assert market == pytest.approx(closes.iloc[-1] / closes.iloc[0] - 1, abs=1e-6)


def test_bad_retraining(desk):
    assert desk(f"evaluate {FOLLOWER} --retrain often").refused("--retrain", "often", "rolling")
    assert desk(f"evaluate {FOLLOWER} --retrain every_days=0").refused("every_days")
    assert desk(f"evaluate {FOLLOWER} --retrain every_days=30 --folds 2").refused("--folds", "every_days")
    assert desk(f"evaluate hold {DATA} --retrain gate").refused("learns nothing")
