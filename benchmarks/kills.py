"""Kills a daemon again and again. Its record must be that of one that was never killed.

The desk has all five learning agents, and one that places every kind of order.

python -m benchmarks.kills [KILLS] [SEED]
"""

import gc
import io
import json
import os
import random
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing
from datetime import date, timedelta
from functools import partial
from itertools import cycle, zip_longest
from operator import ne
from pathlib import Path

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")  # a pool of threads does not survive a fork

from alembic import command
from alembic.config import Config as Migrations
from paperdesk.daemon.accounts.spec import AccountSpec
from paperdesk.daemon.accounts.training import train_first_model
from paperdesk.daemon.accounts.validation import RehearsalPeriod
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.queries.status import status_report
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.settings import Config
from paperdesk.daemon.verification.verifier import LedgerVerifier
from paperdesk.feeds.simulated import SimulatedFeed
from paperdesk.storage import backup
from paperdesk.storage.database import DATABASE, check_integrity, daemon_is_up, engine_for, revision_of
from paperdesk.storage.format8.blocks import BlockStore, InputsRow
from paperdesk.storage.reader import open_reader
from paperdesk.storage.tables import REVISION

from paperdesk import processes
from paperdesk.evaluation.promotion import PASSED, PromotionDecision
from paperdesk.evaluation.retraining import Round
from paperdesk.feed import Want
from paperdesk.market.times import DAY, midnight

from .lives import FORK, Aim, Lives

FIRST, ROUND = date(2022, 1, 3), timedelta(days=64)
STOCKS = tuple(f"{600_001 + n}.SH" for n in range(10))
CONFIG = """
feeds.twins = { plugin = "simulated", pattern = "pairs" }
feeds.drifts = { plugin = "simulated", pattern = "drifts", half_life = 4, strength = 1 }
feeds.stocks = { plugin = "files", path = "stocks" }
feeds.headlines = { plugin = "simulated", pattern = "news" }

[accounts.pairs]
agent = "pairs"
feed = "twins"
series = "twins"  # so that its bars are fetched into a store
market = "us"
symbols = ["SIMA", "SIMB"]
train_days = 200
params.learn_daily = true
params.rounds = 1
params.episode = 100
params.warm_up = 5
params.pool = 1
params.batch = 32
params.windows = [5, 20]
params.learning_rate = 0.02
params.validation_share = 0
RETRAIN

[accounts.istg]
agent = "istg"
feed = "stocks"
market = "cn"
train_days = 200
params.rounds = 1
params.episode = 10
params.warm_up = 5
params.accounts = 16
params.batch = 16
params.picky = false
params.breadth = 0.5
RETRAIN

[accounts.minute]
agent = "minute"
feed = "drifts"
market = "us"
interval = "1h"
symbols = ["SIMA"]
train_days = 120
params.rounds = 1
params.episode = 10
params.warm_up = 5
params.accounts = 8
params.batch = 8
params.head = "plain"
params.validation_share = 0
RETRAIN

[accounts.factors]
agent = "factors"
feed = "stocks"
market = "cn"
symbols = STOCKS
train_days = 300
params = { library = false, steps = 100, rollout = 16, pool = 3, top = 3 }
RETRAIN

[accounts.orders]
agent = "every_order.py:EveryOrder"
feed = "stocks"
market = "cn"
symbols = ["600001", "600002", "600003"]

[accounts.sarl]
agent = "sarl"
feed = "headlines"
news = "headlines"
market = "us"
symbols = ["SIMA", "SIMB"]
train_days = 300
params.folds = 2
params.classifier_steps = 3
params.steps = 5
params.window = 10
params.online_steps = 1
params.online_bars = 20
params.min_trade = 0
RETRAIN
""".replace("STOCKS", str(list(STOCKS))).replace("RETRAIN", "retrain.every_days = 63")
RECORD = {
    "step": "account_id, bar, closed_at, decided_at, caught_up, setting_id, equity, cash, benchmark, note, detail",
    "entry": "account_id, bar, symbol, event, reason, cause, wanted, quantity, price, fee, cash, "
    '"order", kind, "limit", stop, "left"',
    "setting": "id, account_id, since, model",
    # A step's own hash also covers each restart, so it differs.
    "inputs WHERE after_step ISNULL": "account_id, bar, field, digest",
    **dict.fromkeys(["position", "waiting", "orderdigest", "books", "challenge"], "*"),
}
# A round's kills, in the order in which its work comes: each phase, its share of them, and the most calls spared.
PLAN = [("fetch", 0.15, 1), ("backup", 0.06, 0), ("step", 0.54, 8), ("training", 0.12, 0), ("promotion", 0.13, 1)]
_MAX_A_ROUND = 125


def desk_in(folder: Path) -> Config:
    folder.mkdir()
    (folder / "config.toml").write_text(CONFIG)
    shutil.copy(Path(__file__).with_name("every_order.py"), folder)
    # A file is read much faster than the feed draws these bars, and every restart needs years of them.
    feed = SimulatedFeed(SimulatedFeed.Params(pattern="trends", half_life=40, strength=0.4))
    stocks = feed.fetch(Want("cn", DAY, STOCKS), midnight(date(2018, 1, 1), "cn"), midnight(date(2026, 1, 1), "cn"))
    (folder / "stocks").mkdir()
    stocks.bars.rename(columns={"time": "date"}).to_parquet(folder / "stocks" / "bars.parquet")
    stocks.securities.to_parquet(folder / "stocks" / "securities.parquet")
    return Config(folder / "config.toml", environment=False)


def rehearse(config: Config, last: date, backup_file: Path | None = None) -> None:
    copying = threading.Thread(target=lambda: backup_file and backup.back_up(config.state_dir, backup_file))
    copying.start()
    completed = run_daemon(config, threading.Event(), RehearsalPeriod(FIRST, last))
    assert completed, [account["why"] for account in status_report(config.state_dir)["accounts"].values()]
    copying.join()


def prepare(config: Config) -> None:
    """Load everything once, so that no fork has to. Every challenger passes, so that all five agents are promoted."""
    processes.PROCESSES, os.nice = FORK, lambda _: 0  # on a busy machine, a polite trainer would take ages
    Round.judge = lambda self, challenger, champion, replay: PromotionDecision(PASSED, "All pass here.")
    configure_logs(io.StringIO())
    rehearse(config, FIRST + timedelta(days=3))
    for name, settings in config.settings.accounts.items():
        spec = AccountSpec(settings, config.folder, None)
        if name != "orders":
            train_first_model(config, spec, RehearsalPeriod(FIRST, FIRST).start(settings.market), config.folder / name)
    gc.freeze()


def in_older_format(ledger: Path, older: Path) -> None:
    with engine_for(older, writes=True).begin() as connection:
        migrations = Migrations(attributes={"connection": connection})
        migrations.set_main_option("script_location", "paperdesk.storage:migrations")
        command.upgrade(migrations, "0002")
    with closing(sqlite3.connect(older)) as old, old:
        old.execute("ATTACH ? AS new", [str(ledger)])
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            names = ", ".join(f'"{column[1]}"' for column in old.execute(f"PRAGMA main.table_info({table})"))
            if table not in ("alembic_version", "bar"):
                old.execute(f"INSERT INTO main.{table} ({names}) SELECT {names} FROM new.{table}")
        columns = [column[1] for column in old.execute("PRAGMA main.table_info(bar)")]
        insert = f"INSERT INTO bar VALUES ({', '.join('?' * len(columns))})"
        for row in map(InputsRow._make, old.execute("SELECT * FROM inputs WHERE field = ''").fetchall()):
            symbols, bars = BlockStore(old).read(row)
            for symbol, bar in zip(symbols, bars[columns[4:]].tolist(), strict=True):
                old.execute(insert, (row.account_id, row.bar, symbol, row.received_at, *bar))


def replace_ledger(ledger: Path, other: Path) -> None:
    for part in ledger.parent.glob(f"{DATABASE}*"):
        part.unlink()
    shutil.copy(other, ledger)


def hashes_of(ledger: Path) -> set[bytes]:
    with closing(sqlite3.connect(ledger)) as connection:
        return {step_hash for (step_hash,) in connection.execute("SELECT hash FROM step")}


class Ordeal:
    def __init__(self, config: Config, kills: int, seed: int) -> None:
        self._config, self._wanted, self._random, self.lives = config, kills, random.Random(seed), Lives()
        self.last = FIRST + timedelta(days=3)
        self._hashes = set[bytes]()  # of the steps so far, which no later kill may change

    def run(self) -> None:
        few = max(self._wanted // 25, 1)
        for phase, most_spared in ("fetch", 1), ("training", 4):
            self._kill(phase, few, most_spared)
        self._live(None)
        self._kill_upgrades(few)
        kills = self.lives.kills
        while (left := self._wanted - kills.total()) > 0 or not all(kills[phase] for phase, _, _ in PLAN):
            self.last += ROUND
            for phase, share, most_spared in PLAN:
                self._kill(phase, max(round(share * min(left, _MAX_A_ROUND)), 1), most_spared)
            self._live(None)
            print(f"{self.last}: {dict(kills)}", file=sys.stderr, flush=True)

    def _kill(self, phase: str, count: int, most_spared: int = 0) -> None:
        """Until so many have landed in the phase, or none of it is left."""
        enough = self.lives.kills[phase] + count
        for _ in range(4 * count + 4):
            aim = Aim(phase, self._random.randint(0, most_spared), self._random.random())
            if self.lives.kills[phase] >= enough or not self._live(aim):
                return

    def _kill_upgrades(self, count: int) -> None:
        """An upgrade that got through is undone, so that there is another to kill."""
        ledger, older = self._config.state_dir / DATABASE, self._config.folder / "older.sqlite"
        in_older_format(ledger, older)
        self._hashes.clear()  # from here on, each upgrade must come to the same hashes
        phases = cycle(["backup", "migration", "migration"])
        while self.lives.kills["migration"] < 2 * count:
            if revision_of(ledger) == REVISION:
                replace_ledger(ledger, older)
            for earlier in sorted(ledger.parent.glob("backups/format-*"))[:-1]:  # each upgrade searches them all
                earlier.unlink()
            self._live(Aim(next(phases), 0, self._random.random()), copies=False)

    def _live(self, aim: Aim | None, copies: bool = True) -> bool:
        config, copy = self._config, self._config.folder / "copies" / "desk.tar.gz"
        backup_file = copy if copies and aim and aim.phase == "backup" else None
        killed = self.lives.live(partial(rehearse, config, self.last, backup_file), aim)
        while daemon_is_up(config.state_dir):  # a forked trainer shares the lock, until it notices the death
            time.sleep(0.005)
        if revision := revision_of(config.state_dir / DATABASE):
            check_integrity(config.state_dir / DATABASE)
        if revision == REVISION:
            earlier, self._hashes = self._hashes, hashes_of(config.state_dir / DATABASE)
            assert earlier <= self._hashes, "a step's hash was changed or lost"
        if copy.exists():  # then it must be whole
            backup.restore_backup(copy, copy.parent / "restored")
        shutil.rmtree(copy.parent, ignore_errors=True)
        return killed


def record_of(config: Config) -> dict[str, list[tuple]]:
    with closing(sqlite3.connect(config.state_dir / DATABASE)) as ledger:
        return {table: sorted(ledger.execute(f"SELECT {fields} FROM {table}")) for table, fields in RECORD.items()}


def main(kills: int = 1_000, seed: int = 0) -> bool:
    with tempfile.TemporaryDirectory(prefix="paperdesk-kills-") as scratch:
        calm, killed = desk_in(Path(scratch, "calm")), desk_in(Path(scratch, "killed"))
        prepare(calm)
        # The older format has no cost estimates, from which sarl learns online. So both desks must go through it.
        in_older_format(calm.state_dir / DATABASE, calm.folder / "older.sqlite")
        replace_ledger(calm.state_dir / DATABASE, calm.folder / "older.sqlite")
        (ordeal := Ordeal(killed, kills, seed)).run()
        rehearse(calm, ordeal.last)
        record, expected = record_of(killed), record_of(calm)
        with open_reader(killed.state_dir) as ledger:
            audits = {
                each.name: LedgerVerifier(killed, ledger, each, lambda _: None).run() for each in ledger.accounts()
            }
    unequal = {table: [pair for pair in zip_longest(record[table], expected[table]) if ne(*pair)] for table in RECORD}
    differing = {table: repr(pairs[0]) for table, pairs in unequal.items() if pairs}
    promoted = [challenge[1] for challenge in record["challenge"] if "promoted" in challenge]
    summary = {"kills": ordeal.lives.kills, "promotions": len(promoted), "differing": differing, "verify": audits}
    print(json.dumps(summary, indent=2))
    return not differing and all(audit["ok"] for audit in audits.values())


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
