"""Sends SIGKILL to `paperdesk run` itself: to its supervisor, its worker or its whole group, at seeded instants.

The record must be that of a desk which was never killed, and no agent may be blamed.

python -m benchmarks.command_kills [KILLS] [SEED]
"""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import date, timedelta
from itertools import cycle
from pathlib import Path

import psutil
from paperdesk.daemon.settings import Config
from paperdesk.storage.database import DATABASE, daemon_is_up

from .harness import PAPERDESK
from .kills import FIRST, desk_in, record_of

_EXTENSION = timedelta(days=35)
_SHARE_IN_START_UP = 0.2
_MAX_STEPS_SPARED = 30


def count(config: Config, rows: str) -> int:
    uri = f"file:{config.state_dir / DATABASE}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as ledger:  # none is there yet
        return ledger.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
    return 0


def start(config: Config, last: date) -> subprocess.Popen:
    command = [*PAPERDESK, "run", "--config", config.path, "--from", str(FIRST), "--to", str(last)]
    with (config.folder / "log").open("a") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def wait_for_instant(daemon: subprocess.Popen, config: Config, draw: random.Random) -> None:
    """Return in the start-up, or a few milliseconds after some more steps, or when the rehearsal has ended."""
    if draw.random() < _SHARE_IN_START_UP:
        time.sleep(draw.uniform(0.2, 3))
        return
    enough = count(config, "step") + draw.randint(1, _MAX_STEPS_SPARED)
    while daemon.poll() is None and count(config, "step") < enough:
        time.sleep(0.02)
    time.sleep(draw.uniform(0, 0.02))


def kill(daemon: subprocess.Popen, target: str) -> bool:
    """Return whether the target was still there to kill."""
    workers = psutil.Process(daemon.pid).children() if daemon.poll() is None else []
    if not workers:
        return False
    with suppress(ProcessLookupError):
        os.kill({"supervisor": daemon.pid, "worker": workers[0].pid, "group": -daemon.pid}[target], signal.SIGKILL)
        return True
    return False


def kill_again_and_again(config: Config, wanted: int, seed: int) -> tuple[Counter[str], date]:
    """Return the kills by target, and the rehearsal's last date, which moves on whenever it has been reached."""
    draw, kills, last = random.Random(seed), Counter[str](), FIRST + _EXTENSION
    daemon = start(config, last)
    try:
        for target in cycle(["worker", "supervisor", "group"]):
            if kills.total() >= wanted:
                break
            wait_for_instant(daemon, config, draw)
            is_killed = kill(daemon, target)
            kills[target] += is_killed
            if is_killed and target != "worker":
                daemon.wait()
            if daemon.poll() is None:
                continue
            assert daemon.returncode in (0, -signal.SIGKILL), (config.folder / "log").read_text()
            deadline = time.monotonic() + 5
            while daemon_is_up(config.state_dir):
                assert time.monotonic() < deadline, "the worker has outlived its supervisor"
            last += _EXTENSION * (daemon.returncode == 0)
            daemon = start(config, last)
        assert daemon.wait() == 0, (config.folder / "log").read_text()
    finally:
        daemon.kill()
    return kills, last


def main(kills: int = 60, seed: int = 0) -> bool:
    with tempfile.TemporaryDirectory(prefix="paperdesk-kills-") as scratch:
        calm, killed = desk_in(Path(scratch, "calm")), desk_in(Path(scratch, "killed"))
        done, last = kill_again_and_again(killed, kills, seed)
        assert start(calm, last).wait() == 0, (calm.folder / "log").read_text()
        record, expected = record_of(killed), record_of(calm)
        verify = subprocess.run([*PAPERDESK, "verify", "--config", killed.path], capture_output=True, check=False)
        summary = {
            "kills": done,
            "steps": count(killed, "step"),
            "differing": [table for table in record if record[table] != expected[table]],
            "blamed": count(killed, "notice WHERE level = 'error'") + count(killed, "account WHERE fault NOTNULL"),
            "verify": verify.returncode == 0,
        }
    print(json.dumps(summary, indent=2))
    return summary["verify"] and not summary["differing"] and not summary["blamed"]


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
