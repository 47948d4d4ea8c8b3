"""Waiting orders are stored with their step, survive restarts and changes to the account, and are verified."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from paperdesk.daemon.queries.orders import waiting_orders
from paperdesk.daemon.verification.tampering import first_edit
from paperdesk.storage.ledger import RawConnection
from paperdesk.storage.reader import open_reader
from paperdesk.storage.tables import Account, StoredOrder

from paperdesk import api
from paperdesk.broker.dtypes import ORDER_STATE
from paperdesk.orders import WaitingOrder
from tests.daemon.helpers import (
    assert_same_books,
    configure,
    configure_echo,
    every_order,
    query,
    save,
    whole_record,
    write_model,
)
from tests.daemon.test_rehearsal import SPAN, eventful
from tests.markets import bars_of, walks

PLANNED = """
from math import nan
from paperdesk import Agent, Cancel, Order, Orders

class Planned(Agent):
    def decide(self, market, account):
        return {%s}.get(account.age)
"""
BIDDING_ECHO = """
from paperdesk import Order, Orders
Echo.decide = lambda self, market, account: Orders({market.symbols[0]: Order(1, limit=1, valid="gtc")})
"""
BRACKET = '0: Orders({"B": Order(10, limit=98.5, valid="gtc", stop_loss=95, take_profit=110)})'
FAR_LIMIT = '0: Orders({"B": Order(10, limit=91, valid="gtc")})'


def plan(decisions, keys='symbols = "A,B"'):
    """From 4 January, on which the agent is 0 bars old, B falls from 100 by 1 a day."""
    Path("planned.py").write_text(PLANNED % decisions)
    save(bars_of({"A": [50] * 20, "B": range(100, 80, -1), "AA": [20] * 20}))
    configure(one=f'agent = "planned.py:Planned", market = "us", costs = "none", {keys}')


def run(cli, last):
    assert cli(f"run --from 2016-01-04 --to 2016-01-{last}").code == 0


def waiting(name="one"):
    with open_reader(Path("state")) as reader:
        return waiting_orders(reader, reader.account(name))


def journal():
    return query("""SELECT strftime('%d', bar, 'unixepoch'), symbol, "order", reason, quantity, price FROM entry""")


def test_the_table_has_every_field_of_the_brokers_state():
    assert list(StoredOrder.model_fields) == ["account_id", "symbol", *ORDER_STATE]


@pytest.mark.parametrize("market", ["us", pytest.param("cn", marks=pytest.mark.slow)])
def test_the_books_and_orders_equal_replays_across_a_split_and_restarts(cli, market):
    eventful(["000001", "300001", "600001", "688001"] if market == "cn" else "ABCD")
    configure(one=every_order(f'market = "{market}"'))
    for last in ("2016-07-11", "2016-08-12", "2016-08-15", "2016-11-30"):
        assert cli(f"run --from 2016-06-01 --to {last}").code == 0
        assert last != "2016-08-12" or {"C", "600001.SH"} & {order["symbol"] for order in waiting()}
    assert_same_books(cli, "one", f"every_order.py:EveryOrder --data data --market {market} {SPAN}")
    columns = ["symbol", "order", "kind", "reason", "wanted", "quantity", "price", "limit", "stop", "left"]
    history = api.load("data", market)
    result = api.replay("every_order.py:EveryOrder", history, "2016-06-01", "2016-11-30").result
    replayed = result.orders[columns].fillna({"limit": 0, "stop": 0, "price": 0})
    stored = query(f"""SELECT "{'", "'.join(columns)}" FROM entry WHERE event = 'trade' ORDER BY id""")
    assert [tuple(order[name] for name in WaitingOrder._fields) for order in waiting()] == result.waiting
    assert stored == list(replayed.itertuples(index=False, name=None))
    filled = {kind for (kind,) in query("SELECT kind FROM entry WHERE quantity AND event = 'trade'")}
    assert filled >= {"", "market", "limit", "stop", "trailing stop", "stop loss", "take profit"}
    assert "stop limit" in filled or market == "cn"
    assert {"bad price", "wrong side", "rounded to tick", "already ended", "unknown order"} <= set(replayed["reason"])
    assert cli("verify").code == 0

    placed = {
        (number, order["symbol"], kind)
        for (detail,) in query("SELECT detail FROM step WHERE detail NOTNULL")
        for order in json.loads(detail).get("orders", [])
        for kind, number in order["ids"].items()
    }
    assert placed >= set(query("""SELECT "order", symbol, kind FROM entry WHERE kind != ''"""))


@pytest.mark.parametrize("symbols", ["AA,B,A", "A"])
def test_an_order_keeps_its_symbol_when_the_accounts_symbols_change(cli, symbols):
    plan(BRACKET)
    run(cli, "04")
    plan(BRACKET, f'symbols = "{symbols}"')
    run(cli, "20")
    assert journal() == [("06", "B", 1, "", 10, 98.5), ("11", "B", 2, "", -10, 95), ("11", "B", 3, "other exit", 0, 0)]
    assert cli("verify").code == 0


def test_a_stop_protects_a_paused_account(cli):
    plan(BRACKET)
    run(cli, "06")
    assert cli("pause one").code == 0
    run(cli, "20")
    assert ("11", "B", 2, "", -10, 95) in journal()
    assert cli("verify").code == 0


def test_flatten_ends_the_orders_even_if_the_daemon_dies_before_the_step(cli, monkeypatch):
    plan(FAR_LIMIT)
    run(cli, "14")
    assert cli("flatten one").code == 0
    shutil.copytree("state", "calm")
    with monkeypatch.context() as patch:
        patch.setattr("paperdesk.daemon.accounts.runner.AccountRunner._step", lambda self, *_: self._context.stop.set())
        cli("run --from 2016-01-04 --to 2016-01-20")
    assert query("SELECT count(*) FROM waiting, command WHERE applied_before") == [(1,)]
    assert cli("verify").code == 0
    run(cli, "20")
    assert (journal(), waiting()) == ([("15", "B", 1, "flatten", 0, 0)], [])
    assert cli("verify").code == 0
    monkeypatch.setenv("PAPERDESK_STATE_DIR", "calm")
    run(cli, "20")
    assert whole_record() == whole_record("calm")


def test_a_backup_has_the_orders_and_a_reset_leaves_them_with_the_old_record(cli):
    plan(FAR_LIMIT)
    run(cli, "06")
    (order,) = waiting()
    assert (order["id"], order["symbol"], order["kind"], order["quantity"], order["limit"]) == (1, "B", "limit", 10, 91)
    assert cli("backup copy.tar.gz").code == cli("accounts reset one").code == 0
    run(cli, "20")
    assert query("SELECT account_id, id FROM waiting") == [(1, 1)]
    assert query('SELECT account_id, "order", price FROM entry') == [(2, 1, 91)]
    assert cli("verify").code == cli("restore copy.tar.gz").code == 0
    assert waiting() == [order]


def test_an_edit_to_an_order_or_its_outcome_is_found(cli):
    plan(BRACKET + ', 1: Orders({"A": Order(5, limit=40, valid="gtc")}), 3: Cancel(99)')
    run(cli, "08")
    edits = {
        ("01-08", "waiting orders"): [
            "UPDATE waiting SET stop = 94 WHERE stop",
            "UPDATE waiting SET symbol = 'AA' WHERE symbol = 'A'",
            "DELETE FROM waiting WHERE id = 4",
            *(f'UPDATE waiting SET "{name}" = "{name}" + 9' for name in ORDER_STATE if name != "halted"),
        ],
        ("01-04", "step"): ["UPDATE step SET detail = replace(detail, '98.5', '98.6')", "DELETE FROM orderdigest"],
        ("01-05", "step"): ["UPDATE orderdigest SET last_id = 5 WHERE last_id = 4"],
        ("01-06", "step"): [f'UPDATE entry SET "{name}" = 7' for name in ("order", "kind", "limit", "stop", "left")],
        ("01-07", "step"): ['UPDATE entry SET "order" = 0 WHERE "order" = 99'],
    }
    with closing(sqlite3.connect("state/desk.sqlite")) as connection:
        for (day, what), statements in edits.items():
            for statement in statements:
                assert connection.execute(statement).rowcount, statement
                found = first_edit(RawConnection(connection), Account(id=1, interval="1d"))
                assert found == {"time": f"2016-{day}", "what": what}, statement
                connection.rollback()

    query('UPDATE waiting SET "limit" = 41 WHERE id = 4')
    screen = " ".join(cli("verify").out.split())
    assert "the orders that waited after 2016-01-08" in screen
    assert 'waiting order 4 of 2016-01-08. recorded {"limit": 41.0} replayed {"limit": 40.0}' in screen
    run(cli, "12")  # the daemon goes on with the edited order, and its next digest takes that in
    assert json.loads(cli("verify --json").out)["accounts"]["one"]["difference"]["what"] == "waiting order 4"


def test_why_shows_each_order_as_placed_and_what_became_of_it(cli):
    bad = '[Order(5, limit=nan), Order(5, stop=49), Order(5, limit=40.004, valid="gtc", trailing_stop=0.1)]'
    plan(BRACKET + f', 1: Orders({{"A": {bad}}}), 3: Cancel([1, 99]), 4: Orders({{"A": Order(1, trail=0.1)}})')
    run(cli, "12")

    def why(options):
        return " ".join(cli(f"why one {options}").out.split())

    assert (
        "B #1: buy 10, limit 98.5, until cancelled 2016-01-06 bought 10 at 98.5 "
        "2016-01-07 not cancelled: already ended "
        "B #2: stop loss at 95 2016-01-11 sold 10 at 95 B #3: take profit at 110 2016-01-11 cancelled: other exit"
    ) in why("--order 2")
    screen = why("--at 2016-01-05")
    assert "A #4: buy 5, limit nan, for the day 2016-01-05 refused: bad price (a price must be above 0" in screen
    assert "A #5: buy 5, stop 49, for the day 2016-01-05 refused: wrong side" in screen
    assert "rounded to the tick: limit 40 now waits to buy 5, limit 40 A #7: stop loss trailing by 10%" in screen
    assert "Earlier in this bar" not in screen
    screen = why("--at 2016-01-07")
    assert "cancel #1, #99 not cancelled: already ended (#1) not cancelled: unknown order (#99)" in screen
    assert "filled (stop loss #2)" in why("--at 2016-01-11 --symbol b")
    assert "Waiting from earlier decisions A #6: limit, buy 5, limit 40" in why("")
    assert [order["id"] for order in cli("why one --order 6 --json").json["orders"]] == [6, 7]
    assert "cancelled: other exit" in api.Desk("config.toml").why("one", order=3)._repr_html_()
    assert cli("why one --order 9").refused("no order 9", "1 to 8")
    assert cli("why one --order 1 --at 2016-01-05").refused("--order", "--at")


@pytest.mark.parametrize("order", ["Order(nan, limit=40)", 'Order(1, limit="40")', 'Order(1, valid="week")'])
def test_an_order_without_meaning_halts_only_its_agent_and_earlier_stops_still_work(cli, order):
    plan(BRACKET + f', 3: Orders({{"A": {order}}})')
    status = json.loads(cli("run --from 2016-01-04 --to 2016-01-12 --json").out)["accounts"]["one"]
    assert (status["state"], status["last_bar"]) == ("halted", "2016-01-12")
    assert "order for A is Order(" in status["why"]
    assert ("11", "B", 2, "", -10, 95) in journal()
    assert cli("verify").code == 0


@pytest.mark.slow
def test_check_passes_an_agent_with_every_kind_of_order(cli):
    every_order()
    report = cli("check every_order.py:EveryOrder --from 2024-01-22 --to 2024-03-05 --market us --json").json
    assert [check["result"] for check in report["checks"]] == ["ok"] * 5 + ["skipped"]


@pytest.mark.slow
def test_orders_outlast_a_promotion_and_a_shadow_has_its_own(cli):
    configure_echo('model = "first"')
    with Path("echo.py").open("a") as agent:
        agent.write(BIDDING_ECHO)
    write_model("first", 1.0), write_model("second", -1.0), write_model("third", 2.0)
    assert cli("run --from 2022-01-03 --to 2022-01-05").code == 0
    before = waiting()
    assert cli("models promote one second --force").code == cli("models add one third --shadow").code == 0
    assert cli("run --from 2022-01-03 --to 2022-01-12").code == cli("verify").code == 0
    assert query("SELECT count(DISTINCT setting_id) FROM step WHERE account_id = 1") == [(2,)]
    assert waiting()[:3] == before
    assert query("SELECT account_id, count(*), max(id) FROM waiting GROUP BY 1") == [(1, 8, 8), (2, 5, 5)]


@pytest.mark.slow
def test_hourly_bars_one_at_a_time_equal_a_replay_with_a_shared_window(cli, monkeypatch):
    monkeypatch.setattr("paperdesk.daemon.accounts.session.MIN_SHARED_CELLS", 1)
    monkeypatch.setattr("paperdesk.daemon.accounts.runner._BARS_IN_TURN", 1)
    times = pd.date_range("2016-05-31", "2016-06-08", freq="h")
    save(bars_of(walks(1, len(times), ["A/USDT", "B/USDT"]), times=times, volume=900))
    configure(one=every_order('market = "crypto", interval = "1h", cash = 1e6'))
    for last in "246":
        assert cli(f"run --from 2016-06-01 --to 2016-06-0{last}").code == 0
    replay = "every_order.py:EveryOrder --data data --market crypto --cash 1e6 --from 2016-06-01 --to 2016-06-06"
    assert_same_books(cli, "one", replay)
    assert cli("verify").code == 0
