"""Runs each benchmark in a process of its own, on one thread. Exits with 1 if a goal is missed."""

import os
import subprocess
import sys

NAMES = """replay replay_command orders broker dqn cnn device batching lstm factors formula_shapes portfolios rebalance
sarl status daemon memory report verify importing checks workers traps top_up backup ledger scaling spans minutes
whole_market model_replays factor_sheet weights cores demo"""
if "ALPHA101" in os.environ:
    NAMES += " alpha101"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")

runs = [
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=os.environ | ONE_THREAD, check=False)
    for name in sys.argv[1:] or NAMES.split()
]
sys.exit(any(run.returncode for run in runs))
