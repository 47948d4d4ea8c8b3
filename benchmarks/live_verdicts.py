"""How often `verdict` is wrong when it is looked at after every bar, and how long it takes.

`python -m benchmarks.live_verdicts skill tracking desks speed` runs these parts. No seed here was used in the design.
"""

import io
import sys
import tempfile
import threading
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from paperdesk.daemon.accounts.validation import RehearsalPeriod
from paperdesk.daemon.daemon import run_daemon
from paperdesk.daemon.runtime.monitoring import configure_logs
from paperdesk.daemon.settings import Config
from paperdesk.daemon.verdicts.judging import desk_verdicts

from tests.no_skill import NO_SKILL, World
from tests.watched import YEAR, ever_shows_skill, off_track_days, with_edge

from .harness import PAPERDESK, finish, report, usage
from .verdicts import report_share

FIRST_SEED, TRACKING_SEED = 3_000_000, 4_000_000
# The periods of a year, and the share of the draws.
BARS = {"days": (YEAR, 1.0), "hours": (7 * YEAR, 0.3)}
CLOSE_TO_GOAL = ("selling insurance", "Sharpe 2")
SOUND = ("timing at random", "following the trend", "few trades", "selling insurance", "stale marks")


def skill(draws: int = 500) -> None:
    kinds = NO_SKILL | {f"Sharpe {sharpe}": partial(with_edge, sharpe=sharpe) for sharpe in (1, 2)}
    for bars, (a_year, share) in BARS.items():
        for kind, (name, make) in enumerate(kinds.items()):
            count = 2 * draws if name in CLOSE_TO_GOAL else int(draws * share)
            worlds = (World([FIRST_SEED, kind, seed], 4 * a_year, a_year) for seed in range(count))
            found = [ever_shows_skill(make(world)) for world in worlds]
            goal = {"Sharpe 1": 0, "Sharpe 2": 90}.get(name, 5)
            report_share(f"Ever `skill` in four years of {bars}: {name}", found, goal, at_most=name in NO_SKILL)


def tracking(draws: int = 600) -> None:
    for bars, (a_year, share) in BARS.items():
        seeds = range(TRACKING_SEED, TRACKING_SEED + int(draws * share))
        off_track = partial(off_track_days, a_year=a_year)
        sound = [off_track(seed, with_edge, with_edge).any() for seed in seeds]
        report_share(f"A sound edge is ever off track in four years of {bars}", sound, 10, at_most=True)
        for years in (0, 2):
            dying = partial(with_edge, dies_after=years)
            after = np.array([off_track(seed, with_edge, dying)[years * YEAR :] for seed in seeds])
            work = f"An edge that dies after {years} years of {bars} is off track within"
            report_share(f"{work} a year", after[:, :YEAR].any(axis=1).tolist(), 50, at_most=False)
            report_share(f"{work} two years", after[:, : 2 * YEAR].any(axis=1).tolist(), 50, at_most=False)
    dying = partial(with_edge, dies_after=0)
    found = [off_track_days(TRACKING_SEED + seed, with_edge, dying, 1, 1).any() for seed in range(draws // 3)]
    report_share(
        "An edge that dies at once, after a backtest of one year, is off track within a year", found, 50, False
    )
    for name in SOUND:
        sound = [
            off_track_days(TRACKING_SEED + seed, NO_SKILL[name], NO_SKILL[name]).any() for seed in range(draws // 3)
        ]
        report_share(f"Ever off track in four years: {name}", sound, 10, at_most=True)
    print(f"Found in a year, after two, by a moving sum that knows the true mean: {_found_by_oracle():.0%}")


def _found_by_oracle(draws: int = 4_000) -> float:
    """The share found in a year by a test of the last year's sum that knows the true mean and normal noise exactly."""
    sums = np.random.default_rng(FIRST_SEED).normal(0, YEAR**-0.5, (draws, 4 * YEAR)).cumsum(axis=1)

    def shortfalls(path: np.ndarray) -> np.ndarray:
        return path - np.pad(path, ((0, 0), (YEAR, 0)))[:, :-YEAR]

    threshold = np.quantile(shortfalls(sums).max(axis=1), 0.9)
    dead = sums + 2 * (np.arange(4 * YEAR) / YEAR - 2).clip(0)
    return float(np.mean(shortfalls(dead)[:, 2 * YEAR : 3 * YEAR].max(axis=1) > threshold))


def _rehearse(folder: Path, text: str, first: date, last: date) -> Config:
    (path := folder / "config.toml").write_text(text)
    configure_logs(io.StringIO())
    run_daemon(Config(path), threading.Event(), RehearsalPeriod(first, last))
    return Config(path)


def desks(accounts: int = 6) -> None:
    """Real desks of `sma-cross`, without costs: on noise, on an edge, and on one that reverses after two years."""
    markets = {
        "noise": 'pattern = "noise"',
        "an edge": 'pattern = "echoes", strength = 0.25',
        "an edge that reverses": 'pattern = "echoes", strength = 0.25, flips_on = 2022-01-01',
    }
    keys = 'agent = "sma-cross", feed = "sim", market = "us", costs = "none", params = { fast = 1, slow = 2 }'
    tables = "".join(f'accounts.a{n} = {{ {keys}, symbols = ["S{n}"] }}\n' for n in range(accounts))
    for name, pattern in markets.items():
        with tempfile.TemporaryDirectory() as folder:
            feed = f'feeds.sim = {{ plugin = "simulated", seed = {FIRST_SEED}, {pattern} }}\n'
            config = _rehearse(Path(folder), feed + tables, date(2020, 1, 1), date(2023, 12, 31))
            verdicts = [verdict.summary() for verdict in desk_verdicts(config, None, False).values()]
        counts = {
            "skill alone": sum(each["p_value_alone"] < 0.05 for each in verdicts),
            "skill corrected": sum(each["verdict"] == "skill" for each in verdicts),
            "off track": sum(each["on_track"] is False for each in verdicts),
        }
        print(
            f"{accounts} accounts on {name}, Sharpe {np.mean([each['edge_sharpe'] for each in verdicts]):.1f}: {counts}"
        )


def speed() -> None:
    keys = 'agent = "sma-cross", feed = "sim", market = "us", interval = "1m", symbols = ["A"]'
    text = f'feeds.sim.plugin = "simulated"\naccounts.one = {{ {keys} }}'
    with tempfile.TemporaryDirectory() as folder:
        config = _rehearse(Path(folder), text, date(2023, 1, 1), date(2023, 12, 31))
        seconds, megabytes = usage([*PAPERDESK, "verdict", "--config", str(config.path)])
    report("`verdict` on a year of minutes", f"{megabytes:.0f} MB", seconds, 10, at_most=True, unit=" s")


if __name__ == "__main__":
    for part in (skill, tracking, desks, speed):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    finish()
