"""The daemon as a process on the real clock, with loopback stand-ins for its services."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from paperdesk.market.times import DAY, label_text
from tests.daemon.helpers import assert_same_books, query
from tests.feeds.standins import ticking

CONFIG = """
[feeds]
binance = { plugin = "ccxt", exchange = "binance", pause = 0, timeout = 1, settle = 0, patience = 1 }
yahoo = { plugin = "yahoo", pause = 0, timeout = 60 }
akshare = { plugin = "akshare", pause = 0 }
wire = { plugin = "rss", urls = ["https://wire.example/rss?token=hush-hush"], names = { "BTC/USDT" = ["Bitcoin"] } }

[accounts]
coins = { agent = "random", feed = "binance", news = "wire", market = "crypto", interval = "1s", symbols = "BTC/USDT" }
stocks = { agent = "hold", feed = "yahoo", market = "us", symbols = ["AAPL"] }
shares = { agent = "hold", feed = "akshare", market = "cn", symbols = ["600519"] }
"""


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, Path("daemon.log").read_text()
        time.sleep(0.1)
    return found


def steps():
    return query("SELECT count(*) FROM step JOIN account ON id = account_id WHERE name = 'coins'")[0][0]


def troubled():
    return [name for (name,) in query("SELECT name FROM account WHERE troubled")]


@pytest.fixture
def start(cli, web):
    """Starts a daemon as systemd would, and returns it with the socket on which it reports."""
    started = []
    with closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as systemd, Path("daemon.log").open("a") as log:
        systemd.bind(f"\0paperdesk-test-{os.getpid()}")
        systemd.settimeout(120)
        variables = {
            "NOTIFY_SOCKET": f"@paperdesk-test-{os.getpid()}",
            "WATCHDOG_USEC": "40000000",
            "JOURNAL_STREAM": "1:1",
        }

        def run():
            command = [sys.executable, "-m", "paperdesk.cli", "run"]
            started.append(subprocess.Popen(command, env=os.environ | web.environment() | variables, stderr=log))
            while systemd.recv(100) != b"READY=1":
                pass
            return started[-1], systemd

        yield run
    for daemon in started:
        daemon.kill()
        daemon.wait()


@pytest.mark.slow
def test_it_trades_through_an_outage_and_a_kill_and_its_record_replays(cli, web, start):
    Path("config.toml").write_text(CONFIG)
    web.bars["BTC/USDT", 1], web.bars["600519.SH", DAY] = ticking("crypto", 1), ticking("cn", DAY, 30)
    web.rss, web.faults["yahoo"] = [(int(time.time()) - 60, "Bitcoin climbs", "")], "hang"
    daemon, systemd = start()
    assert systemd.recv(100) == b"WATCHDOG=1"
    eventually(lambda: steps() >= 3)  # while Yahoo hangs

    web.faults["binance"] = 500
    eventually(lambda: "coins" in troubled())
    assert "binance" in cli("status --json").json["accounts"]["coins"]["why"]
    del web.faults["binance"]
    eventually(lambda: "coins" not in troubled())
    assert cli("backup copy.tar.gz").code == 0
    with suppress(FileNotFoundError):  # Linux alone can tell
        sockets = {link.readlink().name for link in Path(f"/proc/{daemon.pid}/fd").iterdir()}
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        assert not [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]

    daemon.kill()
    daemon, systemd = start()
    before = steps()
    eventually(lambda: steps() >= before + 5)
    daemon.send_signal(signal.SIGTERM)
    assert daemon.wait(60) == 0
    eventually(lambda: systemd.recv(100) == b"STOPPING=1")

    labels = [label for (label,) in query("SELECT bar FROM step JOIN account ON id = account_id WHERE name = 'coins'")]
    assert labels == list(range(labels[0], labels[-1] + 1))
    span = f"--from {label_text(labels[0], 1)} --to {label_text(labels[-1], 1)}"
    assert_same_books(cli, "coins", f"random --data state/data/binance-crypto-1s --market crypto {span}")
    assert list(Path("state/data/akshare-cn-1d/bars.parquet").iterdir())
    assert list(Path("state/data/binance-crypto-1s/news.parquet").iterdir())

    log = Path("daemon.log").read_text()
    assert all(line[:3] in ("<3>", "<4>", "<6>") for line in log.splitlines()), log
    assert "hush-hush" not in log
    assert not any(b"hush-hush" in file.read_bytes() for file in Path("state").rglob("*") if file.is_file())
    assert Path("state").stat().st_mode & 0o777 == 0o700


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
@pytest.mark.parametrize("files", ["paperdesk.service", "paperdesk.service gpu.conf", "paperdesk-user.service"])
def test_systemd_accepts_the_units(tmp_path, files):
    name = files.split()[0]
    unit = "".join((Path(__file__).parents[2] / "deploy" / file).read_text() for file in files.split())
    program = next(line for line in unit.splitlines() if line.startswith("ExecStart=")).split()[0]
    (tmp_path / name).write_text(unit.replace(program, f"ExecStart={sys.executable}"))
    command = ["systemd-analyze", "verify", "--recursive-errors=no", tmp_path / name]
    verdict = subprocess.run(command, capture_output=True, text=True, check=False)
    assert verdict.returncode == 0, verdict.stderr
