"""How often `evaluate` and `tune` say `skill`: where there is none to be had, and where an edge was planted.

python -m benchmarks.verdicts [MARKETS]
"""

import os
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.signal import lfilter

from paperdesk import Terms, api
from paperdesk.history import History
from tests.evaluation.agents import Follower, Grid
from tests.markets import bars_of

DRIFTS = {"flat": 0.0, "rising": 0.001, "falling": -0.001}  # a day
FREE = Terms(costs="none", cash=10_000_000)  # costs would hide a lenient test


def market(folder: Path, seed: int, drift: float, echo: float = 0.0) -> History:
    """One to four stocks over one to four years, with a common move, fat tails and calm and wild spells."""
    generator = np.random.default_rng(seed)
    stocks, days = generator.integers(1, 5), generator.choice([300, 500, 1_000])
    spells = np.exp(lfilter([1], [1, -0.97], generator.normal(0, 0.08, days)))
    shocks = (generator.standard_t(5, days) + generator.standard_t(5, (stocks, days))) * 0.006 * spells
    closes = 100 * np.cumprod(1 + lfilter([1], [1, -echo], shocks) + drift, axis=1)
    bars_of(dict(zip("ABCD", closes.round(3), strict=False))).to_parquet(path := folder / "bars.parquet")
    return api.load(path, "us")


def verdicts_without_skill(folder: Path, seed: int, drift: float) -> dict[str, str]:
    history, verdicts = market(folder, seed, drift), {}
    for name, agent in {"sma-cross": "sma-cross", "random": "random", "a grid": Grid, "a learner": Follower}.items():
        os.environ["XDG_DATA_HOME"] = str(folder / name)  # each is the first trial on its data
        verdicts[name] = api.evaluate(agent, history, terms=FREE, seeds=1).verdict
    os.environ["XDG_DATA_HOME"] = str(folder / "tuned")
    tuning = api.tune("sma-cross", history, terms=FREE, out=folder / "search", seed=seed)
    searched_until = np.datetime64(tuning.evaluation.folds["first"].iloc[0]) - 1
    again = api.evaluate("sma-cross", history, last=str(searched_until), params=tuning.best, terms=FREE)
    return verdicts | {
        "best of 30, held-back dates": tuning.evaluation.verdict,
        "best of 30, searched dates": again.verdict,
    }


def main(markets: int = 240) -> None:
    skill = Counter[tuple[str, str]]()
    for seed in range(markets):
        with TemporaryDirectory() as folder:
            trend, drift = list(DRIFTS.items())[seed % len(DRIFTS)]
            for name, verdict in verdicts_without_skill(Path(folder), seed, drift).items():
                skill[name, trend] += verdict == "skill"
    for name in dict.fromkeys(name for name, _ in skill):
        counts = [skill[name, trend] for trend in DRIFTS]
        by_trend = ", ".join(f"{trend} {count}" for trend, count in zip(DRIFTS, counts, strict=True))
        print(f"No skill, {name}: {sum(counts) / markets:.1%} of {markets} ({by_trend})", flush=True)
    for echo in (0.1, 0.2, 0.3):
        found = []
        for seed in range(markets, markets + markets // 4):
            with TemporaryDirectory() as folder:
                os.environ["XDG_DATA_HOME"] = folder
                history = market(Path(folder), seed, list(DRIFTS.values())[seed % len(DRIFTS)], echo)
                result = api.evaluate(Follower, history, seeds=1)
                found.append((result.verdict == "skill", result.tests.edge_sharpe))
        share, sharpe = np.mean(found, axis=0)
        print(
            f"Autocorrelation {echo}, with costs: {share:.0%} of {len(found)}; the edge's Sharpe ratio is {sharpe:.1f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
