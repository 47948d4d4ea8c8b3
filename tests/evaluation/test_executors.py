"""Other processes, and a real Dask scheduler on loopback, give what this process gives."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.evaluation.conftest import FOLLOWER, diary


def killing():
    return f"--set diary={Path('diary').absolute()} --set stops_at=2 --set stop={signal.SIGKILL}"


def figures(result):
    return {key: value for key, value in result.items() if key != "params"}


def test_processes_give_the_same_although_one_is_killed(desk):
    expected = desk(f"evaluate {FOLLOWER} --json").json
    assert figures(desk(f"evaluate {FOLLOWER} --json --jobs 2 {killing()}").json) == figures(expected)
    assert len(diary()) == 4 + 1
    assert str(os.getpid()) not in {process for process, *_ in diary()}


def test_no_process_outlives_a_killed_command(desk):
    Path("killer.py").write_text(
        "import os, time\nfrom paperdesk import Agent\n"
        "class Killer(Agent):\n"
        "    def decide(self, market, account):\n"
        "        os.kill(int(open('pid').read()), 9)\n"
        "        time.sleep(600)\n"
    )
    command = "evaluate killer.py:Killer --data bars.parquet --market us --folds 2 --jobs 2"
    program = Path(sys.executable).with_name("paperdesk")
    with subprocess.Popen([program, *command.split()], stdout=PIPE, stderr=PIPE) as process:
        Path("pid").write_text(str(process.pid))
        process.communicate(timeout=120)  # the pipes stay open for as long as a worker lives
    assert process.returncode == -signal.SIGKILL


@pytest.fixture
def cluster(tmp_path_factory):
    """Its workers run in a folder where the agent's file is not."""
    distributed = pytest.importorskip("distributed")
    home, dask = tmp_path_factory.mktemp("cluster"), Path(sys.executable).with_name("dask")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "found"]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen([dask, *command, *local], cwd=home, stderr=subprocess.DEVNULL) for command in commands
    ]
    try:
        with distributed.Client(scheduler_file=str(home / "found"), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((home / "found").read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_cluster_gives_the_same_although_a_worker_is_lost(desk, cluster):
    expected = desk(f"evaluate {FOLLOWER} --json").json
    assert figures(desk(f"evaluate {FOLLOWER} --json --cluster {cluster} {killing()}").json) == figures(expected)
    assert len(diary()) == 4 + 1
    assert len({process for process, *_ in diary()} - {str(os.getpid())}) == 2

    tune = f"tune {FOLLOWER} --trials 4 --json"
    assert desk(f"{tune} --out there --cluster {cluster}").json["search"] == desk(f"{tune} --out here").json["search"]
    Path("orders.csv").write_text("time,symbol,weight\n2016-02-01,A,1\n2016-09-01,A,-1\n")
    script = "evaluate scripted --data bars.parquet --market us --set file=orders.csv --json"
    assert desk(f"{script} --cluster {cluster}").json == desk(script).json


def test_an_unreachable_cluster_is_refused_with_the_fix(desk, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("paperdesk.evaluation.dask_executor._CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert desk(f"evaluate {FOLLOWER} --cluster {address}").refused(address, "dask scheduler")
