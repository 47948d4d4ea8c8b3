"""Whatever an agent or a feed does, only its own accounts stop."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from paperdesk.daemon.supervision import supervisor
from paperdesk.daemon.supervision.blame import Death
from paperdesk.daemon.supervision.protocol import STEP, PluginCall
from paperdesk.storage.database import daemon_is_up

from paperdesk import InputError
from paperdesk.loading import clear_plugin_cache
from tests.daemon.broken_desk import CAUGHT, CAUGHT_FEEDS, FATAL, FATAL_FEEDS, books_of, misreported, write_desk
from tests.daemon.helpers import configure, query, run_live, save
from tests.markets import bars_of, walks

PAPERDESK = [sys.executable, "-m", "paperdesk.cli"]
JANUARY, FEBRUARY = "run --from 2024-01-02 --to 2024-01-31", "run --from 2024-01-02 --to 2024-02-29"
HOLD = 'agent = "hold", market = "us"'


def command(line):
    """Runs `paperdesk` in a process of its own, and so with its supervisor."""
    return subprocess.run([*PAPERDESK, *line.split()], capture_output=True, text=True, timeout=600, check=False)


def accounts(cli):
    return cli("status --json").json["accounts"]


def books_alone(cli, monkeypatch, run):
    write_desk()
    monkeypatch.setenv("PAPERDESK_STATE_DIR", "alone")
    assert cli(run).code == 0
    steps, entries = books_of("sound", "alone")
    assert entries
    return steps, entries


def test_nonsense_from_a_hook_or_a_feed_stops_only_its_own_account(cli, monkeypatch):
    write_desk(CAUGHT, CAUGHT_FEEDS)
    assert cli(JANUARY).code == 1
    assert misreported(accounts(cli), CAUGHT, "halted") == misreported(accounts(cli), CAUGHT_FEEDS, "stale") == {}
    assert {accounts(cli)[name]["last_bar"] for name in ["sound", "risk:dict", "state:none"]} == {"2024-01-31"}
    assert accounts(cli)["decide:odd_note"]["positions"] == {"SIMA": 1}
    assert cli("status").code == cli("log").code == cli("verify").code == 0

    Path("mended").touch()
    assert [cli("resume", name).code for name in CAUGHT] == [0] * len(CAUGHT)
    assert cli(FEBRUARY).code == cli("verify").code == 0
    assert books_of("sound") == books_alone(cli, monkeypatch, FEBRUARY)


@pytest.mark.slow
def test_one_run_outlives_crashes_hangs_and_leaks(cli, monkeypatch):
    agents = {name: FATAL[name] for name in ("decide:segfault", "decide:sleep_with_gil", "decide:slow_leak")}
    feeds = {name: FATAL_FEEDS[name] for name in ["BrokenFeed:init:abort"]}
    Path("dies.py").write_text("import os\nos._exit(0)")
    importing = 'accounts.importing = { agent = "dies.py:Any", feed = "sim", market = "us" }'
    write_desk([*agents, "decide:meddle", "decide:kill_twice"], feeds, more=importing)
    run = command(f"{JANUARY} --json")
    assert (run.returncode, "Traceback" in run.stderr) == (1, False), run.stderr
    found = json.loads(run.stdout)["accounts"]
    agents["importing"] = "exited with code 0 (at dies.py:2)"
    assert misreported(found, agents, "halted") == misreported(found, feeds, "stale") == {}
    assert {found[name]["state"] for name in ("sound", "decide:meddle", "decide:kill_twice")} == {"trading"}
    assert found["decide:segfault"]["positions"] == {"SIMA": 1}
    assert {name for (name,) in query("SELECT account FROM notice WHERE message LIKE 'halted%'")} == set(agents)
    assert len(query("SELECT 1 FROM notice WHERE message LIKE 'halted%'")) == len(agents)
    assert books_of("sound") == books_alone(cli, monkeypatch, JANUARY)


SUPERVISED = """
import json, sys, threading, time
from paperdesk.daemon.runtime.guard import AgentFault
from paperdesk.daemon.supervision.protocol import STEP, PluginCall
from paperdesk.daemon.supervision.supervisor import supervise
from broken import ACTIONS

def work(guard):
    for name in sys.argv[1:]:
        call = PluginCall("account", name, STEP, 1 if "sleep" in name else 60, 0.1)
        if call.key not in guard.faults:
            guard.call(ACTIONS[name], call)
            guard.call(lambda: [time.sleep(0.05) for _ in range(10**4)], PluginCall("account", "other", STEP, 4, 0.1))
    return {fault.call.name: [fault.cause, fault.is_blamed] for fault in guard.faults.values()}

print(json.dumps(supervise(work, threading.Event())))
"""


COMPILING = """
import threading, time
from numba import njit
from numba.extending import overload
from paperdesk.daemon.supervision.protocol import STEP, PluginCall
from paperdesk.daemon.supervision.supervisor import supervise

def slow_to_compile(): ...

@overload(slow_to_compile)
def implementation():
    time.sleep(1.5)
    return lambda: 1

def work(guard):
    steps = {"compiles": njit(lambda: slow_to_compile()), "sleeps": lambda: time.sleep(60)}
    for name, step in steps.items():
        if (call := PluginCall("account", name, STEP, 1)).key not in guard.faults:
            guard.call(step, call)
    return [fault.call.name for fault in guard.faults.values()]

print(*supervise(work, threading.Event()))
"""


@pytest.mark.slow
def test_compiling_does_not_count_toward_an_agents_timeout():
    run = subprocess.run([sys.executable, "-c", COMPILING], capture_output=True, text=True, timeout=600, check=True)
    assert run.stdout.split() == ["sleeps"]


@pytest.mark.slow
def test_each_death_is_traced_to_its_cause_while_another_agent_works(cli):
    words = {
        "overflow": "SIGSEGV",
        "c_exit": "code 7",
        "sleep": "within 1 s (at broken.py:",
        "sudden_leak": "0.2 GB",
        "thread_segfault": "own, it crashed with SIGSEGV",
        "thread_exit": "own, it exited with code 0",
        "kill": "killed by SIGKILL 5 times",
    }
    if sys.platform == "linux":
        words |= {"thread_gil": "hung in compiled code", "thread_leak": "0.05 GB"}
    write_desk()
    run = subprocess.run([sys.executable, "-c", SUPERVISED, *words], capture_output=True, timeout=600, check=True)
    faults = json.loads(run.stdout)
    assert faults.keys() == words.keys()
    assert {name: cause for name, (cause, _) in faults.items() if words[name] not in cause} == {}
    assert [name for name, (_, is_blamed) in faults.items() if not is_blamed] == ["kill"]


def test_verify_outlives_an_agent_whose_thread_crashes_or_that_has_begun_to_crash(cli):
    write_desk(["decide:awaited_segfault", "prepare:abort"])
    Path("mended").touch()
    assert cli(JANUARY).code == 0
    Path("mended").unlink()
    found = json.loads(command("verify --json").stdout)["accounts"]
    assert [name for name, audit in found.items() if not audit["ok"]] == ["prepare:abort"]
    assert "SIGABRT" in str(found["prepare:abort"]["difference"])


def test_kills_that_let_the_desk_progress_hold_nobody_and_others_end_the_run():
    judge, call = supervisor._Judge(), PluginCall("account", "one", STEP)
    assert not any(judge.fault_behind(Death("killed", None, call, bar // 4, True), 1) for bar in range(100))
    with pytest.raises(InputError, match="10 times in a row"):
        for _ in range(10):
            judge.fault_behind(Death("killed", None, None, 0, True), 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_during_start_up_ends_both_processes_quietly(cli, number):
    Path("slow.py").write_text("import ctypes\nopen('importing', 'w').close()\nctypes.PyDLL(None).sleep(600)")
    configure(one='agent = "slow.py:Any", market = "us"')
    with subprocess.Popen([*PAPERDESK, "run"], stderr=subprocess.PIPE) as daemon:
        while not (workers := psutil.Process(daemon.pid).children()):
            time.sleep(0.01)
        while number == signal.SIGKILL and not Path("importing").exists():
            time.sleep(0.01)
        for pid in [daemon.pid, workers[0].pid] if number == signal.SIGINT else [daemon.pid]:
            os.kill(pid, number)
        assert daemon.communicate(timeout=100)[1] == b""  # the pipe ends only with the worker
    assert daemon.returncode == (-number if number == signal.SIGKILL else 0)
    assert not daemon_is_up(Path("state"))


@pytest.mark.parametrize("content", [None, b"", b"\xff\0garbage"])
def test_a_file_that_is_unreadable_at_a_restart_holds_up_its_account_until_it_is_back(cli, content):
    bars = bars_of(walks(0, 60), volume=1e6)
    save(bars)
    own = 'feeds.own = { plugin = "files", path = "own.csv" }\naccounts.two = { feed = "own", %s }'
    configure(extra=own % HOLD, one=HOLD)
    bars.to_csv("own.csv", index=False)
    run_live("2016-01-04 15:00", "2016-01-05 21:00")
    Path("own.csv").unlink() if content is None else Path("own.csv").write_bytes(content)
    seen = []
    run_live(
        "2016-01-06 21:00", lambda: seen.extend(accounts(cli).values()),
        lambda: bars.to_csv("own.csv", index=False), "2016-01-07 21:00",
    )  # fmt: skip
    assert {(each["state"], each["last_bar"]) for each in seen} == {("trading", "2016-01-06"), ("stale", "2016-01-05")}
    assert books_of("two") == books_of("one")


def test_an_account_opened_while_its_file_is_missing_takes_that_files_currency(cli):
    coins = 'feeds.own = { plugin = "files", path = "own.csv" }\naccounts.coins = { feed = "own", %s }'
    save(bars_of(walks(0, 60)))
    configure(extra=coins % 'agent = "hold", market = "crypto"', one=HOLD)
    assert cli("run --from 2016-01-04 --to 2016-01-08").code == 1
    bars_of(walks(0, 60, ["ETH/BTC"])).to_csv("own.csv", index=False)
    assert cli("run --from 2016-01-04 --to 2016-01-08").code == cli("verify").code == 0
    assert accounts(cli)["coins"]["currency"] == "BTC"


def test_a_plugin_that_has_gone_halts_an_old_account_and_refuses_an_edited_one(cli):
    mine = 'accounts.mine = { agent = "mine.py:Mine", feed = "sim", market = "us"%s }'
    Path("mine.py").write_text("import paperdesk\nclass Mine(paperdesk.Agent):\n def decide(self, *_): pass")
    write_desk(more=mine % "")
    assert cli(JANUARY).code == 0
    Path("mine.py").unlink()
    clear_plugin_cache()
    assert cli(FEBRUARY).code == 1
    assert "There is no file" in accounts(cli)["mine"]["why"]
    assert accounts(cli)["sound"]["last_bar"] == "2024-02-29"
    checks = json.loads(cli("doctor --json").out)["checks"]
    assert [check["name"] for check in checks if check["result"] == "failed"] == ["account mine"]
    write_desk(more=mine % ", slippage = 3")
    assert cli(FEBRUARY).refused("accounts.mine", "There is no file")
    write_desk(more="feeds.sim.sead = 1")
    assert cli(FEBRUARY).refused("feeds.sim", "Did you mean 'seed'")


@pytest.mark.parametrize("name", ["risk:dict", "history:fraction", "features:short", "decide:dict"])
def test_replay_refuses_the_same_nonsense_in_the_same_words(cli, name):
    write_desk()
    save(bars_of(walks(0, 20)))
    at, does = name.split(":")
    assert cli(f"replay broken.py:Broken --data data --market us --set at={at} --set does={does}").refused(CAUGHT[name])
