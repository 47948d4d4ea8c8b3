"""A live desk in this process, on a clock that a benchmark moves."""

import io
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import psutil
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.runtime.scheduler import Clock
from paperdesk.daemon.settings import Config
from paperdesk.storage.database import DATABASE


class LiveDesk(Clock):
    """Runs a script between the daemon's rounds. Each `yield` in it lets the daemon work once more."""

    def __init__(self, config: Path, now: float) -> None:
        self._config = Config(config)
        self._stop = threading.Event()
        self.set_time(now)

    def set_time(self, now: float, speed: float = 0) -> None:
        self._now, self._speed, self._set_at = now, speed, time.monotonic()

    def now(self) -> float:
        return self._now + self._speed * (time.monotonic() - self._set_at)

    def alarm(self, due: float) -> float:
        if next(self._script, "ended") == "ended":
            self._stop.set()
        return time.time()

    def run(self, script: Callable[["LiveDesk"], Iterator[None]]) -> None:
        configure_logs(io.StringIO())
        self._script = script(self)
        run_daemon(self._config, self._stop, clock=self)

    def query(self, statement: str, *values: object) -> list[tuple]:
        with closing(sqlite3.connect(self._config.state_dir / DATABASE)) as ledger:
            return ledger.execute(statement, values).fetchall()

    def stepped(self, name: str, close: float) -> Iterator[None]:
        """Let the daemon work until an account has stepped the bar that closes at this time."""
        newest = "SELECT closed_at FROM step JOIN account ON id = account_id WHERE name = ? ORDER BY bar DESC LIMIT 1"
        while max(self.query(newest, name), default=(0,))[0] < close:
            assert not self.query("SELECT fault FROM account WHERE fault NOTNULL")
            yield
            self._now += 1e-3  # an account looks for new bars only when the clock has moved


def resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def peak_megabytes(pid: int | str = "self") -> float:
    """A process's peak since it last loaded a program, or 0 if it has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6
