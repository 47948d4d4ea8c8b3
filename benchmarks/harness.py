"""Timing, made-up prices and the line that each benchmark prints."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import psutil

PAPERDESK = [sys.executable, "-m", "paperdesk.cli"]
# A child inherits its parent's peak, so a small process in between does the measuring.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
)
_missed = []


def paperdesk(command: str) -> dict:
    return json.loads(subprocess.run([*PAPERDESK, *command.split(), "--json"], check=True, capture_output=True).stdout)


def usage(command: list[str], **options: Any) -> tuple[float, float]:
    """A command's CPU seconds, and its peak memory in MB."""
    run = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True, check=False, **options)
    assert not run.returncode, run.stderr.decode()
    seconds, peak = map(float, run.stdout.split())
    return seconds, peak


def worker_of(pid: int) -> psutil.Process:
    """The process in which a daemon trades, which is its supervisor's only child."""
    for child in psutil.Process(pid).children():
        return child
    raise psutil.NoSuchProcess(pid)


def best_times(
    *contestants: Callable[[], Any], repeats: int = 5, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Each one's best time. They take turns, so that a busy machine slows them alike."""
    times = np.empty((repeats, len(contestants)))
    for repeat, index in np.ndindex(times.shape):
        began = clock()
        contestants[index]()
        times[repeat, index] = clock() - began
    return times.min(axis=0).tolist()


def report(work: str, detail: str, figure: float, goal: float, at_most: bool = False, unit: str = "×") -> None:
    met = figure <= goal if at_most else figure >= goal
    if not met:
        _missed.append(work)
    verdict = f"goal {'≤' if at_most else '≥'} {goal:g}{unit}: {'met' if met else 'MISSED'}"
    print(f"{work}: {figure:,.2f}{unit} ({verdict})\n    {detail}", flush=True)


def finish() -> NoReturn:
    sys.exit(bool(_missed))


def random_walks(times: pd.DatetimeIndex, symbols: int, volatility: float, seed: int = 0) -> pd.DataFrame:
    """Long bars, sorted by symbol. Prices are unrounded, so that no two averages tie."""
    generator = np.random.default_rng(seed)
    path = 100 * np.exp(generator.normal(0, volatility / 2**0.5, (symbols, 2 * len(times))).cumsum(axis=1))
    opens, closes = path[:, ::2].ravel(), path[:, 1::2].ravel()
    return pd.DataFrame(
        {
            "symbol": pd.Categorical.from_codes(
                np.arange(symbols).repeat(len(times)), [f"S{n:03}" for n in range(symbols)]
            ),
            "time": np.tile(times.to_numpy("datetime64[s]"), symbols),
            "open": opens,
            "high": np.maximum(opens, closes),
            "low": np.minimum(opens, closes),
            "close": closes,
        }
    )
