"""Faults that trading bots are known for, each with its right value.

Those that belong to one part are tested beside it: a split between two fetches, a source that ignores `since`, a
held write lock, a year past the known holidays, signals in the warm-up.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import MarketView, load_panel
from paperdesk.fetching.store import Store
from paperdesk.files.dataset import Dataset
from paperdesk.market.rolling import rolling_mean
from paperdesk.market.times import DAY, HOUR, MINUTE
from paperdesk.market.view import Cursor
from tests.daemon.helpers import configure, query, run_live, save, whole_record
from tests.feeds.conftest import at
from tests.feeds.standins import Bar
from tests.markets import bars_of, panel_of
from tests.plugins.factors.markets import computed

NAN = np.nan
COINS = "data fetch ccxt --market crypto --out coins --symbols BTC/USDT --set pause=0 --from 2024-03-04"
ALWAYS_LONG = """
from paperdesk import Agent, Positions

class Long(Agent):
    def decide(self, market, account):
        return Positions({"A": 10})
"""
STOPPED = 'agent = "long.py:Long", market = "us", costs = "none", risk.stop_loss = 0.1'


def fills(cli):
    return [(fill["time"], fill["quantity"], fill["price"]) for fill in cli("fills one --json").json]


@pytest.mark.parametrize(("decided_between", "volume"), [(False, 105), (True, 100)])
def test_a_day_that_arrives_twice_is_decided_once(cli, decided_between, volume):
    save(bars_of({"A": [10]}, volume=100.0))
    configure(one='agent = "hold", market = "us"')
    first = "2016-01-04 21:00" if decided_between else "2016-01-04 20:00"
    run_live("2016-01-04 15:00", first, lambda: save(bars_of({"A": [10]}, volume=105.0)), "2016-01-04 21:05")
    assert (query("SELECT count(*) FROM step"), query("SELECT volume FROM bar")) == ([(1,)], [(volume,)])


def test_a_dividend_gives_the_same_features_day_by_day_as_from_a_full_reload(tmp_path):
    bars, monday = bars_of({"A": [10, 10, 9]}), at("2016-01-04")
    actions = [{"symbol": "A", "date": "2016-01-06", "dividend": 1.0, "split": 1.0}]
    store, table = Store(tmp_path, "us", DAY), pd.DataFrame(actions).astype({"date": "datetime64[s]"})
    for day in range(3):
        store.add_bars("A", Dataset(bars[day : day + 1], actions=table[: day // 2]), monday, monday + day * DAY, 1)
        store.mark_used(["A"], monday + day * DAY)
    for panel in (load_panel(tmp_path, "us"), panel_of({"A": [10, 10, 9]}, actions=actions)):
        closes = MarketView(panel, 3, Cursor(2, {})).close
        assert (closes[-1, 0] / closes[-2, 0] - 1, rolling_mean(closes, 3)[-1, 0]) == pytest.approx((0, 9), abs=1e-12)


def test_lots_that_are_labelled_as_volume_are_stored_as_shares(cli):
    Path("day.csv").write_text("code,date,open,high,low,close,volume,amount\n"
                               "sz000001,2024-03-04,11.70,11.80,11.65,11.70,853038,999918140\n")  # fmt: skip
    assert cli("data import day.csv --market cn --out data").code == 0
    assert pd.read_parquet("data/bars.parquet")[["symbol", "volume"]].to_numpy().tolist() == [["000001.SZ", 85_303_800]]


def test_an_unfinished_candle_is_never_stored(cli, web, set_clock):
    for now, volume, stored in (("15:56:30", 2.7, [1]), ("15:57:10", 5, [1, 5])):
        set_clock(f"2024-03-04 {now}")
        candles = (("15:55", 1), ("15:56", volume))
        web.bars["BTC/USDT", MINUTE] = [Bar(at(f"2024-03-04 {label}"), 9, 9, 9, 9, size) for label, size in candles]
        assert cli(f"{COINS} --interval 1m").code == 0
        assert pd.read_parquet("coins/bars.parquet")["volume"].tolist() == stored
    assert not Path("coins/revisions.parquet").exists()


def test_a_finished_last_candle_is_kept(cli, web, set_clock):
    set_clock("2024-03-04 10:02")
    web.bars["BTC/USDT", HOUR] = [Bar(at(f"2024-03-04 {label}"), 9, 9, 9, 9, 1) for label in ("08:00", "09:00")]
    assert cli(f"{COINS} --interval 1h").code == 0
    assert pd.read_parquet("coins/bars.parquet")["time"].dt.hour.tolist() == [8, 9]


def test_a_market_whose_feed_is_down_holds_up_no_other(cli):
    save(bars_of({"A": [10, 10]}))
    bars_of({"600519": [10]}).to_parquet("china.parquet")
    other = 'feeds.china = { plugin = "files", path = "china.parquet" }\n'
    other += 'accounts.two = { feed = "china", agent = "hold", market = "cn" }'
    configure(extra=other, one='agent = "hold", market = "us"')
    run_live("2016-01-04 15:00", Path("china.parquet").unlink, "2016-01-04 21:00", "2016-01-05 21:00")
    assert len(fills(cli)) == 1
    assert "china.parquet" in query("SELECT waiting_for FROM account WHERE name = 'two'")[0][0]


def test_a_series_that_ended_is_shown_as_stale_and_not_used(cli):
    months = pd.to_datetime(["2025-07-01", "2025-08-01"])
    series = pd.DataFrame({"series": "FED", "date": months, "value": 4.5, "known_at": months + pd.Timedelta(days=31)})
    save(bars_of({"A": [10, 10]}, times=pd.to_datetime(["2025-09-02", "2027-01-04"])), series=series)
    assert "FED is stale: it ends with 2025-08-01" in cli("data show data --market us").out
    np.testing.assert_array_equal(load_panel("data", "us", series=["FED"]).series["FED"], [4.5, NAN])


def test_the_weekend_of_the_clock_change_costs_no_day(cli):
    save(bars_of({"A": [10, 10, 10]}, "2027-03-11"))
    configure(one='agent = "hold", market = "us"')
    quarters_past = pd.date_range("2027-03-12 15:15", "2027-03-15 23:15", freq="h")
    run_live(*map(str, quarters_past))
    assert query("SELECT decided_at FROM step") == [(at("2027-03-12 21:15"),), (at("2027-03-15 20:15"),)]


def test_a_kill_reaches_no_stop(cli):
    Path("long.py").write_text(ALWAYS_LONG)
    save(bars_of({"A": [100, 99, 99]}))
    configure(one=STOPPED)
    # A copy that is made while the desk runs is what a kill leaves.
    run_live("2016-01-04 15:00", "2016-01-04 21:00", "2016-01-05 21:00", lambda: shutil.copytree("state", "killed"))
    before = whole_record(), cli("orders --json").json
    shutil.rmtree("state")
    Path("killed").rename("state")
    run_live("2016-01-05 22:00", "2016-01-06 15:00")
    assert (whole_record(), cli("orders --json").json) == before
    run_live("2016-01-06 21:00")
    assert fills(cli) == [("2016-01-05", 10, 100)]


def test_one_signal_gives_one_entry_across_a_stop_and_restarts(cli):
    Path("long.py").write_text(ALWAYS_LONG.replace("10})", "10}) if market.time.day == 4 else None"))
    save(bars_of({"A": [100, 85, 85, 85]}, volume=1e9))
    configure(one=STOPPED)
    run_live("2016-01-04 15:00")
    for day in (4, 5, 6, 7):
        run_live(f"2016-01-0{day} 21:00", f"2016-01-0{day} 21:01")
        run_live(f"2016-01-0{day} 21:02")
    assert fills(cli) == [("2016-01-05", 10, 100), ("2016-01-06", -10, 85)]


def test_no_value_is_filled_backwards():
    def features(last):
        panel = panel_of({"A": [NAN, 10, NAN, last], "B": [1, 1, 1, 1]})
        seen = [MarketView(panel, 1, Cursor(row, {})).close[-1, 0] for row in range(4)]
        return np.array([seen, *computed(panel, "close", "Mean(close, 2)", lenient=True)[..., 0]])

    np.testing.assert_array_equal(features(20)[:, :3], features(2_000)[:, :3])
    assert np.isnan(features(20)[:, 0]).all()
    assert features(2_000)[:2, 3].tolist() == [2_000, 2_000]


def test_a_weighted_average_of_fives_is_five():
    assert computed(panel_of({"A": [5, 5, 5]}), "WMA(close, 3)", "EMA(close, 3)")[:, -1, 0] == pytest.approx([5, 5])


def test_a_halted_day_is_not_a_flat_one():
    panel = panel_of({"A": [10, 11, NAN, 12], "B": [10, 11, 10, 12]})
    (shares,) = computed(panel, "Mean(Less(Greater(Delta(close, 1) * 1000, 0), 1), 3)")
    np.testing.assert_allclose(shares[-1], [NAN, 2 / 3], rtol=1e-6)
    assert MarketView(panel, 4, Cursor(3, {})).largest(shares[-1], 2) == ["B"]
