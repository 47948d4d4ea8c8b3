"""The live desk, on a clock that the test moves. New York closes at 21:00 UTC in January."""

import sqlite3
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from paperdesk.storage import database, reader

from tests.daemon.helpers import configure, query, run_live, save
from tests.markets import bars_of

BUYER = """
from paperdesk import Agent, Orders

class Buyer(Agent):
    class Params(Agent.Params):
        size: int = 1
        trouble: str = ""

    def decide(self, market, account):
        self.state["asked"] = self.state.get("asked", 0) + 1
        if market.time.day == 6:
            match self.params.trouble:
                case "raise": raise KeyError("oops")
                case "exit": raise SystemExit(3)
                case "nan": return Orders({"A": float("nan")})
                case "state": self.state["odd"] = object()
        return Orders({"A": self.params.size}, because={"asked": self.state["asked"]})
"""
ACCOUNT = 'agent = "buyer.py:Buyer", market = "us", costs = "none"'


@pytest.fixture(autouse=True)
def desk(cli):
    Path("buyer.py").write_text(BUYER)
    save(bars_of({"A": [10.0] * 120}, "2015-08-03", volume=1e6))
    configure(one=ACCOUNT)


def fills(cli, account="one"):
    return [(int(fill["time"][-2:]), fill["quantity"]) for fill in cli(f"fills {account} --json").json]


def test_a_new_account_never_trades_on_earlier_bars_nor_on_unfinished_ones(cli):
    run_live("2016-01-04 15:00", "2016-01-04 20:59:59")
    assert query("SELECT count(*) FROM step") == [(0,)]
    run_live("2016-01-04 21:00", "2016-01-04 21:00", "2016-01-05 21:00", "2016-01-05 21:30")
    assert fills(cli) == [(5, 1)]


def test_a_new_account_has_its_whole_warm_up_though_its_first_bar_comes_later(cli):
    Path("config.toml").write_text(
        'feeds.made_up.plugin = "simulated"\n'
        'accounts.one = { agent = "sma-cross", feed = "made_up", market = "us", symbols = "A", params.slow = 200 }'
    )
    run_live("2016-01-04 15:00", "2016-01-04 16:00", "2016-03-01 21:00")
    assert query("SELECT count(*) FROM bar") == [(200 + query("SELECT count(*) FROM step")[0][0],)]


def test_missed_bars_are_caught_up_in_order_with_the_settings_of_their_time(cli):
    run_live("2016-01-04 15:00", "2016-01-04 21:00")
    configure(one=f"{ACCOUNT}, params.size = 5")
    run_live("2016-01-07 12:00", "2016-01-07 21:00", "2016-01-08 21:00")
    assert fills(cli) == [(5, 1), (6, 1), (7, 1), (8, 5)]
    assert [late for (late,) in query("SELECT caught_up FROM step")] == [0, 1, 0, 0, 0]
    assert "settings changed: params" in [line["message"] for line in cli("log --json").json]
    assert "caught up" in cli("why one --at 2016-01-05").out


def test_a_late_bar_is_waited_for_and_a_used_one_is_never_overwritten(cli):
    def arrive(*closes):
        return lambda: save(bars_of({"A": closes}, volume=1e6))

    arrive(10)()
    run_live(
        "2016-01-04 15:00",
        "2016-01-05 21:00",
        arrive(10, 11),
        "2016-01-05 21:05",
        arrive(10, 99, 12),
        "2016-01-06 21:00",
    )
    assert query("SELECT close FROM bar") == [(10,), (11,), (12,)]
    assert cli("status --json").json["accounts"]["one"]["state"] == "stale"


def test_a_feed_that_fails_holds_up_its_account_until_it_is_back(cli):
    path, states = Path("data/bars.parquet"), []
    save(bars_of({"A": [10]}))
    run_live(
        "2016-01-04 15:00", "2016-01-04 21:00", lambda: path.write_text("junk"), "2016-01-05 21:00",
        lambda: states.extend(query("SELECT waiting_for FROM account")),
        lambda: save(bars_of({"A": [10, 10]})), "2016-01-05 21:01",
    )  # fmt: skip
    assert "bars.parquet" in states[0][0]
    assert (fills(cli), query("SELECT waiting_for FROM account")) == ([(5, 1)], [(None,)])


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("raise", "KeyError: 'oops' (at buyer.py:13)"),
        ("exit", "SystemExit"),
        ("nan", "asked for nan of A"),
        ("state", "cannot be stored"),
    ],
)
def test_a_failing_agent_halts_its_own_account_only(cli, trouble, words):
    configure(one=f'{ACCOUNT}, timeout = 1, params.trouble = "{trouble}"', two=ACCOUNT)
    assert cli("run --from 2016-01-04 --to 2016-01-08").code == 1
    accounts = cli("status --json").json["accounts"]
    assert (accounts["one"]["state"], accounts["two"]["state"]) == ("halted", "trading")
    assert words in accounts["one"]["why"]
    assert (len(fills(cli)), len(fills(cli, "two")), accounts["one"]["last_bar"]) == (2, 4, "2016-01-08")
    assert "The agent failed" in cli("status").out

    assert cli("run --from 2016-01-04 --to 2016-01-11").code == 1
    assert cli("resume one").code == cli("run --from 2016-01-04 --to 2016-01-13").code == 0
    assert fills(cli)[2:] == [(13, 1)]
    assert cli("why one --json").json["because"] == {"asked": 4}


def test_commands_count_from_when_they_were_given(cli, monkeypatch):
    run_live("2016-01-04 15:00", "2016-01-04 21:00")
    with monkeypatch.context() as patch:
        for command, at in [("pause", "01-05 16:00"), ("resume", "01-07 16:00"), ("flatten", "01-08 16:00")]:
            patch.setattr(reader.Reader, "now", lambda _, at=at: pd.Timestamp(f"2016-{at}", tz="UTC").timestamp())
            assert cli(f"{command} one").code == 0
    run_live("2016-01-12 21:00")
    assert fills(cli) == [(5, 1), (8, 1), (11, -2)]
    assert cli("orders --json").json["past"][-1]["reason"] == "flatten"


def test_a_held_write_lock_delays_a_fill_without_losing_or_doubling_it(cli, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)
    run_live("2016-01-04 15:00", "2016-01-04 21:00")
    other = sqlite3.connect("state/desk.sqlite", isolation_level=None, check_same_thread=False)
    lock = partial(other.execute, "BEGIN IMMEDIATE")
    run_live("2016-01-05 15:00", lock, "2016-01-05 21:00", "2016-01-05 21:01", other.close, "2016-01-05 21:02")
    assert (fills(cli), query("SELECT cash FROM step")) == ([(5, 1)], [(100_000,), (99_990,)])


def test_past_the_known_holidays_it_warns_and_goes_on(cli):
    save(bars_of({"600519": [10, 10]}, "2028-01-04"))
    configure(one='agent = "hold", market = "cn"')
    run_live("2028-01-04 01:00", "2028-01-04 07:00", "2028-01-05 07:00")
    assert sum("holidays.cn" in line["message"] for line in cli("log --json").json) == 1
    assert len(fills(cli)) == 1


def test_a_second_daemon_is_refused(cli):
    outcomes = []

    def intrude():
        outcomes.extend([cli("run"), cli("status --json")])

    run_live("2016-01-04 15:00", intrude)
    assert outcomes[0].refused("Another daemon")
    assert outcomes[1].json["running"]
    assert not cli("status --json").json["running"]
