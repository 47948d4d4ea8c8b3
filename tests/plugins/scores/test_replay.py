"""The scores agent in a replay and under `check`."""

from pathlib import Path

import pandas as pd
import pytest

from paperdesk import InputError, api
from tests.daemon.helpers import save
from tests.markets import bars_of, walks
from tests.plugins.scores.markets import DAYS, SYMBOLS, random_scores, save_market

FEBRUARY = "2016-02-01", "2016-02-29"
BEST_TWO = {"portfolio": "equal", "top": 2}


@pytest.fixture
def bars(cli):
    return save_market()


def replayed(span=FEBRUARY, benchmark=None, **params):
    return api.replay("scores", api.load("data", "us"), *span, params=params, benchmark=benchmark)


def trades(result):
    fills = result.result.fills
    return sorted(zip(fills["time"].dt.strftime("%m-%d"), fills["symbol"], fills["quantity"] > 0, strict=True))


def findings(cli, options=""):
    span = f"--from {FEBRUARY[0]} --to {FEBRUARY[1]}"
    return " ".join(cli(f"replay scores --data data --market us {span} --set file=scores.csv {options}").out.split())


def write_list(*rows):
    Path("scores.csv").write_text("\n".join(["date,symbol,score", *rows, ""]))


def test_a_score_trades_at_the_next_open_and_a_symbol_that_leaves_the_file_is_sold(bars):
    write_list("2016-02-02,S20,2", "2016-02-02,S21,1", "2016-02-02,S22,0", "2016-02-12,S20,1", "2016-02-12,S23,1")
    bought = [("02-03", "S20", True), ("02-03", "S21", True)]
    assert trades(replayed(file="scores.csv", **BEST_TWO)) == [*bought, ("02-16", "S21", False), ("02-16", "S23", True)]
    assert "S21" in replayed(file="scores.csv", unscored="keep", **BEST_TWO).result.positions
    assert set(replayed(file="scores.csv").result.positions) == {"S20", "S23"}


def test_a_formula_and_a_file_of_its_values_give_the_same_books(bars):
    means = bars.pivot(index="time", columns="symbol", values="mood").rolling(3).mean()
    (means.rank(axis=1, pct=True) - 1).to_csv("scores.csv")
    by_formula, by_file = replayed(formula="rank(ts_mean(MOOD, 3)) - 1"), replayed(file="scores.csv")
    assert len(by_file.result.fills) > 10
    pd.testing.assert_frame_equal(by_formula.result.fills, by_file.result.fills)


def test_neutral_takes_out_what_an_industry_has_in_common(bars):
    scores = {"S08": 101, "S12": 102, "S16": 103, "S09": 1, "S13": 2, "S17": 3}  # three in oil, and three in gas
    write_list(*(f"2016-02-02,{symbol},{score}" for symbol, score in scores.items()))
    assert set(replayed(file="scores.csv", **BEST_TWO).result.positions) == {"S12", "S16"}
    assert set(replayed(file="scores.csv", neutral="Industry", **BEST_TWO).result.positions) == {"S16", "S17"}


def test_a_formula_reads_market_values_and_series(bars):
    day = bars.loc[bars["time"] == "2016-02-01"].set_index("symbol")
    largest = set((day["close"] * day["total_shares"]).nlargest(2).index)
    formula = "cap * (index500 == benchmark_close)"
    result = replayed(("2016-02-01", "2016-02-02"), "INDEX500", formula=formula, **BEST_TWO).result
    assert set(result.positions) == largest


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "needs a formula or a file"),
        ({"formula": "close", "file": "scores.csv"}, "both formula and file"),
        ({"formula": "close", "valid_days": 3}, "valid_days applies only to a file"),
        ({"formula": "close", "neutral": "beta"}, "neither industry nor size"),
        ({"formula": "Mean(mod, 5)"}, "(?s)character 6.*Did you mean 'mood'"),
        ({"formula": "Ref(close, -1)"}, "look into the future"),
        ({"formula": "vwap"}, "no `amount` column"),
        ({"formula": "close / benchmark_close"}, "--benchmark"),
        ({"file": "scores.csv"}, "scores.csv does not exist"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(bars, params, message):
    with pytest.raises(InputError, match=message):
        replayed(**params)


def test_the_result_warns_of_hindsight_and_flags_scores_that_know_the_next_return(cli, bars):
    pd.concat([random_scores(DAYS), random_scores(DAYS[:1]).head(1).assign(symbol="XYZ")]).to_csv("scores.csv")
    text = findings(cli)
    assert "any hindsight in them" in text and "implausibly" not in text
    assert "not among the replayed ones: XYZ" in text

    closes = bars.pivot(index="time", columns="symbol", values="close")
    (closes.shift(-1) / closes).to_csv("scores.csv")
    assert "implausibly high" in findings(cli)
    weekly = closes.loc[closes.index.day_of_week == 2]
    (weekly.shift(-1) / closes.shift(-1).loc[weekly.index]).to_csv("scores.csv")  # all but the week's first return
    assert "return up to their next date" in findings(cli)


def test_expired_scores_trade_nothing_and_are_counted(cli, bars):
    random_scores(["2016-02-01"]).to_csv("scores.csv")
    assert "On 15 of 20 bars it had no scores from the last 4 days" in findings(cli, "--set valid_days=4")
    with pytest.raises(InputError, match="no scores for the bars from 2016-03-21"):
        replayed(("2016-03-21", None), file="scores.csv")


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--set", "formula=IndNeutralize(Rank(SMA(returns, 3, 1))) + (cap > 0 ? Rank(adv5) : 1)"],
        ["--set", "file=scores.csv"],
        ["--set", "file=scores.csv", "--data", "data", "--market", "us"],
    ],
    ids=["bare", "formula", "file", "file and data"],
)
@pytest.mark.slow
def test_check_passes(cli, bars, options):
    random_scores(DAYS[::5]).to_csv("scores.csv")
    report = cli("check scores --json", *options).json
    assert [check["result"] for check in report["checks"]] == ["ok"] * 5 + ["skipped"]


@pytest.mark.slow
def test_evaluate_flags_a_file_that_looks_ahead(cli):
    bars = bars_of(walks(0, 700, SYMBOLS[:8]), "2012-01-02")
    save(bars)
    closes = bars.pivot(index="time", columns="symbol", values="close")
    (closes.shift(-1) / closes).to_csv("scores.csv")
    evaluation = api.evaluate("scores", api.load("data", "us"), params={"file": "scores.csv", **BEST_TWO}, folds=2)
    assert "implausibly high" in evaluation.remarks()[0]
    assert evaluation.summary()["score_file"]["next_bar_ic"] > 0.99
