"""The daemon: its commit rate against bare SQLite, its idle CPU, and a year of minute bars."""

import io
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from datetime import date
from pathlib import Path

import numpy as np
import psutil
from paperdesk.daemon.accounts.validation import RehearsalPeriod
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.settings import Config
from paperdesk.storage.database import DATABASE, connect
from paperdesk.storage.ledger import Ledger

from .harness import PAPERDESK, best_times, finish, report, worker_of

DAY_SPAN = RehearsalPeriod(date(2024, 3, 4), date(2024, 3, 4))


def configure(folder: Path, accounts: int, interval: str = "1m") -> Config:
    """Each account trades a symbol of its own."""
    folder.mkdir()
    keys = f'agent = "sma-cross", feed = "made_up", market = "us", interval = "{interval}"'
    tables = "".join(f'accounts.a{n} = {{ {keys}, symbols = ["S{n}"] }}\n' for n in range(accounts))
    (folder / "config.toml").write_text(f'backup.enabled = false\nfeeds.made_up.plugin = "simulated"\n{tables}')
    return Config(folder / "config.toml")


def transactions_of(database: Path) -> list[list[tuple[str, list[tuple]]]]:
    """For each step, the rows that the daemon wrote in its transaction."""
    steps: dict[tuple, dict[str, list[tuple]]] = defaultdict(lambda: defaultdict(list))
    with closing(sqlite3.connect(database)) as ledger:
        for table in ("step", "inputs", "entry"):
            for bar, account, *row in ledger.execute(f"SELECT bar, account_id, * FROM {table}"):
                steps[bar, account][table].append(tuple(row))
        books = ledger.execute("SELECT * FROM books").fetchall()
        position = ledger.execute("SELECT * FROM position").fetchone()
    ordered = []
    for (_, account), tables in sorted(steps.items()):
        if "step" in tables:
            # SQLite skips a page that has not changed, so the totals must differ, as real ones do.
            tables["books"] = [(*row[:2], len(ordered), *row[3:]) for row in books if row[0] == account]
            tables["position"] = [(account, False, *position[2:])] * ("entry" in tables)
            ordered.append(
                [
                    (f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
                    for table, rows in tables.items()
                    if rows
                ]
            )
    return ordered


def commit_rate(scratch: Path, accounts: int = 100) -> None:
    folders = (scratch / f"run{number}" for number in range(99))

    def daemon() -> Path:
        config = configure(next(folders), accounts)
        run_daemon(config, threading.Event(), DAY_SPAN)
        return config.state_dir / DATABASE

    transactions = transactions_of(daemon())
    assert len(transactions) == 390 * accounts

    def bare() -> None:
        (folder := next(folders)).mkdir()
        Ledger(folder).close()
        with closing(connect(folder / DATABASE)) as ledger:
            ledger.execute("PRAGMA foreign_keys = OFF")
            for statements in transactions:
                ledger.execute("BEGIN IMMEDIATE")
                for statement, rows in statements:
                    ledger.executemany(statement, rows)
                ledger.execute("COMMIT")

    bare_time, own_time = best_times(bare, daemon, repeats=2)
    detail = (
        f"{len(transactions) / own_time:,.0f} steps/s, start-up included, against {len(transactions) / bare_time:,.0f}"
    )
    report("Daemon with 100 accounts, over bare SQLite", detail, bare_time / own_time, round(1 / 3, 3))


def usage(daemon: subprocess.Popen) -> tuple[float, float]:
    """CPU seconds so far, and resident megabytes."""
    processes = psutil.Process(daemon.pid), worker_of(daemon.pid)
    seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
    return seconds, sum(process.memory_info().rss for process in processes) / 1e6


def idle(scratch: Path, seconds: int = 30) -> None:
    config = configure(scratch / "idle", 100, "1d")
    with subprocess.Popen([*PAPERDESK, "run", "--config", config.path], stderr=subprocess.DEVNULL) as daemon:
        time.sleep(25)
        before, _ = usage(daemon)
        time.sleep(seconds)
        after, megabytes = usage(daemon)
        daemon.terminate()
    assert daemon.returncode == 0
    report("Idle CPU with 100 accounts", f"{megabytes:.0f} MB", 100 * (after - before) / seconds, 1, True, "%")


def year_of_minutes(scratch: Path) -> None:
    config, samples = configure(scratch / "year", 1), []
    database = config.state_dir / DATABASE
    command = [*PAPERDESK, "run", "--config", config.path, "--from", "2023-01-01", "--to", "2023-12-31"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as daemon:
        time.sleep(3)
        while daemon.poll() is None:
            with suppress(psutil.Error), closing(sqlite3.connect(database)) as ledger:
                for (steps,) in ledger.execute("SELECT totals ->> 'steps' FROM books WHERE is_benchmark"):
                    samples.append((steps, *usage(daemon)))
            time.sleep(0.5)
    # Medians, since the machine's own speed drifts.
    steps, seconds, megabytes = np.array(samples[5:-2]).T
    early, late = map(np.median, np.array_split(np.diff(seconds) / np.diff(steps) * 1e6, 2))
    report("CPU for a step, second half over first", f"{late:.0f} against {early:.0f} µs", late / early, 1.15, True)
    first, last = megabytes[[len(megabytes) // 4, -1]]
    detail = f"{last:.0f} against {first:.0f} MB; the ledger grew by {database.stat().st_size / 1e6:.1f} MB"
    report("Memory, December over March", detail, last / first, 1.05, True)


if __name__ == "__main__":
    configure_logs(io.StringIO())
    # Beside the checkout, since a temporary folder may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir=Path(), prefix=".bench-") as folder:
        for benchmark in (commit_rate, idle, year_of_minutes):
            benchmark(Path(folder).absolute())
    finish()
