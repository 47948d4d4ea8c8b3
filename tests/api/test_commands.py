"""The API gives the figures of the commands, and its results show themselves."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.daemon.agent_check import suite
from paperdesk.storage.database import daemon_lock

from paperdesk import Agent, InputError, Weights, api
from paperdesk.learning.model import Model
from tests.daemon.helpers import configure, configure_echo, query, write_model
from tests.test_docs import blocks

MARKUP = "<img src=x>$"


def as_json(result):
    return json.loads(json.dumps(result.summary(), default=str), parse_constant=lambda _: None)


def assert_same_table(table, outcome):
    printed = pd.read_csv(io.StringIO(outcome.out.lstrip("\ufeff")))
    assert len(printed) and list(table.columns) == list(printed.columns)
    for name, values in table.items():
        if values.dtype.kind == "M":
            assert values.equals(pd.to_datetime(printed[name], utc=True).dt.tz_localize(None).dt.as_unit("s")), name
        elif values.dtype.kind in "fi":
            assert np.allclose(values, printed[name], rtol=1e-9, equal_nan=True), name
        else:
            assert values.fillna("").tolist() == printed[name].astype(object).fillna("").tolist(), name


def assert_shown(result, *words):
    assert len(repr(result)) < 300 and "\n" not in repr(result)
    html = result._repr_html_()
    assert "<table" in html and "<img" not in html
    assert all(word in html for word in words), html


@pytest.fixture
def history(cli):
    api.fetch_data("simulated", "us", "data", "AAA,BBB", "2021-01-01", "2022-06-30")
    return api.load("data", "us")


@pytest.mark.slow
def test_a_desk_gives_what_its_commands_print(cli, history):
    trend = 'agent = "sma-cross", market = "us", params = { fast = 2, slow = 5 }'
    configure(trend=trend, **{f'"{MARKUP}"': 'agent = "hold", market = "us"'})
    assert "no account yet" in repr(api.Desk()) and api.Desk().status().empty
    status = cli("run --from 2022-03-01 --to 2022-04-29 --json").json
    desk = api.Desk("state")
    with daemon_lock(desk.state_dir):  # as a running daemon holds it
        for name in ("positions", "fills", "orders", "trades", "log"):
            assert_same_table(getattr(desk, name)(), cli(f"{name} --csv"))
    narrowed = desk.fills("trend", "2022-03-15", pd.Timestamp("2022-04-15"), "aaa")
    assert_same_table(narrowed, cli("fills trend --from 2022-03-15 --to 2022-04-15 --symbol AAA --csv"))
    assert_same_table(desk.trades_by_symbol(), cli("trades --by-symbol --csv"))
    assert desk.fills(first="2023-01-01").columns.equals(narrowed.columns) and desk.models().empty
    equities = {name: account["equity"] for name, account in status["accounts"].items()}
    assert desk.status()["equity"].to_dict() == desk.equity().iloc[-1].to_dict() == equities
    replayed = api.replay("sma-cross", history, "2022-03-01", "2022-04-29", params={"fast": 2, "slow": 5})
    assert desk.equity("trend").equals(replayed.equity) and len(desk.equity("trend", "2022-04-25")) == 5
    assert desk.trade_figures().loc["trend", "win_rate"] == replayed.round_trips.figures()["win_rate"]

    results = {
        ("today",): desk.today(),
        ("why trend --at 2022-03-15",): desk.why("trend", pd.Timestamp("2022-03-15")),
        ("verdict",): desk.verdict(),
        ("verify",): desk.verify(),
        ("compare trend", MARKUP): desk.compare("trend", MARKUP),
    }
    for command, result in results.items():
        assert as_json(result) == cli(*command, "--json").json, command
        assert_shown(result, "trend")
    assert_shown(desk, "&lt;img src=x&gt;")
    assert desk.verdict("trend").verdict == desk.verdict().table.loc["trend", "verdict"]
    assert {trace.name for trace in desk.plot().data} == {"trend", "&lt;img src=x&gt;$"}
    assert list(desk.plot("trend").data[2].y) == replayed.equity.tolist()

    desk.pause("trend")
    assert cli("status --json").json["accounts"]["trend"]["next_action"] == "pause"
    for action in (desk.flatten, desk.reset, desk.archive, desk.why, desk.balances):
        with pytest.raises(InputError, match="no account 'None'"):
            action(None)
    query("UPDATE step SET equity = equity + 1 WHERE account_id = 1")
    assert not desk.verify() and "failed" in repr(desk.verify("trend"))
    Path("config.toml").rename("other.toml")
    assert len(api.Desk("state").fills()) == len(api.Desk("other.toml").fills())
    with pytest.raises(InputError, match="needs the desk's config"):
        api.Desk("state").verify()
    with pytest.raises(InputError, match="no desk at"):
        api.Desk("data")


def test_a_desk_is_flattened_resumed_reset_archived_and_restored(cli, history):
    def states_after(last):
        assert cli(f"run --from 2022-03-01 --to {last}").code == 0
        return desk.status(archived=True)["state"].to_dict()

    configure(one='agent = "hold", market = "us"', two='agent = "hold", market = "us"')
    desk = api.Desk()
    states_after("2022-03-03")
    backup, before = desk.backup("desk.tar.gz"), desk.equity()
    desk.flatten("one")
    old = desk.reset("two")
    assert states_after("2022-03-08") == {"one": "halted", old: "archived", "two": "trading"}
    assert desk.positions("one").empty
    desk.resume("one")
    desk.archive("two")
    assert states_after("2022-03-09") == {"one": "trading", old: "archived", "two": "archived"}
    assert desk.restore(backup).is_dir() and desk.equity().equals(before)


def test_data_and_trials_are_those_of_the_commands(cli, history):
    assert as_json(api.show_data("data", "US")) == cli("data show data --market us --json").json
    Path("ko.csv").write_text("date,open,high,low,close\n01/02/2022,10,11,9,10\n02/02/2022,10,11,9,10.5\n")
    added = api.import_data("ko.csv", "us", "mine", dates="dmy")
    assert added.added == 2 and api.load("mine", "us").closes.index[0] == pd.Timestamp("2022-02-01")
    assert_shown(added, "ko.csv", "added 2 bars")
    for hints, message in ({"dates": "dym"}, "cannot be 'dym'"), ({"date": "dmy"}, "Did you mean 'dates'"):
        with pytest.raises(InputError, match=message):
            api.show_data("ko.csv", "us", **hints)

    for window in (5, 10):
        api.replay("momentum", history, params={"window": window, "top": 1})
    trials = api.trials("momentum")
    assert trials["id"].tolist() == [trial["id"] for trial in cli("trials list --json").json["trials"]]
    assert api.forget_trials([], agent="momentum") == 0 and api.forget_trials(trials["id"][:1]) == 1
    assert api.trials()["params"].map(lambda params: params["window"]).tolist() == [10]


def test_agents_are_those_of_the_command(cli):
    assert api.agents().reset_index().to_dict("records") == cli("agents --json").json["agents"]
    parameters = api.agents("momentum").reset_index().to_dict("records")
    assert json.dumps(parameters) == json.dumps(cli("agents momentum --json").json["parameters"])


@pytest.mark.slow
def test_a_desks_models_and_promise_are_those_of_the_commands(cli, monkeypatch):
    first, second = write_model("first", 1.0, last="2021-03-31"), write_model("second", -1.0)
    configure_echo('model = "first"')
    assert cli("run --from 2022-01-03 --to 2022-06-30").code == 0
    monkeypatch.delenv("PAPERDESK_VERDICTS__BACKTEST")  # so the daemon has stored no backtest, and `verdict` makes one
    desk = api.Desk()
    verdict = desk.verdict()
    assert as_json(verdict) == cli("verdict --json").json and verdict.plot().data
    assert desk.promote("one", "second", force=True)["verdict"] == "promoted"
    assert desk.status().loc["one", "model"] == second and desk.rollback("one")["model"] == first
    assert desk.add_model("one", Model.load(Path("second")), shadow=True)["model"] == second
    assert_same_table(desk.models(), cli("models list --csv"))
    assert desk.report("page.html").read_text().count("<h2>one</h2>") == 1


def test_results_show_and_draw_themselves(history):
    assert "AAA" not in repr(history)  # it loads nothing
    agent = type(MARKUP, (Agent,), {"decide": lambda self, market, account: Weights({market.symbols[0]: 0.5})})
    replayed, evaluation = api.replay(agent, history), api.evaluate(agent, history)
    for result in (replayed, evaluation, api.replay_each(agent, history)):
        assert_shown(result, "&lt;img src=x&gt;")
        chart = result.plot()
        assert "&lt;img" in chart.layout.title.text and "&lt;img src=x&gt;$" in [trace.name for trace in chart.data]
    assert f"{replayed.summary()['total_return']:+.2%}" in repr(replayed)
    assert list(replayed.plot().data[2].y) == replayed.equity.tolist()
    assert_shown(history, "2022-06-30")
    closes = history.closes["BBB"]
    assert list(history.plot("bbb").data[0].y) == (closes / closes.iloc[0]).tolist()


def test_check_takes_a_class_and_names_what_fails(history, monkeypatch):
    class Peeking(Agent):
        def features(self, panel):
            return {"next": np.roll(panel.bars["close"], -1, axis=0) > panel.bars["close"]}

        def decide(self, market, account):
            return Weights({"AAA": float(market.feature("next")[0])})

    monkeypatch.setattr(suite, "call_in_subprocess", ThreadPoolExecutor(1).submit)  # a process takes seconds
    checks = api.check(Peeking, history, "2022-06-01")
    assert not checks and checks.table.loc[["decides", "future"], "result"].tolist() == ["ok", "failed"]
    assert_shown(checks, "Peeking", "reads later bars")


def test_importing_the_api_loads_nothing_heavy():
    code = "import sys, paperdesk.api; assert not {'pandas', 'numba', 'sqlmodel'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_models_searches_and_sheets_show_and_draw_themselves(cli):
    api.fetch_data("simulated", "us", "twins", "AAA,BBB", "2017-01-01", "2022-12-31", params={"pattern": "pairs"})
    api.fetch_data("simulated", "us", "wide", [f"A{letter}" for letter in "ABCDEFGHIJKL"], "2021-01-01", "2022-12-31")
    twins = api.load("twins", "us")
    model = api.train("pairs", twins, last="2020-12-31", seeds=2, params={"rounds": 2})
    tuning = api.tune("sma-cross", twins, trials=2)
    sheet = api.factor({MARKUP: "Std(close, 20)", "gain": "close / Ref(close, 5)"}, api.load("wide", "us"))
    for result in (model, tuning, sheet):
        assert_shown(result)
        assert result.plot().data
    assert {trace.name for trace in model.plot().data} == {"seed 0", "seed 1"}
    assert sheet.plot("gain").layout.title.text == "gain" and sheet.report("sheet").is_file()
    model.save("a")
    api.train("pairs", twins, last="2020-12-31", seed=2, seeds=1, params={"rounds": 2}, out="b")
    assert as_json(api.compare("a", "b", twins)) == cli("compare a b --data twins --json").json
    study = api.study("pairs", twins, "study", seeds=1, folds=1, params={"rounds": 1}, only="verdict")
    assert_shown(study, "runs finished")
    assert study.table("verdict")["verdict"].tolist() == pd.read_csv("study/verdict.csv")["verdict"].tolist()


def run_examples(count=None):
    names = {}
    for block in blocks("docs/python.md", "python")[:count]:
        exec(block, names)
    return names


def test_the_manuals_examples_on_history_run(cli):
    names = run_examples(2)
    assert names["evaluation"].verdict == "no evidence" and len(names["monthly"].fills) > 20


@pytest.mark.slow
def test_the_manuals_desk_is_rehearsed_in_a_process_of_its_own(cli):
    desk = run_examples()["desk"]
    assert desk.status()["fills"].all()
    with pytest.raises(InputError, match="2022-03-01"):
        desk.rehearse("2021-03-01", "2021-03-31")
