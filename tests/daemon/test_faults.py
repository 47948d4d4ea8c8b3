"""Kills, a full disk, a held lock, damaged files and a clock that jumps."""

import json
import resource
import sqlite3
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from paperdesk.storage import database

from tests.daemon.helpers import Until, configure_echo, query, run_live, whole_record, write_model

pytestmark = pytest.mark.usefixtures("forked")
JANUARY = "run --from 2022-01-03 --to 2022-01-31"


@pytest.mark.slow
def test_a_few_kills_in_each_phase_of_a_desk_with_all_five_agents():
    command = [sys.executable, "-m", "benchmarks.kills", "12"]
    ordeal = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert ordeal.returncode == 0, ordeal.stdout + ordeal.stderr
    summary = json.loads(ordeal.stdout)
    assert set(summary["kills"]) >= {"step", "fetch", "training", "promotion", "backup", "migration"}
    assert [audit["fills"] > 0 for audit in summary["verify"].values()] == [True] * 6
    assert summary["promotions"] >= 5


@pytest.fixture
def model(cli):
    configure_echo('model = "model"\nretrain.every_days = 90', flips_on="2021-01-04")
    return write_model("model", 1.0)


def assert_as_if_undisturbed(cli, monkeypatch, *times):
    assert cli("verify").code == 0
    monkeypatch.setenv("PAPERDESK_STATE_DIR", "calm")
    run_live(*times)
    calm, record = whole_record("calm"), whole_record()
    for steps in (calm["step"], record["step"]):
        steps[:] = [step[:-1] for step in steps]  # whether it was caught up
    assert record == calm
    assert record["entry"]


def test_a_disk_that_really_takes_no_more(cli, model, monkeypatch):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill, free = (partial(resource.setrlimit, resource.RLIMIT_FSIZE, limit) for limit in ((1, usual[1]), usual))
    steps = []
    try:
        run_live(
            "2022-01-03 15:00", "2022-01-04 21:00", fill, "2022-01-05 21:00", "2022-01-06 21:00", free,
            lambda: steps.extend(query("SELECT count(*) FROM step")), "2022-01-07 21:00",
        )  # fmt: skip
    finally:
        free()
    assert steps == [(2,)]
    assert_as_if_undisturbed(cli, monkeypatch, "2022-01-03 15:00", "2022-01-07 21:00")


def test_a_lock_that_is_held_over_a_verdict_delays_the_promotion(cli, model, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)
    run_live("2022-01-03 15:00")
    other = sqlite3.connect("state/desk.sqlite", isolation_level=None, check_same_thread=False)
    promoted = partial(query, "SELECT verdict FROM challenge WHERE verdict NOTNULL")
    run_live(
        "2022-04-04 21:00", partial(other.execute, "BEGIN IMMEDIATE"),
        Until(lambda: len(list(Path("state/models").iterdir())) == 2), "2022-04-04 21:01", other.close,
        Until(promoted), "2022-04-06 21:00",
    )  # fmt: skip
    assert (promoted(), query("SELECT origin FROM setting")) == ([("promoted",)], [("config",), ("promotion",)])
    assert cli("verify").code == 0


@pytest.mark.parametrize("jumps", [["2021-06-01 12:00", "2022-01-04 21:00"], ["2022-01-06 21:00", "2022-01-05 21:00"]])
def test_a_clock_that_jumps_loses_and_doubles_nothing(cli, model, monkeypatch, jumps):
    run_live("2022-01-03 15:00", "2022-01-04 21:00", *jumps)
    run_live(jumps[0], "2022-01-05 21:00", "2022-01-07 21:00")
    assert_as_if_undisturbed(cli, monkeypatch, "2022-01-03 15:00", "2022-01-07 21:00")


def test_what_was_stamped_while_the_clock_was_far_ahead_does_not_wait_for_that_time(cli, model):
    run_live("2022-01-03 15:00", "2022-01-04 21:00")
    configure_echo('model = "model"\nslippage = 7')
    run_live("2022-01-04 22:00")
    query("UPDATE setting SET since = since + 9e7 WHERE id = 2")
    assert cli("flatten one").code == 0
    query("UPDATE command SET given_at = 4e9")
    run_live("2022-01-05 12:00", "2022-01-06 21:00")
    assert not cli("positions --json").json
    assert query("SELECT setting_id FROM step") == [(1,), (1,), (2,), (2,)]


@pytest.mark.parametrize("mend", ["models rollback one", "models add one better"])
def test_a_damaged_model_holds_up_its_own_account_until_it_is_mended(cli, model, mend):
    with Path("config.toml").open("a") as config:
        config.write('\n[accounts.two]\nagent = "hold"\nfeed = "sim"\nmarket = "us"')
    better = write_model("better", -1.0)
    assert cli("run --from 2022-01-03 --to 2022-01-05").code == cli("models promote one better --force").code == 0
    Path(f"state/models/{better}/weights.safetensors").write_bytes(b"\0" * 80)
    assert cli(JANUARY).code == 1
    one, two = cli("status --json").json["accounts"].values()
    assert (one["last_bar"], two["last_bar"]) == ("2022-01-05", "2022-01-31")
    assert "is damaged" in one["why"]
    assert cli(mend).code == cli(JANUARY).code == cli("verify").code == 0
    assert cli("why one --json").json["model"] == (model if "rollback" in mend else better)


@pytest.mark.parametrize("damage", [slice(0, 100), slice(4096, None)])
def test_a_damaged_ledger_is_refused_and_a_backup_goes_on_to_the_same_books(cli, model, damage):
    assert cli("run --from 2022-01-03 --to 2022-01-12").code == cli("backup copy.tgz").code == cli(JANUARY).code == 0
    record, ledger = whole_record(), Path("state/desk.sqlite")
    content = bytearray(ledger.read_bytes())
    content[damage] = b"\xff" * len(content[damage])
    ledger.write_bytes(content)
    for command in (JANUARY, "status", "verify", "models list", "backup again.tgz"):
        assert cli(command).refused("is damaged", "backup")
    assert ledger.read_bytes() == content
    assert cli("restore copy.tgz").code == cli(JANUARY).code == 0
    assert whole_record() == record
