"""`tune` with two workers, local and on Dask, against two commands that run side by side."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from .harness import PAPERDESK, finish, random_walks, report

TRIALS = 6  # for each worker


def timed(*commands: str) -> float:
    began = time.perf_counter()
    runs = [
        subprocess.Popen([*PAPERDESK, *each.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for each in commands
    ]
    assert {run.wait() for run in runs} == {0}
    return time.perf_counter() - began


def main(folder: Path) -> None:
    os.environ["XDG_DATA_HOME"] = str(folder / "home")
    random_walks(pd.bdate_range("2010-01-01", periods=1_500), 50, 0.02).to_parquet(folder / "bars.parquet")
    # Every trial does the same work: one fold, all its rounds, and the same shapes.
    fixed = "--set rounds=20 --set patience=20 --set top=10 --folds 1 --seeds 2"
    tune = f"tune istg --data {folder}/bars.parquet --market us {fixed} --out {folder}"
    timed(f"{tune}/warm --trials 1")
    apart = timed(f"{tune}/a --trials {TRIALS}", f"{tune}/b --trials {TRIALS}")
    local = timed(f"{tune}/c --trials {2 * TRIALS} --jobs 2")
    report("Two processes", f"{2 * TRIALS} trials in {local:.0f} s; two commands {apart:.0f} s", apart / local, 0.9)

    dask, found = Path(sys.executable).with_name("dask"), folder / "scheduler.json"
    loopback = f"--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file {found}".split()
    roles = ["scheduler --port 0", *["worker --nthreads 1 --no-nanny"] * 2]
    cluster = [subprocess.Popen([dask, *role.split(), *loopback], stderr=subprocess.DEVNULL) for role in roles]
    try:
        time.sleep(10)
        address = json.loads(found.read_text())["address"]
        first, remote = (timed(f"{tune}/{out} --trials {2 * TRIALS} --cluster {address}") for out in "de")
    finally:
        for process in cluster:
            process.kill()
    detail = f"{remote:.0f} s; their first search, in which they import torch, {first:.0f} s or {apart / first:.2f}×"
    report("Two Dask workers", detail, apart / remote, 0.9)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
