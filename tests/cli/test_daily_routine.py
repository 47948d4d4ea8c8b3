"""`today`, `trades`, `status` and the other tables, on desks whose figures can be worked out by hand."""

import csv
import io
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from paperdesk.daemon.queries.digest import daily_digest
from rich.cells import cell_len

from paperdesk.portfolio.troubles import record_rebalance
from paperdesk.reporting.spreadsheet import csv_bytes
from tests.daemon.helpers import configure, query, save
from tests.markets import bars_of, walks

BANK, LIQUOR = "000001.SZ", "600519.SH"
NAMES = {BANK: "平安银行", LIQUOR: "=贵州茅台酒股份有限公司的很长很长的名字"}
AGENT = """
from paperdesk import Agent, Positions, Wait, Weights

class Steps(Agent):
    def decide(self, market, account):
        return {
            0: Positions({"000001.SZ": 1000, "600519.SH": 200}),
            2: Positions({"000001.SZ": 0, "600519.SH": 350}),
            3: Weights({"000001.SZ": 0.25, "600519.SH": 0.32}),
        }.get(account.age)

class Idle(Agent):
    def decide(self, market, account):
        return Weights(dict.fromkeys(market.symbols, 0.0), "no pair passed selection")
"""
TERMS = 'market = "cn", cash = 100000, costs = "none"'


def run_until(cli, day):
    assert cli(f"run --from 2016-01-04 --to 2016-01-{day:02}").code == 0


@pytest.fixture
def desk(cli):
    """Bars from Monday 2016-01-04, each of which opens at the close before. The liquor pays 1 a share on the 7th."""
    closes = {BANK: [10, 10.5, 11, 10.8, 10.9], LIQUOR: [100, 102, 101, 104, 103]}
    actions = pd.DataFrame({"symbol": [LIQUOR], "date": pd.to_datetime(["2016-01-07"]), "dividend": [1.0]})
    save(
        bars_of(closes), actions=actions, securities=pd.DataFrame({"symbol": list(NAMES), "name": list(NAMES.values())})
    )
    Path("steps.py").write_text(AGENT)
    configure(one=f'agent = "steps.py:Steps", {TERMS}', flat=f'agent = "steps.py:Idle", {TERMS}')
    run_until(cli, 7)


def table(outcome):
    assert outcome.code == 0, outcome.err
    return list(csv.DictReader(io.StringIO(outcome.out.removeprefix("\ufeff"))))


def test_today_adds_up_and_its_ticket_is_what_fills_next(cli, desk):
    today = cli("today --json").json["accounts"]["one"]
    assert [(each["symbol"], each["profit"]) for each in today["movers"]] == [(LIQUOR, 900), (BANK, 0)]
    assert [today[key] for key in ("session", "dividends", "costs", "day_profit")] == ["2016-01-07", 200, 0, 1_100]
    assert today["day_return"] == pytest.approx(1_100 / 101_200)
    assert [fill["quantity"] for fill in today["fills"]] == [-1_000, 100]
    assert today["attention"] == [f"Cut (lot size): {LIQUOR}."]
    # A quarter of 102,300 buys 2,368 at 10.80, and the 300 of the liquor are within a lot of their 314.
    ticket = [[order[key] for key in ("side", "quantity", "name", "value")] for order in today["next_orders"]]
    assert ticket == [["buy", 2_300, "平安银行", 24_840]]
    assert [row["quantity"] for row in table(cli("today --csv"))] == ["2300"]
    status = cli("status --json").json["accounts"]
    assert (status["one"]["next_action"], status["one"]["day_profit"]) == ("fill 1 at open: 1 buy", 1_100)
    assert status["one"]["equity_curve"] == [100_000, 100_900, 101_200, 102_300]
    assert status["flat"]["next_action"] == "idle"
    assert [row["day_profit"] for row in table(cli("status --csv"))] == ["1100", "0"]
    assert "no pair passed selection" in status["flat"]["idle"]

    digest = daily_digest(Path("state"))
    assert all(
        text in digest for text in ("+1,100.00 CNY", f"buy 2,300 {BANK} 平安银行", "Cut (lot size)", today["hash"])
    )
    cli("flatten one")
    assert [(order["side"], order["quantity"]) for order in cli("orders one --json").json["waiting"]] == [("sell", 300)]
    query("DELETE FROM command")
    run_until(cli, 8)
    assert [(fill["symbol"], fill["quantity"]) for fill in cli("fills --from 2016-01-08 --json").json] == [
        (BANK, 2_300)
    ]


def test_a_changed_verdict_an_unmet_limit_and_recent_warnings_need_attention(cli, desk):
    notices = [
        ("2016-01-05 07:00", "flat", "warning", "old news"),
        ("2016-01-07 07:00", "flat", "info", "verdict: skill."),
        ("2016-01-07 07:00", "flat", "info", "ready to trade"),
        ("2016-01-07 07:00", "one", "warning", "another account's"),
        ("2016-01-07 06:00", None, "error", "the feed fails"),
    ]
    for time, *rest in notices:
        query("INSERT INTO notice VALUES (NULL, ?, ?, ?, ?)", pd.Timestamp(time).timestamp(), *rest)
    state = {"portfolio": {}}
    record_rebalance(state, unmet=["the limit on industries"])
    query("UPDATE books SET agent_state = ?", json.dumps(state))
    report = cli("today flat --json").json
    assert report["attention"] == ["2016-01-07 06:00 UTC, the feed fails"]
    idle, unmet, verdict = report["accounts"]["flat"]["attention"]
    assert idle.startswith("It is idle: it has never traded.")
    assert unmet.startswith("Not met: the limit on industries.")
    assert verdict == "2016-01-07 07:00 UTC, verdict: skill."


def test_a_desk_and_its_replay_have_the_same_trades_and_every_table_takes_dates_and_symbols(cli, desk):
    trades = cli("trades one --json").json["accounts"]["one"]
    assert [(trip["symbol"], trip["holding_days"], trip["profit"]) for trip in trades["closed"]] == [(BANK, 2, 1_000)]
    assert [(trip["held"], trip["dividends"], trip["profit"]) for trip in trades["open"]] == [(300, 200, 1_300)]
    replay = "replay steps.py:Steps --data data --market cn --cash 100000 --costs none --to 2016-01-07"
    assert cli(f"{replay} --out out --json").json["trades"]["profit"] == trades["profit"] == 2_300
    assert list(cli("trades out --json").json["accounts"].values()) == [trades]
    assert "平安银行" in Path("out/report.html").read_text()
    assert pd.read_csv("out/trades.csv")["profit"].tolist() == [1_000, 1_300]

    def symbols(command):
        return [row["symbol"] for row in table(cli(f"{command} --csv"))]

    assert symbols("trades --symbol sh600519") == symbols("trades out --symbol 600519") == [LIQUOR]
    assert symbols("trades --to 2016-01-06") == symbols("log --symbol 1") == symbols("fills --from 2016/1/8") == []
    assert symbols("trades --by-symbol") == symbols("positions --to 2016-01-06") == [LIQUOR, BANK]
    assert symbols("orders --from 2016-01-05 --to 2016-01-05") == [BANK, LIQUOR]
    assert symbols("orders --symbol 1") == [BANK] * 3
    assert symbols("log --from 2016-01-07 --symbol 600519") == [LIQUOR]
    earlier = cli("positions --to 2016-01-06 --symbol 1 --json").json
    assert [[held[key] for key in ("quantity", "cost", "value", "cash")] for held in earlier] == [
        [1_000, 10, 11_000, 70_000]
    ]
    assert table(cli("positions --csv"))[0]["name"] == f"'{NAMES[LIQUOR]}"
    assert len(table(cli("trials list --symbol 1 --csv"))) == 1
    assert table(cli("trials list --from 2017-01-01 --csv")) == table(cli("models list --to 2016-01-07 --csv")) == []

    assert cli("trades --json --csv").refused("--json", "--csv")
    assert cli("fills --from 2016-02-01 --to 2016-01-01").refused("--from", "after")
    assert cli("trades data").refused("data", "--out")
    Path("out/trades.json").write_text("{}")
    assert cli("trades out").refused("trades.json", "damaged")


def test_the_screens_fit_with_wide_names_and_without_unicode_and_load_no_numpy(cli, desk):
    commands = ["status", "today", "trades", "positions", "orders", "fills"]
    for command in commands:
        assert max(map(cell_len, cli(command).out.splitlines())) <= 80
    assert "平安银行" in cli("today").out
    program = f"""if True:
        import contextlib, sys
        from paperdesk.cli.main import main
        for command in {commands}:
            sys.argv[1:] = [command]
            with contextlib.suppress(SystemExit):
                main()
        assert not {{"numpy", "pandas", "numba"}} & set(sys.modules)"""
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run([sys.executable, "-c", program], env=ascii_only, capture_output=True, check=False)
    assert (run.returncode, run.stderr) == (0, b"")
    assert all(text in run.stdout for text in (b"_--^", b"????", b"102,300.00"))
    assert max(map(len, run.stdout.splitlines())) <= 80


def test_a_wide_account_whose_bars_are_stored_in_blocks_is_valued_as_the_broker_did(cli):
    save(bars_of(walks(0, 6, "ABCDEFGHIJKL"), volume=1e6))
    configure(one='agent = "hold", market = "us", slippage = 30')
    run_until(cli, 4)
    ticket = {order["symbol"]: order["quantity"] for order in cli("orders --json").json["waiting"]}
    run_until(cli, 8)
    held = cli("positions --json").json
    assert {each["symbol"]: each["quantity"] for each in held} == ticket
    assert sum(each["value"] for each in held) + held[0]["cash"] == pytest.approx(held[0]["equity"], abs=0.005)
    assert cli("today --json").json["accounts"]["one"]["costs"] == 0


def test_text_stays_text_and_numbers_stay_numbers_in_a_spreadsheet():
    kept = ["KO", "000001.SZ", "2016-01-04", "2016-01-04T14:30:00Z", "3M", "MAR", "a,b"]
    guarded = ["=1+1", " +A1", "-2+3", "@SUM(1)", "000001", "1e5", "TRUE", "MARCH1", "1-2"]
    rows = [{"text": text, "number": -0.1 - 0.2} for text in kept + guarded]
    lines = list(csv.reader(io.StringIO(csv_bytes(["text", "number", "none"], rows).decode("ascii"))))
    assert lines[1:] == [[text, "-0.3", ""] for text in kept + [f"'{text}" for text in guarded]]
    assert csv_bytes(["name"], [{"name": "平安\x1b"}]) == "\ufeffname\n平安\\x1b\n".encode()


BRACKETS = """
from paperdesk import Agent, Order, Orders

class Brackets(Agent):
    def decide(self, market, account):
        if account.age == 0:
            entry = Order(100, limit=99, valid="gtc", stop_loss=95, take_profit=110)
            return Orders({"A": entry, "B": Order(10, limit=9)})
        if account.age == 1:
            return Orders({"A": Order(5, stop=50), "B": Order(-20, stop=40, limit=39.5, valid="gtc")})
"""


def test_waiting_orders_are_shown_with_their_prices_and_only_a_refusal_needs_attention(cli):
    save(bars_of({"A": [100, 98, 94, 94], "B": [50] * 4}).assign(high=lambda bars: bars["high"] + 0.5))
    Path("brackets.py").write_text(BRACKETS)
    configure(one='agent = "brackets.py:Brackets", market = "us", costs = "none"')
    run_until(cli, 4)
    status = cli("status --json").json["accounts"]["one"]
    assert (status["next_action"], status["idle"]) == ("4 orders wait", None)
    run_until(cli, 5)
    today = cli("today --json").json["accounts"]["one"]
    assert today["attention"] == ["Refused (wrong side): A."]
    assert [
        [order[key] for key in ("side", "quantity", "limit", "stop", "value")] for order in today["next_orders"]
    ] == [
        ["sell", 100, None, 95, 9_500],
        ["sell", 100, 110, None, 11_000],
        ["sell", 20, 39.5, 40, 790],
    ]
    for screen in (cli(command).out for command in ("today", "status", "orders")):
        assert all(terms in screen for terms in ("stop loss 95", "take profit 110", "stop 40, limit 39.5"))
        assert max(map(len, screen.splitlines())) <= 80
    statuses = Counter(row["status"] for row in table(cli("orders --csv")))
    assert statuses == {"filled": 1, "expired": 1, "refused": 1, "waiting": 3}
    run_until(cli, 6)
    (trip,) = cli("trades --json").json["accounts"]["one"]["closed"]
    assert (trip["ended_by"], trip["profit"]) == ("stop loss", -400)
    assert "profit factor 0.00." in cli("trades").out


ENTRIES = """
from paperdesk import Agent, Order, Orders

class Entries(Agent):
    def decide(self, market, account):
        if account.age == 0:
            return Orders({"000001.SZ": Order(250, trailing_stop=0.03), "600519.SH": Order(50, trailing_stop=0.03)})
"""


def test_a_market_order_with_exits_is_on_the_ticket_as_it_will_fill(cli):
    save(bars_of({BANK: [10, 10, 9], LIQUOR: [100] * 3}))
    Path("entries.py").write_text(ENTRIES)
    configure(one=f'agent = "entries.py:Entries", {TERMS}')
    run_until(cli, 4)
    assert cli("status --json").json["accounts"]["one"]["next_action"] == "fill 1 at open: 1 buy; 2 orders wait"
    screen = cli("today").out
    assert "Next orders: 1 buy for about 2,000" in screen
    assert f"Left out of the next orders (lot size): {LIQUOR}." in screen
    run_until(cli, 5)
    assert [(fill["symbol"], fill["quantity"]) for fill in cli("fills --json").json] == [(BANK, 200)]


@pytest.mark.slow
def test_a_pairs_account_that_found_no_pair_is_idle_and_says_why(cli):
    save(bars_of(walks(1, 700, "WXYZ")))
    assert cli("train pairs --data data --market us --to 2018-06-29 --seeds 1 --out none").code == 0
    configure(one='agent = "pairs", market = "us", model = "none"')
    assert cli("run --from 2018-07-02 --to 2018-07-03").code == 0
    assert cli("status --json").json["accounts"]["one"]["next_action"] == "idle"
    (idle,) = cli("today --json").json["accounts"]["one"]["attention"]
    assert idle.startswith("It is idle: it has never traded.")
    assert "no pair passed selection" in idle
