"""`verdict` on a desk's own record, and its answers in `status`, `log` and `report`."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.daemon.helpers import Until, configure, configure_echo, query, run_live, save, write_model
from tests.markets import bars_of, walks

ANSWERS = ("verdict", "on_track", "days_needed")
TIMER = '''
import os
from paperdesk import Agent, Weights

class Timer(Agent):
    """Holds for a day whatever has just risen."""
    history = 2

    class Params(Agent.Params):
        stake: float = 1.0
        exits_below: float = 0.0

    def decide(self, market, account):
        if market.close[-1].min() < self.params.exits_below:
            os._exit(3)
        share = self.params.stake / len(market.symbols)
        return Weights({name: share for name, rose in zip(market.symbols, market.close[-1] > market.close[-2]) if rose})
'''
KEYS = 'agent = "timer.py:Timer", market = "us", slippage = 1'


@pytest.fixture
def desk(cli, forked, monkeypatch):
    monkeypatch.delenv("PAPERDESK_VERDICTS__BACKTEST")
    Path("timer.py").write_text(TIMER)
    return cli


def echoing(days=900, dies_at=900):
    """Four stocks from 2016-01-04 that repeat most of each day's move, until the day numbered `dies_at`."""
    moves = np.random.default_rng(0).normal(0, 0.01, (days, 4))
    moves[1:dies_at] += 0.8 * moves[: dies_at - 1]
    return dict(zip("ABCD", 50 * np.exp(moves.cumsum(axis=0)).T, strict=True))


def told():
    return [
        (name, text.split(".")[0]) for name, text in query("SELECT account, message FROM notice") if "verdict" in text
    ]


def test_an_edge_is_found_and_missed_when_it_dies_and_each_change_is_told_once(desk):
    save(bars_of(echoing(dies_at=500)))
    configure(one=KEYS)
    desk("run --from 2017-01-03 --to 2017-01-31")
    short = desk("verdict one --json").json
    assert [short[key] for key in ("p_value", *ANSWERS)] == [None, "too little data", None, 60 - short["days"]]
    assert [desk("status --json").json["accounts"]["one"][key] for key in ANSWERS] == [short[key] for key in ANSWERS]
    assert told() == []

    for _ in range(2):
        desk("run --from 2017-01-03 --to 2017-11-30")
    found = desk("verdict one --json").json
    assert [found[key] for key in ANSWERS] == ["skill", True, 0]
    assert found["p_value"] == found["p_value_alone"] < 0.05
    assert "to 2017-01-02, before it traded" in found["promise"]["description"]
    replayed = desk("replay timer.py:Timer --data data --market us --slippage 1 --to 2017-01-02 --json").json
    assert found["checks"]["turnover"]["promised"] == pytest.approx(replayed["turnover"], rel=0.03)
    assert found["checks"]["drawdown"]["promised"] == pytest.approx(replayed["max_drawdown"], rel=0.01)
    status = desk("status --json").json["accounts"]["one"]
    paid = (status["fees"] + status["slippage"]) / 100_000 * 252 / found["days"]
    assert paid * 100_000 / status["equity"] < found["checks"]["costs"]["actual"] < paid
    assert "Verdict on one: skill, on track." in desk("status").out

    desk("run --from 2017-01-03 --to 2018-08-31")
    assert told() == [("one", "verdict: skill, on track"), ("one", "verdict: skill, off track")]
    screen = desk("verdict").out
    assert "Is it doing what was promised? No." in screen
    assert max(map(len, screen.splitlines())) <= 80
    assert desk("report --json").json["accounts"]["one"]["verdict"]["checks"]["return"]["on_track"] is False
    assert "expected range" in Path("report.html").read_text()


def test_other_accounts_count_even_if_archived_and_holding_or_idling_is_no_skill(desk):
    save(bars_of(echoing()))
    idle = f"{KEYS}, params.stake = 0"
    configure(one=KEYS, idle=idle, holder='agent = "hold", market = "us"')
    desk("run --from 2016-06-01 --to 2016-10-31")
    desk("accounts archive idle")
    accounts = desk("verdict --all --json").json["accounts"]
    assert accounts["one"]["p_value"] == 3 * accounts["one"]["p_value_alone"] < 1
    assert [accounts["idle"][key] for key in ("reason", *ANSWERS)] == [
        "It has never traded.",
        "no evidence",
        None,
        None,
    ]
    assert [accounts["holder"][key] for key in ("p_value", *ANSWERS)] == [1, "no evidence", True, None]
    assert desk("compare one idle --json").json["verdict"] == "differs"
    assert desk("compare holder idle --json").json["p_value"] == 1
    short = desk("compare one idle --to 2016-06-07 --json").json
    assert [short[key] for key in ("periods", "p_value", "days_needed")] == [5, None, 15]
    assert desk("verdict two").refused("no account 'two'")

    assert accounts["one"]["days_needed"] > 0
    desk("accounts archive one")
    assert [desk("verdict one --json").json[key] for key in ("stopped", "days_needed")] == ["archived", None]
    assert desk("status --all --json").json["accounts"]["one"]["days_needed"] is None


def test_without_earlier_bars_the_promise_is_the_start_of_its_own_record(desk):
    save(bars_of(echoing(dies_at=200)))
    configure(one=KEYS)
    desk("run --from 2016-01-04 --to 2016-05-31")
    early = desk("verdict --json").json
    assert early["on_track"] is None
    assert "the feed has under 60 earlier days" in early["on_track_reason"]
    desk("run --from 2016-01-04 --to 2017-08-31")
    late = desk("verdict --json").json
    assert (late["on_track"], late["promise"]["source"]) == (False, "own record")


def test_new_settings_get_a_new_promise(desk):
    save(bars_of(echoing()))
    configure(one=KEYS)
    desk("run --from 2016-06-01 --to 2016-09-30")
    before = desk("verdict --json").json["checks"]["turnover"]["promised"]
    configure(one=f"{KEYS}, params.stake = 0.2")
    desk("run --from 2016-06-01 --to 2016-10-31")
    assert desk("verdict --json").json["on_track"] is None
    desk("run --from 2016-06-01 --to 2017-01-31")
    after = desk("verdict --json").json
    assert after["on_track"]
    assert after["checks"]["turnover"]["promised"] == pytest.approx(before / 5, rel=0.2)


def test_an_agent_that_dies_in_its_backtest_costs_no_other_account_its_promise(desk):
    closes = walks(0, 300)
    closes["A"][:20] = np.linspace(0.3, 1, 20) * closes["A"][20]
    save(bars_of(closes))
    configure(fragile=f"{KEYS}, params.exits_below = 20", sound=KEYS)
    assert desk("run --from 2016-07-01 --to 2016-10-31").code == 0
    accounts = desk("verdict --json").json["accounts"]
    assert "its replay failed" in accounts["fragile"]["on_track_reason"]
    assert accounts["sound"]["promise"]["source"] == "backtest"


@pytest.mark.parametrize(
    ("last", "validate_from", "source", "first"),
    [("2021-06-30", None, "backtest", "2021-07"), ("2021-12-31", date(2021, 8, 2), "validation", "2021-08")],
)
def test_a_model_promises_only_what_it_did_on_dates_that_it_did_not_learn_from(
    desk, last, validate_from, source, first
):
    write_model("model", 1.0, date.fromisoformat(last), validate_from=validate_from)
    configure_echo('model = "model"', flips_on="2030-01-01")
    desk("run --from 2022-01-03 --to 2022-04-08")
    promise = desk("verdict --json").json["promise"]
    assert promise["source"] == source
    assert f" on {first}-" in promise["description"]


def test_steps_that_a_model_was_trained_on_are_no_evidence(desk):
    write_model("model", 1.0, date(2022, 4, 29))
    configure_echo('model = "model"', flips_on="2030-01-01")
    desk("run --from 2022-01-03 --to 2022-05-06")
    result = desk("verdict --json").json
    assert (result["verdict"], result["days"], result["days_needed"]) == ("too little data", 5, 55)
    assert result["left_out"] == {"in_sample": 82, "caught_up": 0}
    assert desk("status --json").json["accounts"]["one"]["days_needed"] == 55


def test_a_live_desk_judges_in_the_background_and_not_by_steps_that_it_caught_up_on(desk):
    save(bars_of(echoing()))
    configure(one=KEYS)

    def judged(day):
        return Until(lambda: query("SELECT 1 FROM verdict WHERE date(closed_at, 'unixepoch') = ?", day))

    run_live("2016-06-01 12:00", "2016-10-03 22:00", judged("2016-10-03"))
    result = desk("verdict --json").json
    assert (result["verdict"], result["days"], result["left_out"]["caught_up"]) == ("too little data", 1, 88)
    assert told() == []

    query("UPDATE step SET caught_up = 0")
    run_live("2016-10-04 22:00", judged("2016-10-04"))
    run_live("2016-10-05 22:00", judged("2016-10-05"))
    assert told() == [("one", "verdict: no evidence, on track")]


def test_symbols_chosen_with_hindsight_never_show_skill(desk):
    members = pd.DataFrame({"index": "TOP", "symbol": list("ABCD"), "joined": pd.NaT, "left": pd.NaT})
    save(bars_of(echoing()), members=members)
    configure(one=f'{KEYS}, universe = "TOP"')
    desk("run --from 2016-01-04 --to 2016-12-30")
    result = desk("verdict --json").json
    assert [result[key] for key in ("verdict", "p_value", "days_needed")] == ["too little data", None, None]
    assert "Hindsight" in result["reason"]


def test_a_bill_fund_is_no_skill(desk):
    save(bars_of({"BILL": 100 * 1.0003 ** np.arange(200), "A": walks(0, 200)["A"]}))
    Path("orders.csv").write_text("date,symbol,quantity\n2016-01-05,BILL,950\n")
    configure(one='agent = "scripted", market = "us", params.file = "orders.csv"')
    assert desk("run --from 2016-01-04 --to 2016-09-30").code == 0
    result = desk("verdict --json").json
    assert (result["verdict"], result["p_value"]) == ("too little data", None)
    assert "BILL are too smooth" in result["reason"]
    assert result["days_needed"] > 1_000


def test_a_live_desk_fetches_the_history_of_a_backtest_into_its_store(desk):
    keys = f'{KEYS}, feed = "sim", series = "sim", symbols = ["A"]'
    Path("config.toml").write_text(f'feeds.sim.plugin = "simulated"\naccounts.one = {{ {keys} }}')
    run_live("2022-01-03 12:00")
    newest = f'"last": {pd.Timestamp("2022-04-01").timestamp():.0f}'
    is_stored = Until(lambda: any(newest in path.read_text() for path in Path("state").rglob("dataset.json")))
    run_live("2022-04-01 22:00", is_stored, "2022-04-01 22:01", Until(lambda: query("SELECT 1 FROM verdict")))
    assert query("SELECT description LIKE '% on 2018-01-% to 2021-12-31,%' FROM backtest") == [(1,)]


def test_a_ruined_account_is_off_track(desk):
    closes = walks(0, 80)
    closes["A"][30:] *= 4
    save(bars_of(closes))
    Path("orders.csv").write_text("date,symbol,quantity\n2016-01-05,A,-1500\n")
    configure(one='agent = "scripted", market = "us", params.file = "orders.csv"')
    desk("run --from 2016-01-04 --to 2016-04-22")
    result = desk("verdict --json").json
    assert [result[key] for key in ("p_value", *ANSWERS)] == [1, "no evidence", False, None]


@pytest.mark.parametrize("source", ["bars", "table"])
def test_the_size_tilt_is_taken_out_of_a_record_as_evaluate_takes_it_out(desk, source):
    generator, symbols = np.random.default_rng(0), [f"S{number:02}" for number in range(30)]
    moves = generator.normal(0, 0.003, (75, 30)) + generator.normal(0, 0.01, (75, 1))
    moves[:, :9] += generator.normal(0.004, 0.005, (75, 1))  # the smallest rise together
    bars = bars_of(dict(zip(symbols, 50 * np.exp(moves.cumsum(axis=0)).T, strict=True)))
    sizes = pd.Series(np.arange(1.0, 31), symbols)
    if source == "bars":
        save(bars.assign(market_cap=bars["symbol"].map(sizes)))
    else:
        save(bars, fields=pd.DataFrame({"symbol": symbols, "known_at": "2015-12-01", "market_cap": sizes.to_numpy()}))
    Path("orders.csv").write_text("date,symbol,quantity\n" + "".join(f"2016-01-05,{s},200\n" for s in symbols[:9]))
    configure(small='agent = "scripted", market = "us", params.file = "orders.csv"')
    desk("run --from 2016-01-04 --to 2016-04-15")
    judged = desk("verdict --json").json
    evaluated = desk("evaluate scripted --set file=orders.csv --data data --market us --json").json
    assert evaluated["attribution"]["size"] > 0.5
    assert judged["edge"] == pytest.approx(evaluated["edge"], abs=0.002)
    assert "with the same tilts" in judged["reason"]
