"""The daemon with `istg` and `factors` on the whole A-share market: its peak memory, and the time of a day's step.

It reads the dataset that CN_ALL names, or else makes up a market of that size. By default it rehearses a week, after
first trainings that read all their data but take few steps. With --year it trains in full, rehearses a year through a
retraining, and runs `verify`. With --models, a folder that has a model named after each agent, it rehearses a few
weeks with a restart, and then trades live.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import psutil
from paperdesk.storage.database import DATABASE

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, midnight

from .harness import PAPERDESK, finish, report, worker_of
from .live_desk import LiveDesk, peak_megabytes
from .made_up_market import write_whole_market

AGENTS = "istg", "factors"
BRIEF_TRAINING = {"istg": {"rounds": 1}, "factors": {"steps": 500, "passes": 0.05}}
FIRST = date(2019, 1, 2)
STEPS = "SELECT name, totals ->> 'steps' FROM books JOIN account ON id = account_id WHERE is_benchmark"


@dataclass
class Usage:
    """Peaks in MB, and each account's steps in seconds of the trading process's CPU."""

    every: float  # seconds between two samples
    trading: float = 0
    training: float = 0
    tree: float = 0
    steps: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def watch(self, command: list[str], database: Path) -> None:
        counts: dict[str, int] | None = None
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as daemon:
            since, has_stepped = 0.0, set()
            while daemon.poll() is None:
                time.sleep(self.every)
                with suppress(psutil.Error, OSError, sqlite3.Error):
                    worker = worker_of(daemon.pid)
                    self._sample_memory(daemon, worker)
                    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as ledger:
                        newer = dict(ledger.execute(STEPS))
                    seconds = sum(worker.cpu_times()[:2])
                    added = {name: count - (counts or {}).get(name, 0) for name, count in newer.items()}
                    for name in [name for name in added if added[name] and counts is not None]:
                        if has_stepped >= set(AGENTS):  # before that, the time is the start's
                            self.steps[name] += [(seconds - since) / sum(added.values())] * added[name]
                        has_stepped.add(name)
                    since = seconds if any(added.values()) else since
                    counts = newer
        assert daemon.returncode == 0

    def _sample_memory(self, daemon: psutil.Process, worker: psutil.Process) -> None:
        children = worker.children(recursive=True)
        self.trading = max(self.trading, peak_megabytes(daemon.pid) + peak_megabytes(worker.pid))
        self.training = max([self.training, *(peak_megabytes(child.pid) for child in children)])
        self.tree = max(self.tree, sum(process.memory_info().rss for process in (daemon, worker, *children)) / 1e6)


def configure(folder: Path, data: Path, models: Path | None, copies: int, params: dict[str, dict]) -> Path:
    lines = [f'feeds.all = {{ plugin = "files", path = "{data}" }}']
    for agent in AGENTS:
        learning = f'model = "{models / agent}"' if models else "retrain.every_days = 240"
        learning += "".join(f", params.{name} = {value}" for name, value in params.get(agent, {}).items())
        for name in (agent, *(f"{agent}{number}" for number in range(2, copies + 1))):
            lines.append(f'accounts.{name} = {{ agent = "{agent}", feed = "all", market = "cn", {learning} }}')
    folder.mkdir(exist_ok=True)
    (folder / "config.toml").write_text("\n".join(lines))
    return folder / "config.toml"


def report_steps(mode: str, steps: dict[str, list[float]]) -> None:
    for name in AGENTS:
        seconds = steps[name]
        detail = f"CPU over {len(seconds)} steps: median {np.median(seconds):.2f} s, most {max(seconds):.2f} s"
        report(f"A day's step of {name}, {mode}", detail, float(np.mean(seconds)), 1, True, " s")


def rehearse(config: Path, lasts: list[date], every: float = 0.1) -> Usage:
    usage, database = Usage(every), config.parent / "state" / DATABASE
    for last in lasts:
        usage.watch([*PAPERDESK, "run", "--config", str(config), "--from", str(FIRST), "--to", str(last)], database)
    with closing(sqlite3.connect(database)) as ledger:
        assert not (faults := ledger.execute("SELECT fault FROM account WHERE fault NOTNULL").fetchall()), faults
        assert all(dict(ledger.execute(STEPS)).get(name) for name in AGENTS)
    report("The trading process in a rehearsal", f"{FIRST} to {lasts[-1]}", usage.trading, 1_200, True, " MB")
    return usage


def rehearse_a_week(config: Path) -> None:
    usage = rehearse(config, [date(2019, 1, 8)], every=0.3)  # the kernel keeps each peak
    report("The training process", "the larger of the two first trainings", usage.training, 2_500, True, " MB")


def rehearse_a_year(config: Path) -> None:
    usage = rehearse(config, [date(2019, 12, 31)])
    report_steps("in a rehearsal", usage.steps)
    with closing(sqlite3.connect(config.parent / "state" / DATABASE)) as ledger:
        verdicts = [verdict for (verdict,) in ledger.execute("SELECT verdict FROM challenge")]
    assert len(verdicts) >= len(AGENTS), verdicts
    report("The training process", f"the retrainings ended as {verdicts}", usage.training, 2_500, True, " MB")
    report("The whole process tree", "resident memory, sampled", usage.tree, 4_000, True, " MB")
    verify(config)


def verify(config: Path) -> None:
    audit = subprocess.run([*PAPERDESK, "verify", "--config", config, "--json"], capture_output=True, check=False)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    print("verify passes")


def trade_live(config: Path, first: date, days: int) -> None:
    """Print the peak memory of a live desk in this process, and the CPU seconds of each day for all its accounts."""
    seconds = []

    def script(desk: LiveDesk) -> Iterator[None]:
        for _ in range(days):
            desk.set_time(close := calendar_of("cn").next_close(desk.now(), DAY))
            began = time.process_time()
            for name in AGENTS:
                yield from desk.stepped(name, close)
            seconds.append(time.process_time() - began)

    LiveDesk(config, midnight(first, "cn")).run(script)
    print(json.dumps([peak_megabytes(), seconds]))


def live(config: Path, accounts: int) -> None:
    runs = []
    for first, days in ((FIRST, 3), (FIRST + timedelta(days=5), 22)):
        command = [sys.executable, "-m", __spec__.name, "--live", config, str(first), str(days)]
        runs.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    (first_peak, first_days), (peak, days) = runs
    report("The trading process, live", f"{peak:,.0f} MB after a restart", max(first_peak, peak), 1_200, True, " MB")
    detail = (
        f"CPU for all {accounts} accounts: {days[0]:.2f} s on the first day after the restart, {max(days):.2f} s at "
        f"most, and {first_days[0]:.2f} s on their very first day, which records their warm-up"
    )
    report("A day's step for each account, live", detail, float(np.mean(days)) / accounts, 1, True, " s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("CN_ALL"))
    parser.add_argument("--year", action="store_true")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--copies", type=int, default=1, help="accounts for each agent")
    parser.add_argument("--steps", type=int, help="of the search of factors, which takes most of the time of --year")
    parser.add_argument("--live", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.live:
        config, first, days = options.live
        trade_live(Path(config), date.fromisoformat(first), int(days))
        return
    with tempfile.TemporaryDirectory(dir=Path(), prefix=".bench-") as scratch:
        folder, copies = Path(scratch).absolute(), options.copies
        data = options.data.absolute() if options.data else write_whole_market(folder / "market")
        if options.models:
            models = options.models.absolute()
            config = configure(folder / "rehearsal", data, models, copies, {})
            report_steps("in a rehearsal", rehearse(config, [date(2019, 1, 11), date(2019, 2, 15)]).steps)
            verify(config)
            live(configure(folder / "live", data, models, copies, {}), 2 * copies)
        elif options.year:
            params = {"factors": {"steps": options.steps}} if options.steps else {}
            rehearse_a_year(configure(folder / "rehearsal", data, None, copies, params))
        else:
            rehearse_a_week(configure(folder / "rehearsal", data, None, copies, BRIEF_TRAINING))
    finish()


if __name__ == "__main__":
    main()
