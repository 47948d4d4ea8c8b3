"""The whole `replay` command with models of `istg` and `factors` on the whole A-share market, against `momentum`.

The market is the dataset that the variable CN_ALL names, or else a made-up one of the same size. The models have five
seeds and the default settings, but are trained briefly on a part of it.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, day_number

from .harness import PAPERDESK, finish, random_walks, report, usage

STOCKS, INDUSTRIES, TRAINING_STOCKS = 4_000, 100, 300
FIRST, TESTED, LAST = "2006-01-04", "2017-01-01", "2020-07-31"
EFFORT = {"istg": "rounds=2", "factors": "steps=2000"}


def write_market(folder: Path) -> None:
    """A third of the stocks trade from the first day, and the others are listed at an even rate."""
    days = (day_number(pd.Timestamp(day).date()) for day in (FIRST, LAST))
    times = pd.to_datetime(calendar_of("cn").labels(*days, DAY), unit="s")
    generator, symbols = np.random.default_rng(0), [f"{600_000 + n}.SH" for n in range(STOCKS)]
    bars = random_walks(times, STOCKS, 0.015)
    listings = np.linspace(-len(times) / 2, len(times) - 1, STOCKS)
    bars = bars[(np.arange(len(times)) >= listings[:, None]).ravel()]
    prices = {name: (bars[name] / 5).round(2).astype(np.float32) for name in ("open", "high", "low", "close")}
    bars = bars.assign(
        **prices,
        symbol=bars["symbol"].cat.rename_categories(symbols),
        volume=100 * generator.lognormal(11, 0.5, len(bars)).round(),
        total_shares=generator.lognormal(20, 1, STOCKS).round()[bars["symbol"].cat.codes],
    )
    folder.mkdir()
    bars.to_parquet(folder / "bars.parquet", index=False)
    industries = [f"industry {n % INDUSTRIES}" for n in range(STOCKS)]
    pd.DataFrame({"symbol": symbols, "industry": industries}).to_parquet(folder / "securities.parquet")


def measure(data: Path, scratch: Path, models: Path) -> None:
    def run(*words: str | Path) -> tuple[float, float]:
        command = [*PAPERDESK, *map(str, words), "--data", str(data), "--market", "cn"]
        return usage(command, env=os.environ | {"XDG_DATA_HOME": str(scratch)})  # which has the log of trials

    symbols = pd.read_parquet(data / "securities.parquet")["symbol"]
    few = "--symbols", ",".join(symbols[:TRAINING_STOCKS])
    for agent, effort in EFFORT.items():
        if not (models / agent).exists():
            run("train", agent, *few, "--from", "2015-01-01", "--to", TESTED, "--set", effort, "--out", models / agent)
        run("replay", agent, *few, "--from", "2020-07-01", "--model", models / agent)  # compiles what it needs

    plain, _ = run("replay", "momentum", "--from", TESTED)
    for agent in EFFORT:
        seconds, peak = run("replay", agent, "--from", TESTED, "--model", models / agent)
        detail = f"{seconds:.1f} s of CPU for its seven accounts, against {plain:.1f} s"
        report(f"Replay of {agent} on the whole market, over momentum's time", detail, seconds / plain, 3, True)
        report("Its peak memory", f"from {TESTED} on {data.name}", peak, 2_500, True, " MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder in which the models are kept for the next run")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        data = Path(os.environ.get("CN_ALL") or scratch / "made-up")
        if not os.environ.get("CN_ALL"):
            write_market(data)
        measure(data, scratch, options.models or scratch)
    finish()


if __name__ == "__main__":
    main()
