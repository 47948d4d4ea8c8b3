"""How often `evaluate` and `tune` say `skill`: where there is none to be had, and where an edge was planted.

python -m benchmarks.verdicts [returns|luckiest|markets|searches|trials] [DRAWS]

`returns` tests the statistic on thousands of made-up accounts, and `luckiest` its correction for trials. `markets` and
`searches` go through the broker and the log of trials, on fewer. `trials` times a verdict beside a long log. The seeds
are not those on which the test was designed.
"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from paperdesk import Terms, api
from paperdesk.evaluation.trial_log import TrialLog
from paperdesk.history import History
from paperdesk.metrics.returns import sharpe_of
from paperdesk.metrics.significance import TrialBootstrap, p_value_of
from tests.evaluation.agents import Follower, Grid, Holder
from tests.markets import bars_of
from tests.no_skill import NO_SKILL, Account, World, is_called_skill, skilled

from .harness import PAPERDESK, finish, report, usage

FIRST_SEED = 2_000_000
FREE = Terms(costs="none", cash=10_000_000)  # costs would hide a lenient test
# The periods, the periods of a year, and the share of the draws.
SPANS = {"four years of days": (1_008, 252, 1.0), "a year of hours": (1_764, 1_764, 0.5)}
PLANTED = {
    "beta 0.6, tracking error 10%": partial(skilled, sharpe=1, beta=0.6, tracking_error=0.1),
    "beta 1.5, tracking error 0.2%": partial(skilled, sharpe=1, beta=1.5, tracking_error=0.002),
    "beta 1 and a tilt, tracking error 5%": partial(skilled, sharpe=1, beta=1, tracking_error=0.05, wide=True),
}


def report_share(work: str, outcomes: list[bool], goal: float, at_most: bool) -> None:
    """The goal is widened by two standard errors, or a test that just meets it would miss in half of the runs."""
    margin = 2 * (goal * (100 - goal) / len(outcomes)) ** 0.5
    detail = f"{sum(outcomes):,} of {len(outcomes):,}; the goal is {goal}% and its sampling error"
    report(
        work,
        detail,
        100 * sum(outcomes) / len(outcomes),
        round(goal + (margin if at_most else -margin), 1),
        at_most,
        "%",
    )


def newey_west_finds(account: Account) -> bool:
    factors = np.column_stack([np.ones(len(account.excess)), account.world.market, *account.tilts.values()])
    lags = int(4 * (len(factors) / 100) ** (2 / 9))
    return OLS(account.excess, factors).fit(cov_type="HAC", cov_kwds={"maxlags": lags}).tvalues[0] > 1.645


def returns(draws: int = 1_000) -> None:
    def worlds(kind: int, periods: int, a_year: int, share: float) -> Iterator[World]:
        return (World([FIRST_SEED, kind, seed], periods, a_year) for seed in range(int(draws * share)))

    for span, size in SPANS.items():
        for kind, (name, make) in enumerate(NO_SKILL.items()):
            report_share(f"{name}, {span}", [is_called_skill(make(world)) for world in worlds(kind, *size)], 5, True)
    planted = [(f"{name}, days", make, (1_008, 252, 1)) for name, make in PLANTED.items()]
    planted += [(f"{name}, hours", make, (7_056, 1_764, 0.5)) for name, make in list(PLANTED.items())[:1]]
    for kind, (name, make, size) in enumerate(planted, start=len(NO_SKILL)):
        accounts = map(make, worlds(kind, *size))
        ours, theirs = 100 * np.mean([(is_called_skill(each), newey_west_finds(each)) for each in accounts], axis=0)
        detail = f"found in {ours:.1f}%, and by Newey-West in {theirs:.1f}%"
        report(f"Sharpe 1 over four years, {name}", detail, theirs - ours, 5, at_most=True, unit=" points behind")
    trackers = [is_called_skill(skilled(world, 3, 1, 0.007)) for world in worlds(99, 1_008, 252, 0.25)]
    report_share("An index tracker with Sharpe 3", trackers, 99, False)


def luckiest(draws: int = 1_000) -> None:
    outcomes = []
    for seed in range(draws):
        world = World([FIRST_SEED, seed], 252)
        shared = world.noise(0.05)
        best, *rivals = sorted((pd.Series(shared + world.noise(0.1)) for _ in range(20)), key=sharpe_of, reverse=True)
        outcomes.append(TrialBootstrap(best, rivals).corrected(p_value_of(best)) < 0.05)
    report_share("The best of 20 trials over a year of days", outcomes, 5, True)


@contextmanager
def empty_log() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = os.environ["XDG_CACHE_HOME"] = folder
        yield Path(folder)


def verdict_of(agent: str | type, history: History, **params: object) -> str:
    with empty_log():
        return api.evaluate(agent, history, params=params, terms=FREE, seeds=1).verdict


def history_of(moves: dict[str, np.ndarray], times: pd.DatetimeIndex | None = None) -> History:
    """Each symbol's moves are its returns. The default dates have a short rate of 0.25%."""
    closes = {symbol: (100 * np.cumprod(1 + values)).round(4) for symbol, values in moves.items()}
    return api.load(bars_of(closes, "2009-01-05", times), "us" if times is None else "crypto")


def stocks(seed: int, intraday: bool = False) -> History:
    """One to four symbols with a common move, over 300 to 1,000 days or four-hour bars."""
    generator = np.random.default_rng([FIRST_SEED, seed])
    world = World(generator, generator.choice([300, 500, 1_000]), 2_190 if intraday else 252)
    names = [f"{name}/USDT" if intraday else name for name in "ABCD"[: generator.integers(1, 5)]]
    moves = {name: world.market + world.noise(0.15) for name in names}
    return history_of(moves, pd.date_range("2021-01-04", periods=world.periods, freq="4h") if intraday else None)


def holding(seed: int, moves_of: Callable[[World], np.ndarray]) -> str:
    """The verdict on buying one fund once, beside three that follow the market, over four years."""
    world = World([FIRST_SEED, seed], 1_008)
    moves = dict.fromkeys(("A", "B", "C"), world.market) | {"FUND": moves_of(world)}
    moves = {symbol: values + 0.0025 / 252 for symbol, values in moves.items()}
    return verdict_of(Holder, history_of(moves), symbols=["FUND"])


def note(world: World) -> np.ndarray:
    crashes = world.generator.random(world.periods) < 1 / 750
    return 0.5 * (1 / 750 - crashes) + world.noise(world.generator.choice([0.002, 0.01, 0.03]))


def markets(count: int = 200) -> None:
    agents = {"sma-cross": "sma-cross", "random": "random", "a grid": Grid, "a learner": Follower}
    for bars, intraday in {"days": False, "four-hour bars": True}.items():
        skill = {name: [] for name in agents}
        for seed in range(count):
            history = stocks(seed, intraday)
            for name, agent in agents.items():
                if (verdict := verdict_of(agent, history)) != "too little data":
                    skill[name].append(verdict == "skill")
        for name, outcomes in skill.items():
            if outcomes:
                report_share(f"{name}, {bars}", outcomes, 5, True)
    funds = {
        "a 5% bill fund": (lambda world: 0.0475 / 252 + world.noise(0.0005), 5, True),
        "a fair note that rarely loses half": (note, 5, True),
        "a fund with Sharpe 1 and beta 0.6": (lambda world: skilled(world, 1, 0.6, 0.1).excess, 62, False),
        "an index tracker with Sharpe 3": (lambda world: skilled(world, 3, 1, 0.007).excess, 99, False),
    }
    for name, (moves_of, goal, at_most) in funds.items():
        report_share(name, [holding(seed, moves_of) == "skill" for seed in range(count)], goal, at_most)


def searches(count: int = 100) -> None:
    skill = defaultdict(list)
    for seed in range(count):
        history = stocks(seed)
        with empty_log() as folder:
            tuning = api.tune("sma-cross", history, terms=FREE, out=folder / "search", seed=seed)
            searched_until = np.datetime64(str(tuning.evaluation.folds["first"].iloc[0])) - 1
            again = api.evaluate("sma-cross", history, last=str(searched_until), params=tuning.best, terms=FREE)
            skill["the best of 30 tuned trials, on the held-back dates"].append(tuning.evaluation.verdict == "skill")
            skill["the same, on the dates that were searched"].append(again.verdict == "skill")
        history = history_of({"A": World([FIRST_SEED, seed], 1_000).market})
        with empty_log():
            days = history.closes.index
            span_of = partial(api.evaluate, "random", history, terms=FREE)
            spans = [(days[start], days[start + 124]) for start in range(0, 1_000, 125)]
            best = min(spans, key=lambda span: span_of(*span).tests.p_value_alone)
            skill["the best of 8 spans"].append(span_of(*best).verdict == "skill")
    for name, outcomes in skill.items():
        report_share(name, outcomes, 5, True)


def trials(count: int = 5_000) -> None:
    world = World(FIRST_SEED, 1_008)
    history = history_of({"A": world.market})
    with empty_log():
        log, began = TrialLog(history.panel()), time.process_time()
        for number in range(count):
            edge = pd.Series(world.noise(0.1)[1:], history.closes.index[1:])
            log.log("replay", "sma-cross", f'{{"fast": {number}}}', edge, edge)
        logging = time.process_time() - began
        seconds, peak = usage([*PAPERDESK, "evaluate", "sma-cross", "--data", str(history.path), "--market", "us"])
    detail = f"peak {peak:,.0f} MB; logging them took {logging:.0f} s"
    report(f"`evaluate` with {count:,} logged trials", detail, seconds, 10, at_most=True, unit=" s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (returns, luckiest, markets, searches, trials)}
    for part in sys.argv[1:2] or parts:
        parts[part](*map(int, sys.argv[2:]))
    finish()
