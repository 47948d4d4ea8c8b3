"""The tables in docs/istg.md: `python -m benchmarks.istg_study DATASET FOLDER [MODEL]...`, on A-shares from 2006.

A model that is in FOLDER already is not trained again.
"""

import subprocess
import sys
from datetime import date
from pathlib import Path
from statistics import mean, stdev

import numpy as np
from paperdesk.plugins.baselines.hold import Hold
from paperdesk.plugins.istg.features import SERIES

from paperdesk import Agent, Terms, load_panel
from paperdesk.hiring import hire
from paperdesk.learning.model import MANIFEST, Model
from paperdesk.research.each import run_each
from paperdesk.research.trial import run_trial

from .harness import PAPERDESK

DATASET, FOLDER = sys.argv[1], Path(sys.argv[2])
TRAIN = f"train istg --data {DATASET} --market cn --from 2007-01-01 --to 2014-12-31 --validate-from 2014-01-01"
THIRD = "--seeds 1 --set rounds=5 --set epsilon_steps=8500"  # of the source's million transitions
MODELS = {"default": "", "ev_hold": None} | {
    name: f"--set preset={name} {THIRD}" for name in ("ev_tq", "ev_tqh", "ev_mq")
}
SPANS = {"2015–2017": (2015, 2017), "2015": (2015, 2015), "2018": (2018, 2018)}
CUT_OFF = -0.1


def agent_of(name: str) -> Agent:
    if MODELS[name] is None:
        return hire(name, {})
    if not (FOLDER / name / MANIFEST).exists():
        subprocess.run([*PAPERDESK, *f"{TRAIN} --out {FOLDER / name} {MODELS[name]}".split()], check=True)
    return hire("istg", {}, Model.load(FOLDER / name))


def alone(name: str, span: str, dates: tuple[date, date]) -> None:
    each = run_each(name, agent_of(name), panel, Hold(), Terms(), *dates)
    for label, side in ((name, each.own), ("buy and hold", each.held))[: 1 + (name == "ev_hold")]:
        returns, figures = side.returns, side.figures.mean()
        ends = np.where((returns < CUT_OFF).any(axis=0), (returns < CUT_OFF).argmax(axis=0), -1)
        cut = returns[ends, np.arange(len(ends))].mean()
        print(
            f"alone | {label} | {span} | {returns[-1].mean():+.1%} ± {returns[-1].std():.1%} | {cut:+.1%} | "
            f"{figures['sharpe']:.2f} | {figures['max_drawdown']:.1%} | {figures['fills']:.0f} | {len(ends)} stocks",
            flush=True,
        )


def portfolio(name: str, span: str, dates: tuple[date, date]) -> None:
    trial = run_trial(name, agent_of(name), panel, Hold(), panel, Terms(), *dates)
    seeds = [seed.total_return for seed in trial.seeds.values()]
    for label, run in zip(trial.columns, (trial.result, trial.cost_free, trial.benchmark), strict=True):
        assert run
        result = run.performance
        print(
            f"portfolio | {label} | {span} | {result.total_return:+.1%} | {result.sharpe:.2f} | "
            f"{result.max_drawdown:.1%} | {result.turnover:.0f}× | {result.fills}"
        )
    print(f"    seeds {mean(seeds):+.1%} ± {stdev(seeds):.1%};", trial.refusals, trial.break_even_bps, flush=True)


panel = load_panel(DATASET, "cn", series=SERIES)
for name in sys.argv[3:] or MODELS:
    for span, (first, last) in SPANS.items():
        dates = date(first, 1, 1), date(last, 12, 31)
        if name == "default":
            portfolio(name, span, dates)
        alone(name, span, dates)
