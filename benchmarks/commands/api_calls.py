"""Times each function of `paperdesk.api` in one process, as a notebook calls them. The memory is the peak so far."""

import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paperdesk import api

from .inputs import LAST, SIZES, Size
from .parts import FORMULA

CONFIG = """
state_dir = "state"
feeds.made_up = { plugin = "files", path = "../daily" }
accounts.momentum = { agent = "momentum", feed = "made_up", market = "us", interval = "1d" }
accounts.istg = { agent = "istg", feed = "made_up", market = "us", interval = "1d", model = "../models/istg" }
"""


def line(name: str, seconds: float, peak: float) -> str:
    return f"{seconds:7.2f} s of CPU {peak:6,.0f} MB  {name}"


def cpu_seconds() -> float:
    """Return the CPU time of this process and of its ended children, such as a rehearsal's daemon."""
    return sum(os.times()[:4])


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    began = cpu_seconds()
    result = function(*arguments, **options)
    seconds = cpu_seconds() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    shown = ", ".join(repr(each) if isinstance(each, str) else type(each).__name__ for each in arguments)
    print(line(f"{function.__qualname__}({shown})", seconds, peak), flush=True)
    return result


def call_research(size: Size) -> None:
    tested = size.daily.tested
    history = timed(api.load, "daily", "us")
    timed(api.load, history.bars, "us")
    timed(history.plot, ["S000"])
    result = timed(api.replay, "momentum", history)
    timed(result.plot)
    timed(result.report, "api/result")
    weights = (history.closes.pct_change(60).rank(axis=1, ascending=False) <= 10) / 10
    timed(api.replay, weights, history)
    timed(api.replay_each, "hold", history, tested)
    evaluation = timed(api.evaluate, "momentum", history, tested)
    timed(evaluation.report, "api/evaluation")
    timed(api.options_of, tested, LAST)
    timed(api.tune, "momentum", history, tested, trials=3)
    timed(api.factor, FORMULA, history)
    timed(api.train, "istg", history, last=tested, params={"rounds": 1}, seeds=1)
    timed(api.compare, "models/istg", "models/istg-2", history, "2023-10-01")
    timed(api.trials)
    timed(api.forget_trials, everything=True)


def call_others(size: Size) -> None:
    timed(api.agents)
    timed(api.show_data, "downloads", "us")
    timed(api.import_data, "downloads", "us", "api/imported")
    timed(api.fetch_data, "simulated", "us", "api/fetched", ["AAA", "BBB"], size.daily.first, LAST)
    timed(api.check, "momentum")
    two = api.load("daily", "us", ["S000", "S001"])
    timed(api.study, "pairs", two, "api/study", seeds=1, params={"rounds": 1}, only="agents")


def call_desk() -> None:
    Path("api/config.toml").write_text(CONFIG)
    desk = api.Desk("api/config.toml")
    timed(desk.rehearse, "2023-12-15", LAST)
    tables = (desk.status, desk.equity, desk.positions, desk.fills, desk.orders, desk.log, desk.models)
    trades = (desk.trades, desk.trade_figures, desk.trades_by_symbol)
    for method in (*tables, *trades, desk.today, desk.plot, desk.verdict, desk.verify, desk.doctor):
        timed(method)
    for method in (desk.balances, desk.bars, desk.why):
        timed(method, "istg")
    timed(desk.compare, "momentum", "istg")
    timed(desk.report, "api/report.html")
    timed(desk.backup, "api/desk.tar.gz")
    timed(desk.restore, "api/desk.tar.gz")
    timed(desk.add_model, "istg", "models/istg-2")
    timed(desk.promote, "istg", "models/istg-2", force=True)
    for method in (desk.rollback, desk.retrain, desk.pause, desk.flatten, desk.resume, desk.reset):
        timed(method, "istg")
    timed(desk.archive, "momentum")


if __name__ == "__main__":
    Path("api").mkdir()
    call_research(SIZES[sys.argv[1]])
    call_others(SIZES[sys.argv[1]])
    call_desk()
