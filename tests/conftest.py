import json
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pandas as pd
import pytest
import structlog
from paperdesk.cli.main import main
from paperdesk.daemon.runtime.guard import PluginGuard
from paperdesk.daemon.supervision import supervisor
from paperdesk.daemon.supervision.protocol import Link

from paperdesk import processes
from paperdesk.redaction import known_secrets
from tests.feeds.standins import StandIns

SHARED = Path(__file__).parents[2] / "shared" / "data"

# A shell's background job inherits an ignored Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.getbasetemp() / f"home-{uuid4().hex}"
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))


@pytest.fixture
def real_data():
    if not SHARED.is_dir():
        pytest.skip("the real market data is not beside this checkout")
    return SHARED


@pytest.fixture
def web():
    """Loopback stand-ins for every service, which all requests then go to."""
    with StandIns() as stand_ins:
        yield stand_ins


@pytest.fixture
def forked(monkeypatch):
    """Makes background processes fork, so that they need not import everything again."""
    monkeypatch.setattr(processes, "PROCESSES", multiprocessing.get_context("fork"))


@pytest.fixture
def set_clock(monkeypatch):
    """Moves the wall clock, which keeps running from there."""
    real = time.time

    def move(text):
        shift = pd.Timestamp(text).timestamp() - real()
        monkeypatch.setattr(time, "time", lambda: real() + shift)

    return move


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """Exit 2, with one line that has all of these words."""
        assert self.code == 2, self
        assert not self.out
        (line,) = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        assert all(word in line for word in words), line
        return True


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `paperdesk` in this process, in an empty folder and a terminal of 80 columns."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    # A fork of this process would have to load the compiled code again, and could not be patched or captured.
    monkeypatch.setattr(supervisor, "supervise", lambda work, stop, *_: work(PluginGuard(Link(stop=stop))))
    for name in [name for name in os.environ if name.startswith("PAPERDESK_") or name == "FORCE_COLOR"]:
        monkeypatch.delenv(name)
    # Starting a process would add seconds to each long rehearsal. The tests of verdicts remove this.
    monkeypatch.setenv("PAPERDESK_VERDICTS__BACKTEST", "false")

    def run(command, *more):
        known_secrets.clear()  # as in a new process
        monkeypatch.setattr(sys, "argv", ["paperdesk", *command.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    yield run
    known_secrets.clear()
    structlog.reset_defaults()
