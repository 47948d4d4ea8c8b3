"""Configs, and a live desk on a clock that a test moves."""

import gzip
import io
import json
import re
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.settings import Config
from paperdesk.storage.format8.blocks import STORED_BAR, BlockStore, InputsRow

from paperdesk.learning.model import Manifest, Model

BOOKS = ("equity", "cash", "positions", "fills", "fees", "borrow", "taxes", "total_return", "sharpe", "max_drawdown")


def configure(data="data", extra="", **accounts):
    """Write config.toml here. Each account is the inside of a TOML table, on the feed `history`."""
    tables = "".join(f'accounts.{name} = {{ feed = "history", {keys} }}\n' for name, keys in accounts.items())
    Path("config.toml").write_text(f'feeds.history = {{ plugin = "files", path = "{data}" }}\n{tables}{extra}')


def configure_echo(keys="", flips_on="2022-04-01", name="one"):
    """A third party's learning agent, on a market whose moves are repeated until `flips_on` and then reversed."""
    shutil.copy(Path(__file__).with_name("echo.py"), "echo.py")
    Path("config.toml").write_text(
        f'feeds.sim = {{ plugin = "simulated", pattern = "echoes", strength = 0.6, flips_on = {flips_on} }}\n'
        f'[accounts.{json.dumps(name)}]\nagent = "echo.py:Echo"\nfeed = "sim"\nmarket = "us"\ntrain_days = 120\n{keys}'
    )


def every_order(keys='market = "us"'):
    """The keys of an account whose agent, which is copied here, places every kind of order."""
    shutil.copy(Path(__file__).parents[2] / "benchmarks" / "every_order.py", ".")
    return f'agent = "every_order.py:EveryOrder", {keys}'


def write_model(folder, slope, last="2021-12-31", **changes):
    """One for the agent of `configure_echo`. Returns its digest."""
    manifest = Manifest(
        agent="Echo", params={}, features=[], market="us", interval="1d", fingerprint="", first=date(2021, 1, 4),
        last=last, validate_from=None, seeds=[0], steps=1, metrics={}, facts={},
    )  # fmt: skip
    model = Model(manifest.model_copy(update=changes), {"slope": np.array([slope])})
    model.save(Path(folder))
    return model.digest


def save(bars, **tables):
    Path("data").mkdir(exist_ok=True)
    for name, table in {"bars": bars, **tables}.items():
        table.to_parquet(f"data/{name}.parquet")


def query(statement, *values, state="state"):
    """Run SQL on the ledger. It may also select from `bar`, a decoded table with a row for each account's each bar."""
    with closing(sqlite3.connect(f"{state}/desk.sqlite", timeout=30, isolation_level=None)) as connection:
        if re.search(r"(FROM|JOIN) bar\b", statement):
            _decode_bars(connection)
        return connection.execute(statement, values).fetchall()


def _decode_bars(connection):
    names = ["account_id", "bar", "symbol", "received_at", *STORED_BAR.names]
    connection.execute(f"CREATE TEMP TABLE bar ({', '.join(names)})")
    for row in map(InputsRow._make, connection.execute("SELECT * FROM inputs WHERE field = ''").fetchall()):
        symbols, bars = BlockStore(connection).read(row)
        rows = [(*row[:2], symbol, row.received_at, *bar) for symbol, bar in zip(symbols, bars.tolist(), strict=True)]
        connection.executemany(f"INSERT INTO bar VALUES ({', '.join('?' * len(names))})", rows)


def edit_inputs(field, day, change):
    """Apply `change` to the recorded bars (field "") or field values of a date, and leave their digests alone."""
    with closing(sqlite3.connect("state/desk.sqlite")) as connection, connection:
        store, place = BlockStore(connection), "field = ? AND date(bar, 'unixepoch') = ?"
        for row in map(
            InputsRow._make, connection.execute(f"SELECT * FROM inputs WHERE {place}", (field, day)).fetchall()
        ):
            symbols, values = store.read(row)
            change(values := values.copy())
            key = "account_id = ? AND bar = ? AND field = ? AND number = ?"
            connection.execute(f"DELETE FROM inputs WHERE {key}", row[:4])
            store.add(row[:4], row.received_at, row.after_step, symbols, values)
            connection.execute(f"UPDATE inputs SET digest = ? WHERE {key}", (row.digest, *row[:4]))


def whole_record(state="state"):
    """All that the accounts did, apart from when they did it."""
    tables = {
        "step": "account_id, bar, equity, cash, benchmark, note, detail, caught_up",
        "entry": "account_id, bar, symbol, event, reason, cause, wanted, quantity, price, fee, cash, "
        '"order", kind, "limit", stop, "left"',
        "position": "*",
        "waiting": "*",
        "orderdigest": "*",
        "books": "*",
    }
    return {name: sorted(query(f"SELECT {columns} FROM {name}", state=state)) for name, columns in tables.items()}


def assert_same_books(cli, name, replay):
    live, replayed = cli("status --json").json["accounts"][name], cli(f"replay {replay} --json --out out").json
    assert replayed["fills"] > 0
    assert {key: live[key] for key in BOOKS} == {key: replayed[key] for key in BOOKS}
    assert live["benchmark_return"] == pytest.approx(replayed["benchmark"]["total_return"], abs=1e-12)
    steps = query("SELECT equity FROM step JOIN account ON id = account_id WHERE name = ? ORDER BY bar", name)
    assert [equity for (equity,) in steps] == pd.read_csv("out/equity.csv")["equity"].tolist()


class Until:
    """In a clock's script: keep waking at the same time until this holds."""

    def __init__(self, holds):
        self._holds, self._deadline = holds, time.monotonic() + 180

    def holds(self):
        assert time.monotonic() < self._deadline
        return self._holds()


class ScriptedClock:
    """Wakes at each of these UTC times in turn, calling any functions between them, and then stops the desk."""

    def __init__(self, *script):
        self.stop = threading.Event()
        self._script = list(script)
        self._now = pd.Timestamp(script[0], tz="UTC").timestamp()

    def now(self):
        return self._now

    def alarm(self, due):
        while self._script and not isinstance(step := self._script[0], str):
            if isinstance(step, Until) and not step.holds():
                return time.time() + 0.05
            self._script.pop(0)
            if callable(step):
                step()
        if not self._script:
            self.stop.set()
        return time.time()

    def wake(self):
        if self._script and isinstance(self._script[0], str):
            self._now = pd.Timestamp(self._script.pop(0), tz="UTC").timestamp()


def run_live(*script):
    clock = ScriptedClock(*script)
    configure_logs(io.StringIO())
    run_daemon(Config(Path("config.toml")), clock.stop, clock=clock)


def files_with_secrets(*folders):
    """The files, backups included, that hold any of the tests' made-up secrets."""

    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if re.search(rb"hush|(?<![\d.])7654321\d(?!\d)", content(path))]
