"""One `paperdesk run` with every broken agent and feed beside a sound account, which must trade as it does alone.

python -m benchmarks.isolation [rehearsal] [live]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import pandas as pd
import psutil
from paperdesk.daemon.control import send_command
from paperdesk.daemon.queries.status import status_report

from tests.daemon.broken_desk import CAUGHT, CAUGHT_FEEDS, FATAL, FATAL_FEEDS, books_of, misreported, write_desk
from tests.daemon.helpers import query, run_live

from .harness import PAPERDESK, finish, report

SPAN = ["--from", "2024-01-02", "--to", "2024-03-28"]
COINS = 'market = "crypto", interval = "15s", symbols = ["SIMA/USDT"]'
_LIVE_AGENTS = """risk:dict history:fraction state:none decide:odd_note features:short init:sys_exit
decide:segfault decide:sleep_with_gil decide:sudden_leak decide:thread_segfault"""
_LIVE_FEEDS = "BrokenFeed:fetch:raise BrokenFeed:fetch:sleep BrokenService:fetch:segfault"


def accounts() -> dict:
    return status_report(Path("state"))["accounts"]


def report_faults(what: str, agents: dict[str, str], feeds: dict[str, str]) -> None:
    found = accounts()
    wrong = misreported(found, agents, "halted") | misreported(found, feeds, "stale")
    restarts = query("SELECT count(*) FROM notice WHERE message LIKE 'restarted%'")[0][0]
    detail = f"{len(agents)} agents, {len(feeds)} feeds, {restarts} restarts. {wrong or ''}"
    report(f"{what}: faults that `status` misreports", detail, len(wrong), 0, at_most=True, unit="")


def report_verify(what: str) -> None:
    run = subprocess.run([*PAPERDESK, "verify", "--json"], capture_output=True, check=False)
    failed = {name: audit for name, audit in json.loads(run.stdout)["accounts"].items() if not audit["ok"]}
    report(f"{what}: accounts that fail `verify`", str(failed or "none"), len(failed), 0, at_most=True, unit="")


def rehearsal() -> None:
    write_desk(CAUGHT | FATAL, CAUGHT_FEEDS | FATAL_FEEDS)
    with Path("log").open("w") as log:
        subprocess.run([*PAPERDESK, "run", *SPAN], stdout=log, stderr=log, check=False)
    report_faults("Rehearsal", CAUGHT | FATAL, CAUGHT_FEEDS | FATAL_FEEDS)
    report_verify("Rehearsal")
    write_desk(more='state_dir = "alone"')
    subprocess.run([*PAPERDESK, "run", *SPAN], capture_output=True, check=True)
    steps, fills = books = books_of("sound")
    detail = f"{len(steps)} steps and {len(fills)} entries"
    report("Rehearsal: the sound books are as alone", detail, books == books_of("sound", "alone"), 1, unit="")


def live() -> None:
    agents = {name: (CAUGHT | FATAL)[name] for name in _LIVE_AGENTS.split()}
    feeds = {name: (CAUGHT_FEEDS | FATAL_FEEDS)[name] for name in _LIVE_FEEDS.split()}
    write_desk(agents, feeds, COINS)
    with Path("log").open("w") as log, subprocess.Popen([*PAPERDESK, "run"], stderr=log) as daemon:

        def wait_until(holds: Callable[[dict], bool]) -> None:
            deadline = time.monotonic() + 600
            while not ((found := accounts()) and holds(found)) and time.monotonic() < deadline:
                assert daemon.poll() is None, Path("log").read_text()
                time.sleep(3)

        try:
            wait_until(lambda found: not (misreported(found, agents, "halted") or misreported(found, feeds, "stale")))
            report_faults("Live", agents, feeds)
            memory = psutil.Process(daemon.pid).memory_full_info()
            detail = f"{memory.rss / 1e6:.0f} MB with what it shares"
            report("The supervisor's own memory", detail, memory.uss / 1e6, 50, at_most=True, unit=" MB")
            Path("mended").touch()
            for name in agents:
                send_command(Path("state"), name, "resume")
            wait_until(lambda found: all(each["state"] == "trading" for each in found.values()))
            stopped = {name: each["why"] for name, each in accounts().items() if each["state"] != "trading"}
            report("Live: accounts still stopped once mended", str(stopped), len(stopped), 0, at_most=True, unit="")
        finally:
            daemon.terminate()
    assert daemon.returncode == 0, Path("log").read_text()
    report_verify("Live")

    # Alone on the real clock it would begin on another bar, so it runs on a scripted one over the same times.
    steps, _ = books_of("sound")
    ((started_at,),) = query("SELECT started_at FROM account WHERE name = 'sound'")
    first, last = (str(pd.Timestamp(seconds, unit="s")) for seconds in (started_at, steps[-1][0] + 15))
    write_desk(market=COINS, more='state_dir = "alone"')
    run_live(first, last)
    detail = f"{len(steps)} steps from {first} to {last}"
    report("Live: the sound books are as alone", detail, books_of("sound") == books_of("sound", "alone"), 1, unit="")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["rehearsal", "live"]:
        with tempfile.TemporaryDirectory(prefix="paperdesk-isolation-") as folder, chdir(folder):
            {"rehearsal": rehearsal, "live": live}[part]()
    finish()
