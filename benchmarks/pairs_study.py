"""The table in docs/pairs.md: `python -m benchmarks.pairs_study DATASET`, on US utilities with SPY."""

import sys
import tempfile
from statistics import mean, stdev

from .harness import paperdesk

DATA = f"--data {sys.argv[1]} --market us"
TRAIN, TEST = "--from 2010-01-01 --to 2015-12-31", "--from 2016-01-04 --to 2016-11-30"
PAIRS = {"selected": "", "PNW/SCG": "--symbols PNW,SCG"}
SWITCHES = {"DQN": "", "Double": "double", "Prioritised": "prioritised", "Dueling": "dueling"}


def row(name: str, pair: str, replays: list[str]) -> None:
    """Mean ± deviation over the model's seeds, or over the replays of a baseline."""
    cells = []
    for costs in ("market", "none"):
        results = [paperdesk(f"replay {replay} {DATA} {TEST} --costs {costs}") for replay in replays]
        runs = [run for result in results for run in result["seeds"].values() or [result]]
        for key, scale, digits in (("total_return", 100, 1), ("sharpe", 1, 2)):
            values = [scale * run[key] for run in runs]
            cells.append(f"{mean(values):+.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(runs) > 1 else ""))
        if costs == "market":
            cells += [f"{100 * mean(run['max_drawdown'] for run in runs):.1f}"]
            cells += [f"{100 * results[0]['total_return']:+.1f}" if results[0]["seeds"] else ""]
    print("|", " | ".join([name, pair, *cells]), "|", flush=True)


def trained(name: str, symbols: str, settings: str) -> None:
    with tempfile.TemporaryDirectory() as model:
        pair = paperdesk(f"train pairs {DATA} {symbols} {TRAIN} --out {model} {settings}")["facts"]["pair"]
        row(name, f"{pair['a']}/{pair['b']}", [f"pairs --model {model} {symbols}"])


for symbols in PAIRS.values():
    trained("**Default**", symbols, "")
    for preset in ("default", "paper"):
        for variant, on in SWITCHES.items():
            switches = " ".join(f"--set {switch}={switch == on}" for switch in SWITCHES.values() if switch)
            trained(f"{preset}, {variant}", symbols, f"--set preset={preset} {switches}")
row("`ggr`", "closest", ["ggr"])
row("`ggr`", "PNW/SCG", [f"ggr {PAIRS['PNW/SCG']}"])
row("`random`", "PNW/SCG", [f"random {PAIRS['PNW/SCG']} --set pair_shares=100 --set seed={seed}" for seed in range(5)])
row("`hold`", "SPY", ["hold --symbols SPY"])
