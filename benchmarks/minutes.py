"""A live desk on 500 symbols of minutes that catches up a month of downtime, from each kind of source."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from paperdesk.feeds.simulated import SimulatedFeed

from paperdesk.feed import Want
from paperdesk.market.calendar import calendar_of
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.times import DAY, HOUR, MINUTE, day_number

from .harness import finish, report
from .live_desk import LiveDesk, peak_megabytes, resident_megabytes

SYMBOLS = tuple(f"S{number:03}" for number in range(500))
SOURCES = {
    "file": '{ plugin = "files", path = "bars.csv" }',
    "simulated": '{ plugin = "simulated" }',
    "store": f'{{ plugin = "{Path(__file__).with_name("made_up_service.py")}:MadeUpService", settle = 0 }}',
}
FIRST_DAY = day_number(date(2024, 4, 1))
SPEED = 30  # of the clock during the catch-up, so that the other account gets bars meanwhile
_made_up = SimulatedFeed()


def morning(session: int) -> int:
    """An hour after the open of this session, counted from the first."""
    calendar = calendar_of("us")
    return calendar.opens(calendar.sessions_later(FIRST_DAY, session) * DAY, DAY) + HOUR


def append_bars(folder: Path, start: int, end: int) -> None:
    """Add to the file the bars that open from `start` to before `end`, in the order of time."""
    with (folder / "bars.csv").open("ab") as file:
        for first in range(start, end, DAY):
            bars = _made_up.fetch(Want("us", MINUTE, SYMBOLS), first, min(first + DAY, end) - 1).bars
            bars = bars.sort_values("time", kind="stable").astype({"symbol": "str"})
            table = pa.Table.from_pandas(bars.assign(time=bars["time"].dt.tz_localize("UTC")), preserve_index=False)
            options = pyarrow.csv.WriteOptions(include_header=not file.tell(), quoting_style="none")
            pyarrow.csv.write_csv(table, file, options)


def configure(folder: Path, source: str, wide_accounts: int) -> Path:
    keys = 'market = "us", interval = "1m"'
    lines = [f"feeds.wide = {SOURCES[source]}", 'feeds.narrow.plugin = "simulated"']
    for number in range(wide_accounts):
        agent = f'agent = "momentum", params = {{ window = 255, every = {30 + number} }}'
        lines.append(f'accounts.wide{number} = {{ {agent}, feed = "wide", {keys}, symbols = "{",".join(SYMBOLS)}" }}')
    lines.append(f'accounts.narrow = {{ agent = "hold", feed = "narrow", {keys}, symbols = "A" }}')
    (folder / "config.toml").write_text("\n".join(lines))
    return folder / "config.toml"


def prepare(folder: Path, source: str, accounts: int, sessions: int) -> None:
    """Trade a minute, and then keep only the narrow account up to date."""
    start, restart = morning(0), morning(sessions)

    def first_minute(desk: LiveDesk) -> Iterator[None]:
        desk.set_time(start + MINUTE)
        yield from desk.stepped("wide0", start + MINUTE)

    if source == "file":
        append_bars(folder, estimation_start(start - 4 * DAY, MINUTE), restart)
    LiveDesk(configure(folder, source, accounts), start).run(first_minute)
    LiveDesk(configure(folder, source, 0), restart).run(lambda desk: desk.stepped("narrow", restart))


def catch_up(folder: Path, source: str, accounts: int, sessions: int, minutes: int) -> dict[str, float]:
    restart, figures = morning(sessions), {}
    last = f"wide{accounts - 1}"

    def script(desk: LiveDesk) -> Iterator[None]:
        yield from desk.stepped(last, restart)
        figures["catch-up"] = time.process_time()
        waits = "SELECT decided_at - closed_at FROM step JOIN account ON id = account_id WHERE name = ? AND bar >= ?"
        started = desk.query("SELECT min(decided_at) FROM step WHERE decided_at > ?", restart)[0][0]
        figures["wait"] = max(desk.query(waits, "narrow", started), default=(0,))[0] / SPEED
        written, seconds, megabytes = restart, [], []
        for _ in range(minutes + 1):
            close = calendar_of("us").next_close(desk.now(), MINUTE)
            if source == "file":
                append_bars(folder, written, written := close)
            desk.set_time(close)
            began = time.process_time()
            trading_before = time.thread_time()  # the script runs on the thread that steps the accounts
            for _ in desk.stepped(last, close):
                time.sleep(0.2 if source == "store" else 0)
                yield
            seconds.append((time.thread_time() - trading_before, time.process_time() - began))
            megabytes.append(resident_megabytes())
        trading, whole = np.array(seconds[1:]).T
        figures.update(minute=trading.mean(), slowest=trading.max(), process=whole.mean())
        figures.update(first=megabytes[1], last=megabytes[-1])

    desk = LiveDesk(configure(folder, source, accounts), restart)
    desk.set_time(restart, SPEED)
    desk.run(script)
    return figures | {"peak": peak_megabytes()}


def measure(source: str, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=Path(), prefix=".bench-") as scratch:
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--sources", source, "--folder", scratch]
        subprocess.run([*command, "--prepare"], check=True)
        figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    detail = f"{options.sessions} sessions in {figures['catch-up']:.0f} s of CPU, for {options.accounts} accounts"
    report(f"{source}: peak memory", detail, figures["peak"], 1_000, True, " MB")
    detail = f"{figures['last']:.0f} against {figures['first']:.0f} MB"
    growth = figures["last"] / figures["first"]
    report(f"{source}: memory after {options.minutes} more minutes", detail, growth, 1.05, True)
    detail = f"CPU; the most is {figures['slowest']:.2f} s, and the whole process takes {figures['process']:.2f} s"
    report(f"{source}: a new minute", detail, figures["minute"], 0.3, True, " s")
    detail = "the longest time from a close to its step, by the wall clock"
    report(f"{source}: another account's bar during the catch-up", detail, figures["wait"], 5, True, " s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--sessions", type=int, default=21, help="of downtime")
    parser.add_argument("--minutes", type=int, default=60, help="traded afterwards")
    parser.add_argument("--accounts", type=int, default=2, help="on the 500 symbols")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--prepare", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder is None:
        for source in options.sources:
            measure(source, options)
        finish()
    case = options.folder.absolute(), options.sources[0], options.accounts, options.sessions
    if options.prepare:
        prepare(*case)
    else:
        print(json.dumps(catch_up(*case, options.minutes)))


if __name__ == "__main__":
    main()
