"""The live daemon from `init --market cn` through December 2018, against stand-ins that serve the dataset `cn-all`.

A member of the index is delisted, baostock blacklists the desk for three sessions, and on another day it is hours late.
"""

import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.settings import Config

from paperdesk.fetching.updater import StoreUpdater
from paperdesk.files.dataset import read_dataset
from paperdesk.files.fetched_layout import read_index
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE
from tests.daemon.helpers import BOOKS, query
from tests.feeds.conftest import at

from .harness import PAPERDESK, finish, paperdesk, report
from .past_market import PastMarket

DATA = Path(os.environ.get("CN_ALL", Path(__file__).parents[2] / "shared" / "data" / "cn-all")).absolute()
FIRST, LAST = "2018-12-03", "2018-12-28"
START, END = at("2018-12-02 02:00"), at("2018-12-29 00:00")
BAN = range(at("2018-12-06 03:00"), at("2018-12-11 03:00"))
LAG = range(at("2018-12-19 07:00"), at("2018-12-19 15:30"))  # baostock and Sina lack that day's bars
DELISTED, LAST_CLOSE = "600270.SH", 20.99  # merged into its parent, and delisted on 2018-12-13
HOLDER = f"""
[accounts.holder]
agent = "hold"
feed = ["baostock", "akshare"]
market = "cn"
symbols = ["{DELISTED}", "600519.SH"]
"""
SESSIONS = calendar_of("cn").labels(at(FIRST) // DAY, at(LAST) // DAY, DAY).tolist()
STORE = "state/data/baostock-cn-1d"
_BLACKLISTED = "10001011"
_JUMP = 20 * MINUTE


class SkippingClock:
    """Runs at the real speed while the desk has work, and skips its pauses and its idle time."""

    def __init__(self, web: PastMarket) -> None:
        self.stop = threading.Event()
        self.requests: dict[int, Counter[str]] = {}  # by day, and then by feed
        self._web, self._real = web, time.time
        self._offset, self._skipped = START - time.time(), 0.0
        self._jumped_at, self._idle_wakes = -math.inf, 0
        self._idle_at: dict[StoreUpdater, float] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Make it the time of the whole process, since the feeds and their rate limits read that."""
        monotonic, is_due = time.monotonic, StoreUpdater.is_due

        def watched(updater: StoreUpdater, now: float) -> bool:
            due = is_due(updater, now)
            self._idle_at[updater] = -math.inf if due else now
            return due

        with (
            patch.multiple(time, time=self.now, monotonic=lambda: monotonic() + self._skipped, sleep=self._skip),
            patch.object(StoreUpdater, "is_due", watched),
            patch("paperdesk.daemon.data.polling._LOOK_EVERY", 0.02),
        ):
            self._update_the_sources()
            yield

    def now(self) -> float:
        return self._real() + self._offset + self._skipped

    def alarm(self, due: float) -> float:
        is_fetching = min(self._idle_at.values(), default=-math.inf) <= self._jumped_at
        is_busy = is_fetching or query("SELECT 1 FROM account WHERE waiting_for IS NOT NULL AND NOT troubled")
        # The accounts get one more turn after the last bar has come.
        self._idle_wakes = 0 if is_busy else self._idle_wakes + 1
        if self._idle_wakes > 1:
            self._skip(_JUMP)
            self._jumped_at = self.now()
            self._update_the_sources()
        if self.now() > END:
            self.stop.set()
        return self._real() + (0.05 if is_busy else 0)

    def wake(self) -> None:
        pass

    def _skip(self, seconds: float) -> None:
        self._skipped += seconds

    def _update_the_sources(self) -> None:
        web, now = self._web, int(self.now())
        if (day := (now + 8 * HOUR) // DAY * DAY) not in self.requests:
            web.open_day(day)
            web.requests = self.requests[day] = Counter()
        web.faults["baostock"] = _BLACKLISTED if now in BAN else None
        web.published_until = dict.fromkeys(["baostock", "sina"], LAG.start - DAY) if now in LAG else {}


def run_the_month() -> dict[int, Counter[str]]:
    """Write the config and run the desk in the current folder. Return each day's requests."""
    subprocess.run([*PAPERDESK, "init", "--market", "cn"], check=True, capture_output=True)
    with Path("config.toml").open("a") as config:
        config.write(HOLDER)
    with (
        PastMarket(DATA, pd.Timestamp("2009-01-01"), pd.Timestamp(LAST)) as web,
        Path("daemon.log").open("w") as log,
        patch.dict(os.environ, XDG_CACHE_HOME=str(Path("cache").absolute())),
    ):
        configure_logs(log)
        clock = SkippingClock(web)
        with clock.installed():
            run_daemon(Config(Path("config.toml")), clock.stop, clock=clock)
    return clock.requests


def check_the_books(name: str, agent: str) -> str:
    """Check that the account took each session on its evening, as a replay of its store does. Return a summary."""
    steps = query("SELECT bar, caught_up, equity FROM step JOIN account ON id = account_id WHERE name = ?", name)
    assert [step[:2] for step in sorted(steps)] == [(session, False) for session in SESSIONS]
    live = paperdesk("status")["accounts"][name]
    replayed = paperdesk(f"replay {agent} --data {STORE} --market cn --from {FIRST} --to {LAST} --out {name}")
    assert {key: live[key] for key in BOOKS} == {key: replayed[key] for key in BOOKS}
    assert [equity for *_, equity in sorted(steps)] == pd.read_csv(f"{name}/equity.csv")["equity"].tolist()
    return f"{name} made {live['fills']} fills and {live['total_return']:.1%}, beside {live['benchmark_return']:.1%}"


def check_the_store() -> str:
    """Check that the month's bars are the dataset's, whichever source gave them. Return a summary."""
    compared = ["open", "high", "low", "close", "is_st"]
    stored = read_dataset(Path(STORE), "cn").bars.astype({"symbol": str})
    stored = stored.loc[stored["time"] >= FIRST].sort_values(["symbol", "time"])
    month = [("date", ">=", pd.Timestamp(FIRST).date()), ("date", "<=", pd.Timestamp(LAST).date())]
    followed = [("symbol", "in", list(read_index(Path(STORE))["bars"]))]
    true = pd.read_parquet(DATA / "bars.parquet", filters=month + followed).sort_values(["symbol", "date"])
    np.testing.assert_allclose(stored[compared].astype(float), true[compared].astype(float), rtol=1e-6)
    return f"{len(stored):,} bars of {stored['symbol'].nunique()} stocks equal the dataset's"


def check_the_log() -> None:
    """Check that each trouble was told once, and that the merger was paid its last close."""
    messages = [message for (message,) in query("SELECT message FROM notice WHERE at > ?", at(FIRST))]
    expected = ["blacklisted", "bars from baostock can be fetched again", f"closed at {LAST_CLOSE}", "stopped"]
    assert len(messages) == len(expected), messages
    assert all(words in message for words, message in zip(expected, messages, strict=True)), messages


def judge(requests: dict[int, Counter[str]]) -> None:
    """Check the desk in the current folder, and report its requests."""
    ((model,),) = query("SELECT model FROM setting WHERE model IS NOT NULL")
    paperdesk("verify")
    check_the_log()
    summaries = [
        check_the_store(),
        check_the_books("csi500", f"factors --universe CSI500 --model state/models/{model} --set benchmark=CSI500"),
        check_the_books("holder", f"hold --symbols {DELISTED},600519.SH"),
    ]
    first, *days = (counts["baostock"] + counts["akshare"] for counts in requests.values())
    detail = f"the first download took {first:,}, and the days after it {days}; {'; '.join(summaries)}"
    report("A month of CSI 500, live: the busiest day", detail, max(days), 99, True, " requests")


if __name__ == "__main__":
    if not DATA.exists():
        sys.exit(f"{DATA} is missing. Name the folder of the dataset cn-all in the variable CN_ALL.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        judge(run_the_month())
    finish()
