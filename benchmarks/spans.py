"""Reading 500 symbols of minutes through the `files` feed: memory, sliding over them, and following their growth.

Usage: python -m benchmarks.spans [DAYS]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from paperdesk.feeds.files import FilesFeed

from benchmarks.harness import finish, random_walks, report
from paperdesk.feed import Want
from paperdesk.market.times import DAY, MINUTE

SYMBOLS, SESSION = 500, 390
FIRST_OPEN = pd.Timestamp("2024-04-01 13:30")
WANT = Want("us", MINUTE)
LAYOUTS = {
    "one CSV": lambda bars: [("bars", bars)],
    "a CSV a day": lambda bars: [(f"{bars['time'].iloc[0]:%Y-%m-%d}", bars)],
    "a CSV a symbol": lambda bars: bars.groupby("symbol"),
}


def write(folder: Path, layout: str, times: pd.DatetimeIndex) -> None:
    bars = random_walks(times, SYMBOLS, 0.001).assign(volume=1_000).astype({"symbol": "str"})
    bars = bars.round(dict.fromkeys(["open", "high", "low", "close"], 2)).sort_values("time", kind="stable")
    for name, rows in LAYOUTS[layout](bars):
        path = folder / f"{name}.csv"
        options = pyarrow.csv.WriteOptions(include_header=not path.exists(), quoting_style="none")
        with path.open("ab") as file:
            pyarrow.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), file, options)


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(folder: Path, layout: str) -> dict[str, float]:
    feed = FilesFeed(FilesFeed.Params(path=folder))
    first = seconds(lambda: feed.fetch(WANT, 0, 1))
    times = feed.fetch(WANT, 0, 1).extent.times
    sliding = seconds(lambda: [len(feed.fetch(WANT, day, day + DAY - 1).bars) for day in times[::SESSION].tolist()])
    minutes = []
    for label in (times[-1] + MINUTE * np.arange(1, 6)).tolist():
        write(folder, layout, pd.to_datetime([label], unit="s"))
        minutes.append(seconds(lambda label=label: feed.fetch(WANT, label, label)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"first": first, "sliding": sliding, "minute": float(np.median(minutes)), "peak": peak}


def main(days: int) -> None:
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            for opens in pd.bdate_range(FIRST_OPEN, periods=days, normalize=False):
                write(Path(folder), layout, pd.date_range(opens, periods=SESSION, freq="min"))
            command = [sys.executable, "-m", "benchmarks.spans", folder, layout]
            used = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        detail = (
            f"{days * SESSION * SYMBOLS:,} bars: {used['first']:.1f} s at first, {used['sliding']:.1f} s day by day, "
            f"{1_000 * used['minute']:,.0f} ms for each new minute"
        )
        report(f"Peak memory, {layout}", detail, used["peak"], 600, at_most=True, unit=" MB")
    finish()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2])))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 60)
