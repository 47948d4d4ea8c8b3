"""init, doctor, backup, restore, accounts, notifications and the watchdog."""

import io
import json
import sqlite3
import tarfile
from functools import partial
from pathlib import Path

import pytest
from paperdesk.daemon.data import polling
from paperdesk.daemon.runtime.systemd import Systemd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR
from tests.daemon.helpers import assert_same_books, configure, query, run_live, save, whole_record
from tests.feeds.standins import Bar, ticking
from tests.markets import bars_of, reverting_pair, walks

RUN = "run --from 2016-01-04 --to 2016-01-29"
RANDOM = 'agent = "random", market = "us"'


@pytest.fixture(autouse=True)
def data(cli):
    save(bars_of(walks(0, 60), volume=1e6))


def results(outcome):
    return {check["name"]: check["result"] for check in json.loads(outcome.out)["checks"]}


@pytest.mark.slow
def test_from_init_to_a_trading_account_with_no_data_at_hand(cli, web):
    days = calendar_of("us").labels(18_000, 19_900, DAY).tolist()
    for symbol, closes in zip(
        ["AAA", "BBB", "SPY"], [*reverting_pair(0, len(days))[0].values(), [100] * len(days)], strict=True
    ):
        web.bars[symbol, DAY] = [Bar(day, *[float(close)] * 4, 1e6) for day, close in zip(days, closes, strict=True)]
    assert cli("init --symbols aaa,bbb").code == 0
    assert cli("init").refused("exists already")
    span = "--from 2024-04-01 --to 2024-06-14"
    model = cli(f"run {span} --json").json["accounts"]["utilities"]["model"]
    record = "--data state/data/yahoo-us-1d --market us --symbols AAA,BBB --benchmark SPY"
    assert_same_books(cli, "utilities", f"pairs {record} --model state/models/{model} {span}")
    assert cli("data fetch yahoo --market us --out state/data/yahoo-us-1d").refused("a desk's own record")


def test_an_index_whose_members_change_is_followed_and_its_record_replays(cli, web):
    days = calendar_of("cn").labels(19_600, 19_900, DAY).tolist()
    for symbol, closes in walks(0, len(days), ["600001.SH", "600002.SH", "600003.SH"]).items():
        web.bars[symbol, DAY] = [Bar(day, *[float(close)] * 4, 1e6) for day, close in zip(days, closes, strict=True)]
    account = 'agent = "momentum", feed = "a", market = "cn", universe = "CSI300", params = { every = 2, window = 60 }'
    Path("config.toml").write_text(f'feeds.a = {{ plugin = "akshare", pause = 0 }}\naccounts.one = {{ {account} }}')
    for members, last in [
        (["600001.SH", "600002.SH"], "04-19"),
        *[(["600002.SH", "600003.SH"], day) for day in ("04-26", "05-31")],
    ]:
        web.members["000300"] = members
        positions = cli(f"run --from 2024-04-01 --to 2024-{last} --json").json["accounts"]["one"]["positions"]
    assert list(positions) == members
    record = "--data state/data/a-cn-1d --market cn --universe CSI300 --from 2024-04-01 --to 2024-05-31"
    assert_same_books(cli, "one", f"momentum {record} --set every=2 --set window=60")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('market = "cn", symbols = ["600519"]', ["only us bars"]),
        ('market = "us", symbols = ["A"], interval = "5s"', ["no 5s bars"]),
        ('market = "us"', ["cannot list its symbols"]),
    ],
)
def test_what_a_service_can_never_give_is_refused_without_asking_it(cli, web, keys, words):
    Path("config.toml").write_text(f'feeds.y.plugin = "yahoo"\naccounts.one = {{ agent = "hold", feed = "y", {keys} }}')
    assert cli("run").refused("accounts.one", *words)
    assert (web.urls, Path("state").exists()) == ([], False)


class TestDoctor:
    def test_it_tells_a_working_feed_from_a_blocked_one(self, cli, web):
        web.bars["BTC/USDT", HOUR], web.faults["binance"] = ticking("crypto", HOUR), 451
        assert cli("init --market crypto --symbols BTC/USDT").code == 0
        outcome = cli("doctor --json")
        assert (outcome.code, results(outcome)["feed binance"], results(outcome)["feed okx"]) == (1, "failed", "ok")
        web.faults.clear()
        assert cli("doctor").code == 0
        assert not Path("state").exists()

    def test_it_finds_a_bad_account_a_damaged_model_and_a_clock_that_went_back(self, cli):
        configure(one=RANDOM)
        run_live("2099-01-05 15:00")
        query("UPDATE setting SET model = 'gone'")
        configure(one=RANDOM, two=f'{RANDOM}, symbols = ["C"]')
        found = results(cli("doctor --json"))
        assert {name for name, result in found.items() if result == "failed"} == {"account two", "clock", "models"}
        assert found["account one"] == "warning"  # its files end long ago


class TestBackup:
    def test_a_restored_desk_goes_on_as_if_it_had_never_stopped(self, cli):
        configure(one=RANDOM)
        assert cli("run --from 2016-01-04 --to 2016-01-15").code == cli("backup copy.tar.gz").code == cli(RUN).code == 0
        record = whole_record()
        replaced = cli("restore copy.tar.gz --json").json["replaced"]
        assert cli("status --json").json["accounts"]["one"]["last_bar"] == "2016-01-15"
        assert cli(RUN).code == 0
        assert whole_record() == whole_record(replaced) == record
        assert cli("backup copy.tar.gz").refused("exists already")

    def test_a_bad_backup_or_a_running_daemon_leaves_the_state_as_it_is(self, cli, monkeypatch):
        monkeypatch.setattr("paperdesk.storage.database._LOCK_SECONDS", 0.1)
        configure(one=RANDOM)
        outcomes = []
        run_live(
            "2016-01-04 15:00", "2016-01-04 21:00", lambda: outcomes.extend(map(cli, ["backup a.tgz", "restore a.tgz"]))
        )
        assert outcomes[1].refused("Another daemon")
        Path("cut.tgz").write_bytes(Path("a.tgz").read_bytes()[:-6])
        with tarfile.open("escaping.tgz", "w:gz") as archive:
            archive.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
        for file in ("cut.tgz", "escaping.tgz", "config.toml"):
            assert cli(f"restore {file}").refused(file, "damaged, or not a backup")
        assert query("SELECT count(*) FROM step") == [(1,)]
        assert not list(Path("state").glob("replaced*")) + list(Path().glob("outside"))


class TestAccounts:
    def test_a_running_daemon_obeys_reset_and_archive(self, cli):
        configure(one=RANDOM, two=RANDOM)
        run_live(
            "2016-01-04 15:00", "2016-01-05 21:00", lambda: [cli("accounts reset one"), cli("accounts archive two")],
            "2016-01-06 15:00", "2016-01-06 21:00",
        )  # fmt: skip
        run_live("2016-01-07 21:00")
        counted = "SELECT substr(name, 1, 4), count(*) FROM step JOIN account ON id = account_id GROUP BY id"
        assert query(counted) == [("one@", 2), ("two", 2), ("one", 2)]
        assert list(cli("status --json").json["accounts"]) == ["one"]
        assert len(cli("status --all --json").json["accounts"]) == 3
        assert cli("pause two").refused("archived")

    def test_reset_is_the_way_out_of_a_refused_edit(self, cli):
        configure(one=RANDOM)
        assert cli(RUN).code == 0
        configure(one=f"{RANDOM}, cash = 5000")
        assert cli(RUN).refused("accounts reset one")
        assert cli("accounts reset one").code == 0
        assert cli(RUN, "--json").json["accounts"]["one"]["equity"] < 10_000


def test_the_user_hears_once_of_a_break_once_of_its_end_and_once_a_day(cli, inbox):
    setting, messages = inbox.setting, inbox.messages
    configure(extra=f"backup.enabled = false\n{setting}", one='agent = "hold", market = "us"')
    save(bars_of({"A": [10]}))
    run_live("2016-01-05 12:00", "2016-01-05 21:30", "2016-01-06 01:00", "2016-01-06 02:00")
    run_live("2016-01-06 03:00", lambda: save(bars_of({"A": [10, 10]})), "2016-01-06 04:00", "2016-01-06 05:00")
    assert [(message["title"], message["message"][:24]) for message in messages] == [
        ("paperdesk: one", "waiting: the bar that cl"),
        ("paperdesk: daily digest", "one (hold)\nIt has 100,00"),
        ("paperdesk: one", "recovered"),
    ]
    assert results(cli("doctor --notify --json"))["notify"] == "ok"
    assert "test" in messages[-1]["message"]


def test_a_full_disk_is_told_once_and_trading_goes_on_after_it(cli, inbox, monkeypatch):
    class Full(sqlite3.Connection):
        is_full = False

        def __exit__(self, *error):
            if Full.is_full:
                self.rollback()
                raise sqlite3.OperationalError("database or disk is full")
            return super().__exit__(*error)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Full))
    fill, free = (partial(setattr, Full, "is_full", state) for state in (True, False))
    configure(extra=f"{inbox.setting}\nnotify.digest_at = 14:00:00", one='agent = "hold", market = "us"')
    save(bars_of({"A": [10]}))
    late = [f"2016-01-06 0{hour}:00" for hour in range(1, 5)]
    run_live(
        "2016-01-05 15:00",
        fill,
        *late,
        lambda: save(bars_of({"A": [10, 10]})),
        "2016-01-06 05:00",
        free,
        "2016-01-06 06:00",
    )
    assert [message["message"][:24] for message in inbox.messages] == [
        "the ledger cannot be wri",
        "the ledger can be writte",
    ]
    assert query("SELECT count(*) FROM step") == [(1,)]


def test_secrets_reach_neither_the_ledger_nor_any_message(cli):
    Path("mine.py").write_text(
        "import paperdesk\n"
        "class Mine(paperdesk.Agent):\n"
        "  class Params(paperdesk.Agent.Params):\n"
        "    api_key: str\n"
        "  def decide(self, market, account):\n"
        "    raise ValueError(f'{len(self.params.api_key)}: {self.params.api_key} at https://x.example/?t=also-hush')\n"
    )
    configure(one='agent = "mine.py:Mine", market = "us", params.api_key = "hush-hush"')
    outcome = cli(RUN)
    assert "9: *** at https://***" in outcome.err
    assert "hush" not in outcome.out + outcome.err + str([file.read_bytes() for file in Path("state").glob("desk*")])
    for setting in ('notify.urls = ["nothing-hush"]', "notify.urls = { a = 'hush' }"):
        configure(extra=setting, one=RANDOM)
        assert (refusal := cli(RUN)).refused("notify.urls")
        assert "hush" not in refusal.err


def test_the_watchdog_starves_while_a_fetch_is_stuck(cli, monkeypatch):
    told = []
    monkeypatch.setenv("WATCHDOG_USEC", "1")
    monkeypatch.setattr(Systemd, "notify", lambda self, message: told.append(message))
    configure(one=f'{RANDOM}, series = "history"')

    def stick():
        monkeypatch.setattr(polling.PollingThreads, "is_stuck", True)
        told.append("stuck")

    run_live("2016-01-04 15:00", stick, "2016-01-04 15:01", "2016-01-04 15:02")
    assert told == ["READY=1", "WATCHDOG=1", "stuck", "STOPPING=1"]
