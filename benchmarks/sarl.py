"""SARL at the source's size: its 80,000 training steps on 10 coins, and then live decisions."""

import tempfile
import time
from pathlib import Path

import pandas as pd

from paperdesk import Terms, load_panel
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.step import Trader

from .harness import PAPERDESK, best_times, finish, random_walks, report, usage

BARS, BAR_SECONDS = 32_313, 1_800


def training(folder: Path) -> None:
    random_walks(pd.date_range("2015-06-30", periods=BARS, freq="30min"), 10, 0.005).to_parquet(folder / "bars.parquet")
    command = "train sarl --data bars.parquet --market crypto --out model --seeds 1 --set preset=paper"
    began = time.perf_counter()
    peak = usage([*PAPERDESK, *command.split()], cwd=folder)[1]
    minutes = (time.perf_counter() - began) / 60
    assert Model.load(folder / "model").manifest.steps == 80_000
    report("SARL's 80,000 steps", "the whole command, with its LSTM", minutes, 10, at_most=True, unit=" min")
    report("Its memory", "the peak", peak, 2_000, at_most=True, unit=" MB")


def deciding(folder: Path, online_steps: int) -> None:
    """As the daemon does on each bar: features for the trailing window, and then a step."""
    agent = make_agent("sarl", {"online_steps": online_steps}, Model.load(folder / "model"))
    panel = load_panel(folder / "bars.parquet", "crypto")
    agent.prepare(panel.market, panel.interval, panel.symbols)
    trader, ends = Trader(agent, panel, Terms()), iter(range(BARS - 10, BARS))

    def decide() -> None:
        end = next(ends)
        trader.move_to(panel[end - agent.history : end], agent.history - 1)
        trader.compute_features()
        assert trader.step()

    (seconds,) = best_times(decide)
    work = f"A live decision with {online_steps} online updates, as a share of its bar"
    report(work, f"{1_000 * seconds:,.1f} ms", 100 * seconds / BAR_SECONDS, 1, at_most=True, unit="%")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        training(Path(scratch))
        deciding(Path(scratch), 0)
        deciding(Path(scratch), 85)
    finish()
