"""Every command with every agent, whole, on small and large made-up inputs. It has no goals: it is for finding gaps."""

import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, MINUTE, day_number

from .harness import PAPERDESK, random_walks, usage

LAST = "2023-12-29"
# For each size: symbols, the first day, and the first that is tested.
DAILY = {"small": (30, "2020-01-01", "2023-01-01"), "large": (1_000, "2014-01-01", "2022-01-01")}
MINUTES = {"small": (1, "2023-11-01", "2023-12-14"), "large": (2, "2023-01-01", "2023-09-01")}
# The same short training at both sizes, so that what grows is the work on the data.
EFFORT = {
    "pairs": "--set rounds=2",
    "istg": "--set rounds=2",
    "factors": "--set steps=3000",
    "sarl": "--set steps=100 --set classifier_steps=20",
    "minute": "--set rounds=2",
}
CONFIG = """
state_dir = "state-{size}"
feeds.made_up = {{ plugin = "files", path = "daily-{size}" }}
accounts.momentum = {{ agent = "momentum", feed = "made_up", market = "us", interval = "1d" }}
accounts.factors = {{ agent = "factors", feed = "made_up", market = "us", interval = "1d", model = "factors-{size}" }}
accounts.istg = {{ agent = "istg", feed = "made_up", market = "us", interval = "1d", model = "istg-{size}" }}
"""


def write_bars(name: str, interval: int, symbols: int, first: str) -> None:
    days = (day_number(pd.Timestamp(day).date()) for day in (first, LAST))
    times = pd.to_datetime(calendar_of("us").labels(*days, interval), unit="s")
    Path(name).mkdir()
    bars = random_walks(times, symbols, 0.015 if interval == DAY else 0.001)
    bars.assign(volume=1e6 + bars.index % 97 * 1e4).to_parquet(f"{name}/bars.parquet")


def measure(name: str, command: str | list[str], **environment: str) -> None:
    words = [*PAPERDESK, *command.split()] if isinstance(command, str) else command
    seconds, peak = usage(words, env=os.environ | environment)
    print(f"{name:44}{seconds:7.2f} s of CPU {peak:7,.0f} MB", flush=True)


def at_size(size: str) -> None:
    write_bars(f"daily-{size}", DAY, *DAILY[size][:2])
    write_bars(f"minutes-{size}", MINUTE, *MINUTES[size][:2])
    daily = f"--data daily-{size} --market us"
    measure(f"{size}: data show", f"data show daily-{size} --market us")
    for agent in ("hold", "sma-cross", "momentum", "crp", "olmar", "ggr"):
        measure(f"{size}: replay {agent}", f"replay {agent} {daily}")
    measure(f"{size}: replay momentum --out", f"replay momentum {daily} --out out")
    script = f"from paperdesk import api; api.replay('momentum', api.load('daily-{size}', 'us')).fills"
    measure(f"{size}: api.replay of momentum", [sys.executable, "-c", script])
    measure(f"{size}: evaluate momentum", f"evaluate momentum {daily}")
    measure(f"{size}: tune momentum", f"tune momentum {daily}")
    measure(f"{size}: factor", f"factor Corr(close,Log(volume),20) {daily}")
    for agent, effort in EFFORT.items():
        folder, (count, _, tested) = ("minutes", MINUTES[size]) if agent == "minute" else ("daily", DAILY[size])
        data = f"--data {folder}-{size} --market us"
        if agent == "pairs":  # no two random walks would pass its tests
            measure(f"{size}: train pairs, selecting", f"train pairs {data} --out none-{size} {effort}")
        if agent in ("pairs", "sarl"):
            data += " --symbols " + ",".join(f"S{n:03}" for n in range(2 if agent == "pairs" else count // 10))
        measure(f"{size}: train {agent}", f"train {agent} {data} --to {tested} --out {agent}-{size} {effort}")
        measure(f"{size}: replay {agent}", f"replay {agent} {data} --from {tested} --model {agent}-{size}")
    Path("config.toml").write_text(CONFIG.format(size=size))
    measure(f"{size}: run, three accounts for a month", f"run --from 2023-12-01 --to {LAST}")
    for command in ("status", "positions", "why istg", "models list", "report", "verify", f"backup backup-{size}"):
        measure(f"{size}: {command.split('-')[0]}", command)


def main() -> None:
    os.environ["XDG_DATA_HOME"] = str(Path.cwd() / "home")
    measure("--help", "--help")
    for size in sys.argv[1:] or DAILY:
        at_size(size)
    small = f"--data daily-{size} --market us --symbols S000"
    measure("replay hold, with a cold compile cache", f"replay hold {small}", NUMBA_CACHE_DIR=str(Path.cwd() / "cold"))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        main()
