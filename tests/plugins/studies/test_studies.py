"""Each study from end to end, on a tiny simulated market. Its figures must be those of the ordinary commands."""

import json
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from statsmodels.tsa.stattools import adfuller, coint

from paperdesk import api, research
from paperdesk.learning.model import Model

DAILY = "--from 2016-01-01 --to 2018-12-31"
PAIRS = "study pairs --data data --market us --out out --seeds 1 --set rounds=1 --set windows=[5,30] --set warm_up=5"


def fetch(cli, market, options, out="data"):
    assert cli(f"data fetch simulated --market {market} {options} --out {out}").code == 0


def stocks(count):
    return "--symbols " + ",".join(f"{600_000 + number}.SH" for number in range(count))


def settings(model):
    return json.loads(Path("out/models", model, "manifest.json").read_text())["params"]


def row(report, table, **labels):
    (found,) = [row for row in report["tables"][table] if labels.items() <= row.items()]
    return found


@pytest.fixture
def twins(cli):
    fetch(cli, "us", f"--symbols AAA,BBB {DAILY} --set pattern=pairs")


def test_pairs_resumes_and_agrees_with_replay_and_evaluate(cli, twins, monkeypatch):
    trained, train, stop_at = [], research.train, [3]

    def counted(*arguments, **options):
        if len(trained) in stop_at:
            raise KeyboardInterrupt
        trained.append(options["out"].name)
        return train(*arguments, **options)

    monkeypatch.setattr(research, "train", counted)
    stopped = cli(PAIRS)
    assert (stopped.code, stopped.out) == (130, "")
    stop_at.clear()
    resumed = cli(PAIRS, "--json")
    report = resumed.json
    assert "Runs to make: 25 of 29" in " ".join(resumed.err.split())
    assert len(trained) == len(set(trained)) == 9

    variants = ("DQN", "Double", "Prioritised", "Dueling")
    switches = [[settings(f"paper-{name}")[key.lower()] for key in variants[1:]] for name in variants]
    assert switches == [[False, False, False], [True, False, False], [False, True, False], [False, False, True]]
    dates = report["dates"]
    assert dates["train_to"] < dates["test_from"] == "2018-07-20"  # the last 15% of 754 sessions
    test = f"--data data --market us --from {dates['test_from']} --json"
    replayed = cli(f"replay pairs {test} --model out/models/paper-Dueling").json
    assert not replayed["in_sample"]
    assert row(report, "variants", preset="paper", variant="Dueling")["total_return"] == replayed["total_return"]
    assert row(report, "agents", agent="ggr")["sharpe"] == cli(f"replay ggr {test}").json["sharpe"]
    earlier = f"--data data --market us --to {dates['train_to']} --json"
    in_sample = cli(f"replay pairs {earlier} --model out/models/paper-Double --set learn_daily=false").json
    assert row(report, "training", agent="paper Double")["total_return"] == in_sample["total_return"]
    closes = api.load("data", "us").panel().bars["mark"][:-113]
    statistic = adfuller(closes[:, 1], result_object=True).statistic
    assert row(report, "adf", span="training", symbol="BBB")["price"] == pytest.approx(statistic)
    assert row(report, "candidates", preset="paper")["p"] == pytest.approx(coint(*closes.T)[1], rel=0.05)
    curves = pd.read_csv("out/models/paper-Double/training.csv")
    learned = row(report, "learning", preset="paper", variant="Double")
    assert learned["max_q"] == pytest.approx(curves["max_q"][int(0.9 * len(curves)) :].mean())
    assert "Mean maximum Q" in Path("out/report.html").read_text()
    judged = cli(
        f"evaluate pairs --data data --market us --test-from {dates['test_from']} --folds 2 --json",
        *PAIRS.partition("--out out")[2].split(),
    ).json
    assert (report["verdict"], report["p_value"]) == (judged["verdict"], judged["p_value"])
    assert pd.read_csv("out/verdict.csv")["total_return"][0] == pytest.approx(judged["total_return"])

    screen = cli(PAIRS).out
    assert "lacks the source's macro series" in screen
    assert max(map(len, screen.splitlines())) <= 80
    assert "…" not in screen
    assert len(trained) == 9


def test_results_are_never_mixed_or_overwritten(cli, twins):
    one = f"{PAIRS} --only agents/hold"
    assert cli(f"{PAIRS} --only agents/gr").refused("'agents/gr'", "'agents/ggr'")
    assert cli(f"{one} --set round=1").refused("round", "rounds")
    assert cli(f"{one} --test-from 2018-01-02 --train-to 2018-01-02").refused("reaches into the test")
    assert cli(f"{one} --out data").refused("not a study's")
    assert cli("study minute --data data --market us --out out").code == 2  # and leaves the folder free
    assert cli(one, "--json").json["finished"] == 1

    fetch(cli, "us", f"--symbols AAA,BBB {DAILY} --set pattern=pairs --set seed=1", "other")
    changes = {"--size full": "size", "--data other": "data", "--test-from 2018-01-02": "dates", "--seeds 2": "seeds"}
    for change, word in (changes | {"--set batch=8": "params"}).items():
        assert cli(f"{one} {change}").refused(f"differs in its {word}.")
    with FileLock("out/.lock"):
        assert cli(one).refused("Another study is running")

    failed = cli(f"{PAIRS} --out failing --set windows=[5,4000] --only training/hold")
    assert failed.code == 0
    failed = cli(f"{PAIRS} --out failing --set windows=[5,4000] --only agents/default --only agents/hold --json")
    report = json.loads(failed.out)
    assert (failed.code, list(report["failures"]), report["finished"]) == (1, ["agents/default"], 2)


@pytest.mark.slow
def test_istg(cli):
    fetch(cli, "cn", f"{stocks(5)} --from 2016-01-01 --to 2018-02-28 --set pattern=trends")
    tiny = "accounts=4 episode=10 batch=8 rounds=1 warm_up=2 channels=[2,2,2] hidden=[4] memory=100"
    study = "study istg --data data --market cn --out out --seeds 1 --folds 1 --test-from 2017-11-01 --json"
    report = cli(study, "--validate-from=2017-08-01", *(f"--set={each}" for each in tiny.split())).json
    assert {each["span"] for each in report["tables"]["alone"]} == {"2017-2018", "2017", "2018"}
    assert [settings(name)["start_held"] for name in ("ev_tq", "ev_tqh")] == [0, 0.5]
    each = cli("replay istg --data data --market cn --from 2018-01-01 --model out/models/ev_tqh --each --json").json
    alone = row(report, "alone", agent="ev_tqh", span="2018")
    assert alone["stock_return_mean"] == pytest.approx(each["total_return"])
    assert alone["stock_return_std"] == pytest.approx(each["deviation"]["total_return"])
    played = [each["played"] for each in report["tables"]["episodes"]]
    assert 40 <= played[0] < 80 and 400 <= played[1] < 440
    validated = [bool(Model.load(Path("out/models", name)).manifest.validate_from) for name in ("ev_tq", "ev_tq-400")]
    assert validated == [True, False]
    assert report["finished"] == report["planned"] == 27


@pytest.mark.slow
def test_minute(cli):
    fetch(cli, "us", "--symbols AAA,BBB --interval 15m --from 2020-01-01 --to 2020-03-13 --set pattern=drifts")
    tiny = "accounts=8 batch=8 rounds=1 warm_up=2 cells=4 window=4"
    study = "study minute --data data --market us --out out --seeds 1 --folds 1 --trials 3 --json"
    report = cli(study, *(f"--set={each}" for each in tiny.split())).json
    searched = [each for each in report["tables"]["search"] if (each["symbol"], each["preset"]) == ("AAA", "paper")]
    by_score = [each["learning_rate"] for each in sorted(searched, key=lambda each: -each["score"])]
    assert [settings(f"AAA-paper{place}")["learning_rate"] for place in ("", "%202", "%203")] == by_score
    assert len(set(by_score)) == 3
    checks = {each["agent"]: each["p_value"] for each in report["tables"]["reality"] if each["symbol"] == "AAA"}
    assert list(checks) == ["default", "paper", "paper 2", "paper 3", "best of 4"]
    assert checks["best of 4"] >= min(checks.values())
    assert len(report["tables"]["validation"]) == len(report["tables"]["stocks"]) == 6
    test = f"--data data --market us --symbols BBB --from {report['dates']['test_from']} --json"
    replayed = cli(f"replay minute {test} --model out/models/BBB-paper").json
    assert not replayed["in_sample"]
    paper = row(report, "stocks", symbol="BBB", agent="paper")
    assert paper["total_return"] == replayed["total_return"]
    assert paper["without_costs"] == replayed["without_costs"]["total_return"]
    page = Path("out/report.html").read_text()
    assert "of decisions" in page  # the legend of the t-SNE picture
    assert "the session that has the most" in page


@pytest.mark.slow
def test_factors(cli):
    pytest.importorskip("xgboost")
    fetch(cli, "cn", f"{stocks(20)} --from 2015-01-01 --to 2018-12-31 --set pattern=trends")
    tiny = "steps=200 rollout=16 width=4 layers=1 population=16 sparsity=0 guided=true"
    members = [f"{600_000 + number}.SH" for number in range(12)]
    pd.DataFrame({"index": "MINE", "symbol": members, "joined": "2015-01-01", "left": ""}).to_csv(
        "data/members.csv", index=False
    )
    shares = {"symbol": members, "known_at": "2015-01-01", "float_shares": [1e8 * (1 + n) for n in range(12)]}
    pd.DataFrame(shares).to_csv("data/fields.csv", index=False)
    study = "study factors --data data --market cn --universe MINE --out out --seeds 1 --folds 1 --json"
    report = cli(study, *(f"--set={each}" for each in tiny.split())).json
    assert len({(each["search"], each["encoder"]) for each in report["tables"]["pairings"]}) == 16
    assert [each["pool"] for each in report["tables"]["pools"]] == [10, 20, 50, 100, 200]
    assert [settings("sac-gru-20")[key] for key in ("search", "encoder", "ranked")] == ["sac", "gru", False]
    test = f"--data data --market cn --from {report['dates']['test_from']} --json"
    for table, universe in (("pairings", "--universe MINE"), ("transfer", "")):
        pool = cli(f"factor {test} {universe} --model out/models/sac-gru-20").json[0]
        assert not pool["in_sample"]
        scored = row(report, table, search="sac", encoder="gru")
        assert (scored["rank_ic"], scored["decile_turnover"]) == (pool["rank_ic"], pool["turnover"])
    by_sac = [each["icir"] for each in report["tables"]["pairings"] if each["search"] == "sac"]
    assert row(report, "means", of="sac")["icir"] == pytest.approx(sum(by_sac) / 4)
    best = row(report, "singles", search="genetic", place=1)
    alone = cli(f"factor {test} --universe MINE", best["formula"]).json[0]
    assert abs(best["rank_ic"]) == pytest.approx(abs(alone["rank_ic"]))
    assert settings("trpo-lstm-20-batch-16")["batch"] == 16
    assert not settings("trees-lstm-20")["library"]  # the source's XGBoost reads raw bars


@pytest.mark.slow
def test_sarl(cli):
    fetch(cli, "us", "--symbols AAA,BBB,CCC --from 2017-01-01 --to 2018-12-31")
    tiny = "steps=5 folds=2 classifier_steps=2 hidden=4 batch=16 online_steps=0"
    study = "study sarl --data data --market us --out out --seeds 1 --folds 1 --json"
    report = cli(study, *(f"--set={each}" for each in tiny.split())).json
    assert settings("dpm")["signal"] == settings("paper-dpm")["signal"] == "none"
    crp = [row(report, table, agent="crp")["total_return"] for table in ("agents", "paper")]
    assert crp[0] > crp[1]  # the source's commission
    assert row(report, "agents", agent="olmar")["total_return"] > row(report, "paper", agent="olmar")["total_return"]
    assert settings("paper-ppo")["inputs"] == settings("paper-labels-1.0-0.9")["inputs"] == "paper"
    assert not {"news", "embeddings"} & report["tables"].keys()
    values = [row(report, "labels", density=1.0, accuracy=accuracy)["value"] for accuracy in (0.5, 0.9)]
    assert values[1] > 1.1 * values[0]
    assert row(report, "horizons", agent="dpm", horizon="all")["value"] == pytest.approx(
        1 + row(report, "agents", agent="dpm")["total_return"]
    )


@pytest.mark.slow
def test_sarl_counts_the_news_and_compares_word_vectors(cli):
    fetch(cli, "us", "--symbols AAA,BBB,CCC --from 2017-01-01 --to 2018-12-31")
    days = pd.bdate_range("2017-02-01", "2018-12-14", tz="UTC") + pd.Timedelta(hours=15)
    headlines = [f"up again {number}" for number in range(len(days))]
    pd.DataFrame({"symbol": "AAA", "time": days, "headline": headlines}).to_parquet("data/news.parquet")
    Path("data/embeddings").mkdir()
    Path("data/embeddings/glove.txt").write_text("up 1 2\nagain 0 1\n")
    tiny = "steps=5 folds=2 classifier_steps=2 online_steps=0"
    study = "study sarl --data data --market us --test-from 2018-10-01 --out out --json"
    only = "--only news --only embeddings/learned --only embeddings/glove.txt"
    report = cli(f"{study} {only}", *(f"--set={each}" for each in tiny.split())).json
    counts = row(report, "news", symbol="AAA")
    assert counts["training_stories"] + counts["test_stories"] == len(days)
    assert counts["test_stories"] == (days >= "2018-10-01").sum()
    assert row(report, "news", symbol="BBB")["coverage"] == 0
    assert [each["vectors"] for each in report["tables"]["embeddings"]] == ["learned", "glove.txt"]
    assert not settings("paper-vectors-learned")["pretrained"]
    assert settings("paper-vectors-glove.txt")["embeddings"].endswith("glove.txt")
