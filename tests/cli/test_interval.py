"""`--interval` merges finer bars, as the daemon does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import api
from paperdesk.market.calendar import calendar_of
from tests.daemon.helpers import assert_same_books, configure, save
from tests.markets import bars_of, walks

SPAN = "--data data --market us --from 2019-11-26 --to 2019-12-04"


@pytest.fixture(autouse=True)
def minutes(cli):
    """Bars of five minutes around a half day, with a split and a dividend."""
    times = pd.DatetimeIndex(calendar_of("us").labels(18_218, 18_234, 300).astype("M8[s]"))
    bars = bars_of(walks(0, len(times), volatility=0.002), times=times, volume=1e5)
    bars.loc[(bars["symbol"] == "A") & (bars["time"] > "2019-12-02"), ["open", "high", "low", "close"]] /= 2
    actions = pd.DataFrame({"symbol": ["A", "B"], "date": ["2019-12-02", "2019-12-03"], "split": [2, 1]})
    save(bars.assign(time=bars["time"].dt.tz_localize("UTC")), actions=actions.assign(dividend=[0, 0.1]))
    return bars


def test_days_are_those_of_pandas_and_keep_their_actions(minutes):
    merging = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    expected = minutes.groupby([minutes["time"].dt.normalize(), "symbol"]).agg(merging)
    history = api.load("data", "us", interval="1D")
    np.testing.assert_allclose(history.bars, expected)
    bars = history.panel().bars
    assert (bars["split"].prod(), bars["dividend"].sum()) == (2, 0.1)
    assert len(api.replay("hold", api.load("data", "us"), interval="1d").equity) == 12


def test_a_replay_has_the_books_of_a_desk_at_that_interval(cli):
    configure(one='agent = "sma-cross", market = "us", interval = "1h", params = { fast = 2, slow = 5 }')
    assert cli("run --from 2019-11-26 --to 2019-12-04").code == 0
    assert_same_books(cli, "one", f"sma-cross {SPAN} --interval 1h --set fast=2 --set slow=5")


HOURLY = """
from paperdesk import Agent, InputError, Weights

class Hourly(Agent):
    def prepare(self, market, interval, symbols):
        if interval != 3600:
            raise InputError("It trades hours.")

    def decide(self, market, account):
        return Weights.equal(market.symbols)
"""


@pytest.mark.slow
def test_check_merges_the_bars_too(cli):
    Path("hourly.py").write_text(HOURLY)
    assert cli(f"check hourly.py:Hourly {SPAN}").code != 0
    assert cli(f"check hourly.py:Hourly {SPAN} --interval 1h").code == 0


FORECASTER = """
from sklearn.linear_model import Ridge
from paperdesk import Forecaster, indicators

class Mine(Forecaster):
    def inputs(self, panel):
        return {"gain": indicators.roc(panel, 2)}

    def fit(self, x, y, seed):
        return Ridge().fit(x, y)
"""


def test_a_model_of_coarser_bars_names_its_interval(cli):
    Path("mine.py").write_text(FORECASTER)
    assert cli("train mine.py:Mine --data data --market us --interval 15m --seeds 1 --out model").code == 0
    assert cli(f"replay mine.py:Mine {SPAN} --model model").refused("--interval 15m")
    assert cli(f"replay mine.py:Mine {SPAN} --model model --interval 15m").code == 0


@pytest.mark.parametrize(
    ("interval", "words"),
    [("1m", "multiple of 5m"), ("8m", "multiple of 5m"), ("7m", "divides a day"), ("1w", "paperdesk.indicators")],
)
def test_an_interval_that_cannot_be_built_is_refused(cli, interval, words):
    assert cli(f"replay hold {SPAN} --interval {interval}").refused(words)
