import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

from paperdesk import InputError, api
from paperdesk.factor_sheet import span
from tests.daemon.helpers import save

from .markets import bars_of, symbols_of, walks

CN = "--data data --market cn"
LINES = """# my factors
反转 = Ref(close, 5) / close
Mean(clsoe, 5)
Ref(close, -1)

Ref(close, 5) / close
date: close / csi300
eps / close
vwap
close / remark
benchmark_close / close
<b>x</b> + \x1b[2J
rank(cap)
IndNeutralize(close, IndClass.sector)
"""


@pytest.fixture
def data(cli):
    generator = np.random.default_rng(0)
    opens, closes = walks(generator, 90, 30)
    bars = bars_of(closes, opens, roe=generator.normal(size=closes.shape)).assign(remark="n/k")
    days = bars["time"].unique()
    series = pd.DataFrame({"series": "CSI300", "date": days, "value": 3_000.0 + np.arange(90), "known_at": days})
    save(bars, series=series)
    return bars


def test_a_bad_line_stops_no_other(cli, data, monkeypatch):
    monkeypatch.setattr(span, "_BLOCK_CELLS", 1_000)
    Path("f.txt").write_text(LINES)
    results = {each["line"]: each for each in cli(f"factor {CN} --file f.txt --json --out v.parquet").json}
    errors = {line: each["error"] for line, each in results.items() if "error" in each}
    assert list(results) == [2, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14] and list(errors) == [
        3,
        4,
        8,
        9,
        10,
        11,
        12,
        13,
        14,
    ]
    assert errors[3].startswith("Line 3, at character 6") and errors[3].endswith("\n  Mean(clsoe, 5)\n       ^")
    fixes = {4: "future", 8: "roe", 9: "`amount`", 10: "'n/k'", 11: "--benchmark", 13: "total_shares", 14: "securities"}
    for line, words in fixes.items():
        assert words in errors[line] and "rank_ic" not in results[line]

    labelled, copy = results[2], results[6]
    assert (labelled["name"], labelled["formula"]) == ("反转", copy["formula"])
    assert labelled["rank_ic"] == copy["rank_ic"] == cli(f"factor {CN} --json", copy["formula"]).json[0]["rank_ic"]
    assert (copy["nearest"], copy["added_ic"], copy["correlations"]["反转"]) == ("反转", 0, pytest.approx(1))
    written = pd.read_parquet("v.parquet")
    assert list(written) == ["date", "symbol", "反转", copy["formula"], "date (2)"]
    assert written["date (2)"].tolist() == pytest.approx((data["close"] / (3_000 + np.arange(90).repeat(30))).tolist())
    against_index = cli(f"factor {CN} --json --benchmark csi300 close/benchmark_close").json[0]
    assert against_index["rank_ic"] == results[7]["rank_ic"]


def test_a_file_of_only_bad_lines_is_bad_input(cli, data):
    Path("f.txt").write_text("Mean(clsoe, 5)\n")
    assert (
        cli(f"factor {CN} --file f.txt --out v.parquet").refused("No line of f.txt") and not Path("v.parquet").exists()
    )
    outcome = cli(f"factor {CN} --file f.txt --json")
    assert outcome.code == 2 and "'close'" in json.loads(outcome.out)[0]["error"] and "'close'" in outcome.err


def test_what_cannot_be_neutralised_is_refused(cli, data):
    assert cli(f"factor {CN} close --neutral industry").refused("no industries", "`securities`")
    assert cli(f"factor {CN} close --neutral industy").refused("Did you mean 'industry'")
    assert "size is the usual value traded" in cli(f"factor {CN} close --neutral size --json").err
    save(data.drop(columns="volume"))
    assert cli(f"factor {CN} close --neutral size").refused("neither market values nor volume")


@pytest.mark.parametrize("width", [80, 120])
def test_many_formulas_get_a_line_each(cli, data, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    save(data, securities=pd.DataFrame({"symbol": symbols_of(30), "industry": ["<b>a</b>", "银行"] * 15}))
    formulas = [f"因子{n}{'长' * 9 * n} = Mean(close, {n}) / close + roe" for n in range(1, 8)]
    Path("f.txt").write_text("\n".join([*formulas, LINES.splitlines()[-3]]))
    outcome = cli(f"factor {CN} --file f.txt --neutral industry --report r.html")
    lines = outcome.out.splitlines()
    assert outcome.code == 0 and max(map(cell_len, lines)) <= width and "\x1b" not in outcome.out
    assert sorted(line.split()[0] for line in lines if "因子" in line and "%" in line) == list("1234567")
    assert "Not scored: 1 of 8 formulas" in lines
    page = Path("r.html").read_text().partition("<h1>")[2]
    assert all(words in page for words in ("Rank correlation", "by industry", "Not scored")) and "<b>" not in page


def test_from_python(data):
    history = api.load("data", "cn")
    sheet = api.factor({"value": "roe", "cheap": "-close", "dear": "close"}, history, last="2015-04-30", horizon=5)
    assert sheet.table.loc["cheap", "rank_ic"] == pytest.approx(-sheet.table.loc["dear", "rank_ic"])
    assert sheet.correlations.loc["cheap", "dear"] == pytest.approx(-1)
    assert sheet.breakdown("decay")[0].tolist() == pytest.approx(sheet.table["rank_ic"].tolist())
    assert sheet.breakdown("deciles").columns.tolist() == list(range(1, 11))
    with pytest.raises(InputError, match="Did you mean 'roe'"):
        api.factor("reo", history)


def test_a_column_wins_over_a_word_of_a_dialect(cli, data):
    save(data.rename(columns={"roe": "sector"}))
    assert cli(f"factor {CN} sector/close --json").json[0]["coverage"] == 1
    assert cli("factor Mean(close) --data nowhere --market cn").refused("takes 2 arguments")


def test_huge_annual_returns_fit_the_screen(cli):
    save(bars_of(walks(np.random.default_rng(0), 60, 10)[1], market="crypto", interval=1_800))
    lines = cli("factor close --data data --market crypto --horizon 1").out.splitlines()
    deciles = [number for line in lines if line.startswith("Decile ") for number in line.split()[1:]]
    assert deciles == [str(number) for number in range(1, 11)] and max(map(len, lines)) <= 80


def test_coins_that_no_one_account_holds_still_have_ics(cli):
    bars = bars_of(walks(np.random.default_rng(0), 60, 6)[1], market="crypto")
    save(bars.assign(symbol=bars["symbol"] + np.where(bars["symbol"] < "S003", "/BTC", "/USDT")))
    outcome = cli("factor close --data data --market crypto --json")
    assert outcome.json[0]["rank_ic"] and outcome.json[0]["net_excess"] is None and "no tradable" in outcome.err


def test_a_span_without_a_whole_period_has_ics_and_no_returns(cli, data):
    options = f"factor {CN} close --horizon 1 --rebalance 500"
    result = cli(f"{options} --json --report sheet.html").json[0]
    assert result["rank_ic"] is not None and result["net_excess"] is None
    assert f"{result['rank_ic']:.2%}" in cli(options).out


@pytest.mark.parametrize("option", [{"horizon": 2.5}, {"horizon": "5"}, {"rebalance": "weekly"}, {"rebalance": 0}])
def test_bars_from_python_must_be_whole_numbers(data, option):
    with pytest.raises(InputError, match="Give a whole number of bars"):
        api.factor("close", api.load("data", "cn"), neutral=None, **option)
