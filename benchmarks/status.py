"""`status`, `today` and `trades` on a year of minute decisions and on ten years of a wide portfolio."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from .harness import PAPERDESK, finish, random_walks, report, usage

MINUTES = """
feeds.made_up.plugin = "simulated"
accounts.minutes = { agent = "sma-cross", feed = "made_up", market = "us", interval = "1m", symbols = ["SIMA"] }
"""
WIDE = """
verdicts.backtest = false
feeds.history = { plugin = "files", path = "bars.parquet" }
accounts.wide = { agent = "momentum", feed = "history", market = "us", cash = 1e7, params = { top = 50, every = 5 } }
"""
REPEATS = 7


def measure(folder: Path, title: str, config: str, first: str, last: str) -> None:
    """Rehearse a desk, and compare the best CPU times of its screens. They take turns."""
    (folder / "config.toml").write_text(config)
    command = [*PAPERDESK, "run", "--from", first, "--to", last, "--json"]
    ran = json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
    (account,) = ran["accounts"].values()
    assert account["session"] == last
    commands = {"imports": [sys.executable, "-c", "import sqlmodel, rich, typer"]}
    commands |= {name: [*PAPERDESK, name] for name in ("status", "today", "trades")}
    rounds = [{name: usage(command, cwd=folder)[0] for name, command in commands.items()} for _ in range(REPEATS)]
    best = pd.DataFrame(rounds).min().to_dict()
    for name, peer, goal in (("status", "imports", 1.5), ("today", "status", 1.2), ("trades", "status", 1.2)):
        detail = f"{best[name]:.3f} s against {best[peer]:.3f} s, after {account['fills']:,} fills"
        report(f"{name} on {title}, over {peer}", detail, best[name] / best[peer], goal, at_most=True)


def main(scratch: Path) -> None:
    minutes, wide = scratch / "minutes", scratch / "wide"
    minutes.mkdir()
    wide.mkdir()
    random_walks(pd.bdate_range("2013-01-01", "2023-12-31"), 200, 0.02).to_parquet(wide / "bars.parquet")
    measure(wide, "ten years of 50 among 200 stocks", WIDE, "2014-01-01", "2023-12-29")
    measure(minutes, "a year of minutes", MINUTES, "2023-01-01", "2023-12-29")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
