"""Mining and whole-market features on all cores over one, and two trainings side by side, by the wall clock."""

import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from paperdesk.plugins.factors.agent import Factors
from paperdesk.plugins.factors.features import Exposures
from paperdesk.plugins.factors.params import FactorsParams
from paperdesk.plugins.factors.vocabulary import fixed_formulas
from paperdesk.plugins.istg.features import market_features, market_names
from paperdesk.plugins.istg.params import IstgParams

from paperdesk import Panel
from paperdesk.files.dataset import Dataset
from paperdesk.formulas.features import features_of
from paperdesk.learning.training import Training
from paperdesk.market.build import build_panel

from .factors import made_up
from .harness import PAPERDESK, finish, report

STOCKS = 1_500
CORES = len(psutil.Process().cpu_affinity())
ALL_CORES = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}


def mine(panel: Panel) -> np.ndarray:
    params = FactorsParams(library=False, combine="linear", refit=False, validation_share=0, steps=6_000)
    return Factors.train(params, Training("factors", panel, params.lookback, seeds=tuple(range(5)))).tensors["weights"]


def library(panel: Panel) -> np.ndarray:
    params = FactorsParams()
    rows = np.arange(params.lookback, len(panel))[:400]
    return Exposures(panel, rows, params).of(fixed_formulas(params, features_of(panel)))


def indicators(panel: Panel) -> np.ndarray:
    return market_features(panel, market_names(IstgParams(macro=False), volume=True), panel.symbols)


WORKS: dict[str, Callable[[Panel], np.ndarray]] = {
    "Mining with five seeds": mine,
    "The library of factors": library,
    "ISTG's features": indicators,
}


def time_works() -> dict[str, tuple[float, str]]:
    """Returns each work's seconds in this process, after a small run that loads its code, and its result's hash."""
    small, panel = (build_panel(Dataset(made_up(stocks)), "us") for stocks in (20, STOCKS))
    results = {}
    for name, work in WORKS.items():
        work(small[:300])
        began = time.perf_counter()
        values = work(panel)
        results[name] = time.perf_counter() - began, hashlib.sha256(values.tobytes()).hexdigest()
    return results


def compare_threads() -> None:
    command = [sys.executable, "-m", "benchmarks.cores", "child"]
    one, every = (
        json.loads(subprocess.check_output(command, env=ALL_CORES | limit)) for limit in ({"OMP_NUM_THREADS": "1"}, {})
    )
    goal = round(float(np.interp(CORES, (1, 2, 16), (0.9, 1.8, 10))), 1)
    for name, (seconds, digest) in every.items():
        assert digest == one[name][1], f"{name}: the result depends on the number of threads"
        ratio, detail = one[name][0] / seconds, f"{seconds:.1f} s; on one thread {one[name][0]:.1f}"
        if WORKS[name] is mine:
            report(f"{name}, on {CORES} cores over one", detail, ratio, goal)
        else:
            print(f"{name}, on {CORES} cores over one: {ratio:.2f}×\n    {detail}", flush=True)


def share_the_machine(folder: Path) -> None:
    """ISTG's convolutions are the work that gives torch's threads the most to do."""
    made_up(10).to_parquet(folder / "bars.parquet")
    train = "train istg --data bars.parquet --market us --device cpu --seeds 1 --overwrite --to 2011-03-01"
    train += " --set preset=paper --set macro=false --set rounds=1 --set warm_up=0 --set updates=1 --set accounts=8"

    def seconds(*outs: str) -> float:
        began = time.perf_counter()
        commands = ([*PAPERDESK, *train.split(), "--out", out] for out in outs)
        options = {"cwd": folder, "env": ALL_CORES, "stdout": subprocess.DEVNULL}
        runs = [subprocess.Popen(command, **options) for command in commands]
        assert {run.wait() for run in runs} == {0}
        return time.perf_counter() - began

    alone, together = min(seconds("a"), seconds("a")), seconds("a", "b")
    detail = f"{together:.1f} s; one alone {alone:.1f}"
    report("Two trainings at once on all cores, over one after the other", detail, together / alone / 2, 1.1, True)


if __name__ == "__main__":
    if sys.argv[1:] == ["child"]:
        print(json.dumps(time_works()))
        sys.exit()
    compare_threads()
    with TemporaryDirectory() as scratch:
        share_the_machine(Path(scratch))
    finish()
