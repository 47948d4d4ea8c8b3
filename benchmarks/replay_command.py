"""The whole `replay` command against a backtesting.py script, in CPU time.

Each side is a new process that reads a file of a million minutes, trades a cross of two averages and prints its
figures. The answers are compared without costs. paperdesk is then timed with all of its own, and the peer with none.
"""

import os
import re
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import MINUTE, day_number

from .harness import PAPERDESK, finish, paperdesk, random_walks, report, usage

os.environ["TQDM_DISABLE"] = "1"  # a progress bar would slow the peer
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # like any installed package, paperdesk is parsed only once
_FAST, _SLOW, _CASH = 15, 45, 1_000_000
_SCRIPT = f"""
import sys

import pandas as pd
from backtesting import Backtest, Strategy

class Cross(Strategy):
    def init(self):
        close = pd.Series(self.data.Close)
        self.lead = self.I(lambda: (close.rolling({_FAST}).mean() / close.rolling({_SLOW}).mean() - 1).round(12))
        self.long = False

    def next(self):
        if (self.lead[-1] > 0) != self.long:
            self.long = not self.long
            self.buy() if self.long else self.position.close()

path = sys.argv[1]
bars = pd.read_csv(path, parse_dates=["time"]) if path.endswith(".csv") else pd.read_parquet(path)
bars = bars.set_index("time").rename(columns=str.capitalize)
print(Backtest(bars, Cross, cash={_CASH}, finalize_trades=True).run())
"""


def made_up_minutes(count: int = 1_000_000) -> pd.DataFrame:
    """One stock's bars in New York's sessions, with prices in cents and times in UTC."""
    labels = calendar_of("us").labels(day_number(date(2010, 1, 1)), day_number(date(2021, 1, 1)), MINUTE)[:count]
    bars = random_walks(pd.DatetimeIndex(labels.astype("datetime64[s]")), 1, 0.0005).drop(columns="symbol")
    return bars.round(dict.fromkeys(["open", "high", "low", "close"], 2)).assign(volume=10_000_000)


def compare(path: Path, repeats: int = 2) -> None:
    command = f"replay sma-cross --data {path} --market us --cash {_CASH} --set fast={_FAST} --set slow={_SLOW}"
    peer, product = [sys.executable, "-c", _SCRIPT, str(path)], [*PAPERDESK, *command.split()]

    printed = subprocess.run(peer, check=True, capture_output=True, text=True).stdout
    theirs, mine = dict(re.findall(r"^(.+?)  +(\S+)$", printed, re.MULTILINE)), paperdesk(f"{command} --costs none")
    assert int(theirs["# Trades"]) == (mine["fills"] + 1) // 2
    # The peer sizes a purchase at the open, and paperdesk at the close before.
    np.testing.assert_allclose(mine["equity"], float(theirs["Equity Final [$]"]), rtol=0.01)
    timed = paperdesk(command)
    assert timed["impact"] > 0
    assert timed["fills"] >= mine["fills"]

    brief = [part.replace(str(path), str(path.with_stem("BRIEF"))) for part in product]
    times = [[usage(each)[0] for each in (peer, product, brief)] for _ in range(repeats)]
    peer_time, own_time, start_up = np.min(times, axis=0)
    detail = f"{own_time:.2f} s against {peer_time:.2f}, with {timed['fills']:,} fills; {start_up:.2f} s on 1,000 bars"
    report(f"The whole replay command on a {path.suffix} file, over backtesting.py", detail, peer_time / own_time, 5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_DATA_HOME"] = scratch  # so that the user's log of trials is left alone
        minutes = made_up_minutes()
        for name, bars in ("LONG", minutes), ("BRIEF", minutes[:1_000]):
            bars.to_csv(Path(scratch, f"{name}.csv"), index=False)
            bars.to_parquet(Path(scratch, f"{name}.parquet"))
        for suffix in ("csv", "parquet"):
            compare(Path(scratch, f"LONG.{suffix}"))
    finish()
