"""The chain of hashes shows every edit to the record, also one that changes no outcome of a replay."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from paperdesk.daemon.queries.digest import daily_digest
from paperdesk.daemon.verification.tampering import first_edit
from paperdesk.storage.format8.chain import first_link, links_after, store_hashes
from paperdesk.storage.ledger import RawConnection
from paperdesk.storage.tables import Account

from tests.daemon.helpers import configure, query, save
from tests.daemon.test_news import READER, write_news
from tests.markets import bars_of, walks

SYMBOLS = [*"ABCDEFGHIJKL"]
ON_12 = "bar = unixepoch('2016-01-12')"


def run(cli, last):
    assert cli(f"run --from 2016-01-05 --to 2016-01-{last}").code == 0


def failed(cli, options=""):
    outcome = cli(f"verify --json {options}")
    assert outcome.code == 1
    return json.loads(outcome.out)


@pytest.fixture
def desk(cli):
    save(bars_of(walks(0, 40, SYMBOLS), "2015-12-14"))
    configure(one='agent = "random", market = "us", symbols = "A,B,C,D,E,F,G,H,I,J"')
    run(cli, "08")


def test_each_edit_is_found_at_its_place(cli, desk):
    assert cli("resume one").code == 0
    run(cli, "13")
    configure(one='agent = "random", market = "us", slippage = 3')
    run(cli, "20")
    assert cli("verify").code == 0
    late_warm_up = "after_step = unixepoch('2016-01-13')"
    fast_chunk = f"id = (SELECT fast_id FROM block WHERE {ON_12} AND number = 0)"
    edits = {
        "01-05": [
            "UPDATE desk SET rehearsal_from = NULL",
            "UPDATE account SET name = 'two'",
            "UPDATE account SET started_at = started_at - 1",
            "UPDATE setting SET since = 0 WHERE id = 1",
            "UPDATE setting SET config = json_set(config, '$.timeout', 1) WHERE id = 1",
            "UPDATE inputs SET received_at = 0 WHERE after_step < 0",
            "DELETE FROM inputs WHERE after_step < 0",
            "DELETE FROM step",
        ],
        "01-11": [
            "DELETE FROM command",
            "UPDATE command SET given_at = given_at - 1",
            "DELETE FROM seating WHERE bar = unixepoch('2016-01-11')",
        ],
        "01-12": [
            f"UPDATE step SET decided_at = decided_at + 1 WHERE {ON_12}",
            f"UPDATE step SET caught_up = NOT caught_up WHERE {ON_12}",
            f"UPDATE step SET note = note || ' ' WHERE {ON_12}",
            f"UPDATE step SET setting_id = 2 WHERE {ON_12}",
            f"UPDATE step SET hash = zeroblob(32) WHERE {ON_12}",
            f"DELETE FROM step WHERE {ON_12}",
            f"DELETE FROM inputs WHERE {ON_12} AND number = 0",
            f"UPDATE entry SET spread = spread + 1e-9 WHERE {ON_12}",
            f"UPDATE entry SET id = -id WHERE {ON_12}",
            f"UPDATE chunk SET data = x'00' WHERE {fast_chunk}",
            f"DELETE FROM chunk WHERE {fast_chunk}",
            f"UPDATE block SET fast_id = (SELECT min(fast_id) FROM block) WHERE {ON_12}",
            "INSERT INTO reading VALUES (1, unixepoch('2016-01-12'), 'cpi', 1, NULL)",
            "INSERT INTO command VALUES (NULL, 1, 'resume', 0, unixepoch('2016-01-12'))",
        ],
        "01-14": [f"DELETE FROM inputs WHERE {late_warm_up}", "UPDATE setting SET origin = 'promotion' WHERE id = 2"],
        "01-20": ["DELETE FROM step WHERE bar = unixepoch('2016-01-20')"],
    }
    account = Account(id=1, interval="1d")
    with closing(sqlite3.connect("state/desk.sqlite")) as connection:
        for day, statements in edits.items():
            for statement in statements:
                assert connection.execute(statement).rowcount, statement
                assert (first_edit(RawConnection(connection), account) or {}).get("time") == f"2016-{day}", statement
                connection.rollback()

    query(f"UPDATE step SET caught_up = 1 WHERE {ON_12}")
    result = failed(cli)["accounts"]["one"]
    assert (result["edited"], result["difference"]["what"]) == ({"time": "2016-01-12", "what": "step"}, "hash")
    assert "the record was edited" in cli("verify").out


def test_a_digests_hash_shows_a_record_that_was_rehashed_or_cut_short(cli, desk):
    shutil.copytree("state", "earlier")
    run(cli, "12")
    noted = daily_digest(Path("state")).split()[-1]
    assert noted == cli("verify --json").json["accounts"]["one"]["hash"]
    assert noted in cli("verify").out
    run(cli, "14")
    assert cli("accounts reset one").code == 0
    (place,) = cli(f"verify --hash {noted[:16].upper()} --json").json["hashes"].values()
    assert (place["account"][:4], place["time"]) == ("one@", "2016-01-12")
    assert cli("verify --hash abc").refused("'abc'", "64 digits")

    with closing(sqlite3.connect("state/desk.sqlite")) as connection, connection:
        connection.execute("UPDATE step SET caught_up = 1 WHERE bar = unixepoch('2016-01-06')")
        store_hashes(connection, 1, links_after(connection, 1, first_link(connection, 1), 99))
    assert cli("verify").code == 0
    assert failed(cli, f"--hash {noted}")["hashes"] == {noted: None}
    shutil.rmtree("state")
    shutil.move("earlier", "state")
    assert "No step has the hash" in cli(f"verify --hash {noted}").out
    for table in ("step", "entry", "seating", "inputs"):
        query(f"DELETE FROM {table}")
    assert failed(cli)["accounts"]["one"]["difference"]["what"] == "books"


def test_news_a_model_that_comes_after_the_first_steps_and_a_removed_account(cli):
    Path("reader.py").write_text(READER)
    save(bars_of(walks(0, 30), "2015-12-14"))
    write_news("A,2016-01-06 10:00Z,first")
    configure(one='agent = "hold", market = "us"', two='agent = "reader.py:Reader", market = "us"')
    run(cli, "08")
    query("UPDATE setting SET model = 'abc', model_last = '2015-12-31' WHERE account_id = 1")
    query("UPDATE story SET body = 'added'")
    edited = {name: result["edited"] for name, result in failed(cli)["accounts"].items()}
    assert edited == {"one": None, "two": {"time": "2016-01-06", "what": "step"}}
    query("DELETE FROM account WHERE id = 1")
    assert failed(cli)["missing_accounts"] == [1]


def test_lost_settings_and_damaged_bars_get_a_message(cli, desk):
    configure(one='agent = "random", market = "us", slippage = 3')
    run(cli, "12")
    query("UPDATE chunk SET data = x'00'")
    assert cli("positions").refused("damaged", "backup")
    query("DELETE FROM setting WHERE id = 1")
    for command in ("report", "why one --at 2016-01-06"):
        assert cli(command).refused("damaged", "settings", "backup")
    query("DELETE FROM setting")
    for command in ("status", "positions", "orders", "report", "why one", "models list", "models rollback one"):
        assert cli(command).refused("damaged", "settings", "backup")
    assert not failed(cli)["ok"]
