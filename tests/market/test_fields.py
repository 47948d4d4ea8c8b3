"""Users' own columns, from a file to an agent, a formula, the ledger and `verify`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from paperdesk import InputError, load_panel
from tests.daemon.helpers import assert_same_books, configure, edit_inputs, run_live, save
from tests.markets import bars_of, walks

PICKER = """
from paperdesk import Agent, Weights

class Picker(Agent):
    reads_fields, history = ("signal", "eps"), 3

    def decide(self, market, account):
        signal, eps = market.field("signal"), market.field("eps")
        seen = {"signal": repr(signal[:, 0].tolist()), "eps": repr(eps[:, 0].tolist())}
        return Weights.equal(market.largest(signal[-1] + eps[-1], 1), because=seen)
"""
OPTIONAL = PICKER.replace("reads_fields", "optional_fields").replace("signal[-1] + eps[-1]", "signal[-1]")
LOOK_AHEAD = """
    def features(self, panel):
        return {"next": panel.fields["eps"].take(range(1, len(panel) + 1), axis=0, mode="clip")}
"""
ACCOUNT = 'agent = "picker.py:Picker", market = "us"'
WEEK = {"A": [10, 11, 12, 13, 14], "B": [nan, 20, nan, 21, 22]}  # from Monday, 2016-01-04


@pytest.fixture(autouse=True)
def agent_file(cli):
    Path("picker.py").write_text(PICKER)


def write_fields(*lines, header="symbol,known_at,eps", path="data/fields.csv"):
    Path(path).write_text("\n".join([header, *lines, ""]))


def with_signal(bars, seed=0):
    return bars.assign(signal=np.random.default_rng(seed).normal(size=len(bars)).round(3))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "feather"])
def test_a_column_of_the_bars_is_loaded_only_if_it_is_asked_for(suffix):
    bars = bars_of(WEEK).assign(**{"PE (TTM)": np.arange(8.0), "cap": 5, "sector": "oil"})
    getattr(bars, f"to_{suffix}")(path := f"prices.{suffix}")
    assert load_panel(path, "us").fields == {}
    (values,) = load_panel(path, "us", fields=["pe_ttm"]).fields.values()
    assert_array_equal(values.T, [[0, 1, 2, 3, 4], [nan, 5, nan, 6, 7]])
    with pytest.raises(InputError, match=r"no field 'pb'\. It has PE \(TTM\), cap, sector"):
        load_panel(path, "us", fields=["pb"])
    with pytest.raises(InputError, match="sector 'oil' is not a number"):
        load_panel(path, "us", fields=["sector"])


def test_fields_are_read_as_people_write_numbers():
    Path("A.csv").write_text(
        "date;open;high;low;close;Cap;flag\n2016-01-04;1,5;1,5;1,5;1,5;2,5B;yes\n2016-01-05;2;2;2;2;;no\n"
    )
    fields = load_panel("A.csv", "us", fields=["cap", "flag"]).fields
    assert_array_equal([fields["cap"][:, 0], fields["flag"][:, 0]], [[2.5e9, nan], [1, 0]])


@pytest.mark.parametrize(
    ("market", "known_at", "first_row"),
    [
        ("us", "2016-01-05 21:00Z", 1),  # at the close
        ("us", "2016-01-05 16:01-05:00", 2),
        ("us", "2016-01-05 16:30", 2),  # before the close if it were UTC
        ("us", "2016-01-05", 2),
        ("us", "20160105", 2),
        ("us", "2010-01-01", 0),
        ("us", "2016-01-08", 5),
        ("cn", "2016-01-05 14:00+08:00", 1),
        ("cn", "2016-01-05 14:00", 2),  # before the close if it were Beijing's time
        ("cn", "2016-01-05", 2),
    ],
)
def test_a_value_is_seen_from_the_first_close_at_which_it_was_surely_known(market, known_at, first_row):
    symbol, spelled = ("A", "a") if market == "us" else ("600000.SH", "sh600000")
    save(bars_of({symbol: [10, 10.1, 10.2, 10.3, 10.4]}))
    write_fields(f"{spelled},{known_at},7")
    assert_array_equal(
        load_panel("data", market, fields=["eps"]).fields["eps"][:, 0], [nan] * first_row + [7] * (5 - first_row)
    )


def test_an_empty_cell_and_a_restatement_of_an_older_period_leave_a_value_standing():
    save(bars_of(WEEK))
    write_fields(
        "A,20160106,20150930,9",
        "A,20160101,20150930,1",
        "A,20160104,20151231,2",
        "A,20160105,20151231,",
        "A,20160107,20151231,3",
        "B,20150101,20141231,4",
        header="ts_code,ann_date,end_date,eps",
    )
    assert_array_equal(load_panel("data", "us", fields=["eps"]).fields["eps"].T, [[1, 2, 2, 2, 3], [nan, 4, 4, 4, 4]])


def test_a_table_without_known_at_or_with_a_bad_value_is_refused():
    save(bars_of(WEEK).assign(eps=1.0))
    write_fields("A,2016-01-04,1", header="symbol,date,pe")
    assert load_panel("data", "us").fields == {}
    with pytest.raises(InputError, match="no column for known_at"):
        load_panel("data", "us", fields=["pe"])
    write_fields("A,2016-01-04,1", "A,2016-01-05,1", "A,2016-01-06,1x", header="symbol,known_at,pe")
    with pytest.raises(InputError, match="line 4: field pe '1x' is not a number"):
        load_panel("data", "us", fields=["pe"])
    write_fields("A,2016-01-04,1")
    with pytest.raises(InputError, match="Both the bars and the fields table"):
        load_panel("data", "us", fields=["eps"])


def test_an_import_keeps_extra_columns_and_gives_the_same_fields(cli):
    save(bars_of(WEEK).assign(PE=np.arange(8.0), sector="oil"))
    write_fields("A,2016-01-05,7")
    Path("data/securities.csv").write_text("symbol,board\nA,main\n")
    summary = cli("data import data --market us --out kept --json").json
    assert (summary["fields"], summary["left_out"]) == (["PE"], ["sector"])
    assert pd.read_parquet("kept/securities.parquet")["board"].tolist() == ["main"]
    names = ["pe", "eps"]
    assert load_panel("kept", "us", fields=names).fingerprint() == load_panel("data", "us", fields=names).fingerprint()

    save(bars_of({"A": [10, 11, 12, 13, 14, 15]}).assign(pe=[0, 1, 2, 3, 4, 8], pb=2))
    write_fields("A,2016-01-05,1,3", "A,2016-01-08,9,", header="symbol,known_at,eps,roe")
    assert cli("data import data --market us --out kept --json").json["fields"] == ["PE", "pb"]
    fields = load_panel("kept", "us", ["A"], fields=["pe", "pb", "eps", "roe"]).fields
    expected = [[0, 1, 2, 3, 4, 8], [2] * 6, [nan, nan, 7, 7, 7, 9], [nan, nan, 3, 3, 3, 3]]
    assert_array_equal([values[:, 0] for values in fields.values()], expected)
    assert cli("data import data --market us --out kept --json").json["tables"] == []


def test_a_corrected_value_is_counted_or_replaces_the_old_one_under_any_spelling(cli):
    save(bars_of(WEEK))
    write_fields("A,2016-01-04,7", "A,9999-12-31,1")
    assert cli("data import data --market us --out kept").code == 0
    assert cli("data show kept --market us --json").json["fields"] == ["eps"]
    write_fields("A,2016-01-04,8", "A,2016-01-06,9", header="symbol,known_at,EPS")
    for flag, first, defects in ("", 7, 1), ("--replace", 8, 0):
        assert len(cli(f"data import data --market us --out kept {flag} --json").json["defects"]) == defects
        assert_array_equal(load_panel("kept", "us", fields=["eps"]).fields["eps"][:, 0], [nan, first, first, 9, 9])


def test_a_table_with_none_of_the_symbols_is_refused():
    save(bars_of(WEEK))
    write_fields("A US Equity,2016-01-04,7")
    with pytest.raises(InputError, match="but none for A, B"):
        load_panel("data", "us", fields=["eps"])


def test_a_formula_reads_a_field_that_no_split_rescales(cli):
    closes = walks(1, 60, "ABCDEF")
    closes["A"][30:] /= 2
    bars = with_signal(bars_of(closes))
    bars.loc[30, ["open", "high"]] = bars.loc[30, "close"]
    bars.loc[30, "low"] = bars.loc[30, "close"]
    actions = pd.DataFrame({"symbol": ["A"], "date": [bars.loc[30, "time"]], "split": [2.0]})
    save(bars.rename(columns={"signal": "信号"}), actions=actions)
    assert cli("factor Mean(信号,5) --data data --market us --out values.parquet").code == 0
    computed = pd.read_parquet("values.parquet").pivot(index="date", columns="symbol", values="Mean(信号,5)")
    expected = bars.pivot(index="time", columns="symbol", values="signal").rolling(5).mean()
    np.testing.assert_allclose(computed, expected, atol=1e-12)
    assert cli("factor 信号/sgnal --data data --market us").refused("character 4", "'sgnal'", "columns are 信号")


def test_the_miner_finds_a_planted_field_and_reads_no_other(cli):
    bars = bars_of(walks(2, 400, [f"S{n}" for n in range(30)]))
    later = bars.groupby("symbol")["close"].shift(-5) / bars["close"]
    save(bars.assign(hint=later, unasked=later))
    settings = "--set fields=hint --set steps=3000 --set pool=3 --set horizon=5 --set stride=2 --set reach=60"
    settings += " --set library=false --set combine=linear --set entry=close --set decay=false"
    assert cli(f"train factors --data data --market us --to 2016-12-31 --seeds 1 {settings} --out pool").code == 0
    assert "unasked" not in " ".join(json.loads(Path("pool/manifest.json").read_text())["features"])
    assert (
        cli("factor --model pool --data data --market us --from 2017-01-01 --horizon 5 --json").json[0]["rank_ic"] > 0.8
    )
    assert cli("replay factors --model pool --data data --market us --from 2017-01-01 --json").json["fills"] > 0


@pytest.mark.parametrize("keys", ["", ', series = "history"', ', fields = "own.csv"'])
def test_a_rehearsal_equals_a_replay_and_verifies(cli, keys):
    save(with_signal(bars_of(walks(0, 40, "ABC"), "2015-12-14")))
    releases = "A,2015-06-01,0.1", "B,2015-06-01,0", "C,2016-01-12,0.5", "B,2016-01-20 22:00Z,1"
    write_fields(*releases, path="own.csv" if "own" in keys else "data/fields.csv")
    configure(one=ACCOUNT + keys)
    for last in ("2016-01-14", "2016-01-29"):
        assert cli(f"run --from 2016-01-05 --to {last}").code == 0
    write_fields(*releases)
    assert_same_books(cli, "one", "picker.py:Picker --data data --market us --from 2016-01-05 --to 2016-01-29")
    assert cli("verify").code == 0
    edit_inputs("eps", "2016-01-12", lambda values: values.fill(50))
    assert cli("verify").code == 1


def test_an_edit_changes_nothing_that_an_account_has_seen(cli):
    bars = bars_of(walks(0, 30), "2015-12-14")
    save(bars.assign(signal=1.0))
    write_fields("A,2016-01-04,5")
    configure(one=ACCOUNT)
    run_live("2016-01-04 15:00", "2016-01-05 21:00")
    save(bars.assign(signal=2.0))
    write_fields("A,2015-01-01,6")
    run_live("2016-01-06 21:00")
    assert cli("why one --json").json["because"] == {"signal": "[1.0, 1.0, 2.0]", "eps": "[nan, 5.0, 6.0]"}
    assert cli("verify").code == 0


def test_a_half_written_line_of_an_accounts_table_is_waited_for(cli):
    save(with_signal(bars_of(walks(0, 30), "2015-12-14")))
    write_fields("A,2016-01-01,5", path="own.csv")
    configure(one=ACCOUNT + ', fields = "own.csv"')

    def append(text):
        return lambda: Path("own.csv").write_text(Path("own.csv").read_text() + text)

    def touch():
        Path("data/bars.parquet").touch()

    half_written = append("A,2016-01-04 22:00Z,12"), touch
    run_live(
        "2016-01-04 15:00", "2016-01-04 21:00", *half_written, "2016-01-05 21:00", append(".5\n"), "2016-01-05 21:01"
    )
    assert cli("why one --json").json["because"]["eps"] == "[nan, 5.0, 12.5]"


def test_an_account_on_a_service_must_name_a_table(cli, web):
    account = f'feeds.live.plugin = "yahoo"\naccounts.one = {{ {ACCOUNT}, feed = "live", symbols = "A"'
    Path("config.toml").write_text(account + " }")
    assert cli("run").refused("signal, eps", "fields =")
    write_fields("A,2016-01-04,5", path="own.csv")
    Path("config.toml").write_text(account + ', fields = "own.csv" }')
    assert cli("run").refused("own.csv has no column for signal")


def test_an_optional_field_is_loaded_only_if_the_data_has_it_for_these_symbols():
    save(bars_of(WEEK).assign(PE=np.arange(8.0)))
    write_fields("Z,2016-01-04,7")
    panel = load_panel("data", "us", optional_fields=["pb", "pe", "eps"])
    assert list(panel.fields) == ["pe"]
    assert_array_equal(panel.field("pe").T, [[0, 1, 2, 3, 4], [nan, 5, nan, 6, 7]])
    assert_array_equal(panel.field("pb"), np.full((5, 2), nan))
    assert panel.field("pb").strides == (0, 0)
    write_fields("A,someday,7", header="symbol,when,roe")
    assert list(load_panel("data", "us", optional_fields=["pe", "eps"]).fields) == ["pe"]


@pytest.mark.parametrize("keys", ["", ', series = "history"'])
def test_a_rehearsal_with_one_optional_field_of_two_equals_a_replay(cli, keys):
    Path("picker.py").write_text(OPTIONAL)
    save(with_signal(bars_of(walks(0, 40, "ABC"), "2015-12-14")))
    configure(one=ACCOUNT + keys)
    assert cli("run --from 2016-01-05 --to 2016-01-29").code == 0
    assert_same_books(cli, "one", "picker.py:Picker --data data --market us --from 2016-01-05 --to 2016-01-29")
    because = cli("why one --json").json["because"]
    assert because["eps"] == "[nan, nan, nan]"
    assert "nan" not in because["signal"]
    assert cli("verify").code == 0


def test_an_account_goes_on_when_an_optional_field_comes_and_goes(cli):
    Path("picker.py").write_text(OPTIONAL)
    bars = bars_of(walks(0, 30), "2015-12-14")
    save(bars)
    configure(one=ACCOUNT)
    run_live(
        "2016-01-04 15:00", "2016-01-04 21:00", lambda: save(bars.assign(signal=2.0)), "2016-01-05 21:00",
        lambda: save(bars), "2016-01-06 21:00",
    )  # fmt: skip
    seen = [cli(f"why one --at 2016-01-0{day} --json").json["because"]["signal"] for day in (4, 5, 6)]
    assert seen == ["[nan, nan, nan]", "[2.0, 2.0, 2.0]", "[nan, nan, nan]"]
    assert cli("verify").code == 0


def test_check_passes_a_reader_of_fields_and_catches_one_that_looks_ahead(cli):
    assert cli("check picker.py:Picker --market us --interval 1d").code == 0
    Path("ahead.py").write_text(PICKER + LOOK_AHEAD)
    checks = json.loads(cli("check ahead.py:Picker --market us --interval 1d --json").out)["checks"]
    assert {check["name"]: check["result"] for check in checks}["future"] == "failed"
