"""`api.replay` of a table of weights on 500 symbols and 2,500 days, with its benchmark and attribution."""

import os
import time
from functools import partial
from tempfile import TemporaryDirectory

import exchange_calendars
import pandas as pd

from paperdesk import Terms, api

from .harness import best_times, finish, random_walks, report


def main() -> None:
    days = pd.DatetimeIndex(exchange_calendars.get_calendar("XNYS", "2010-01-01", "2020-12-31").sessions[:2_500])
    history = api.load(random_walks(days, 500, 0.02), "us")
    ranks = history.closes.pct_change(120).rank(axis=1, ascending=False)
    tables = {"The top 50, daily": ((ranks <= 50) / 50, 1.5), "All 500, daily": (ranks.notna() / 500, 5)}
    for name, (weights, goal) in tables.items():
        replay = partial(api.replay, weights, history, terms=Terms(cash=1e8))
        [seconds] = best_times(replay, repeats=2, clock=time.process_time)
        report(name, "CPU time, with the data loaded", seconds, goal, at_most=True, unit=" s")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder  # keeps these replays out of the user's log of trials
        main()
    finish()
