import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paperdesk import InputError, MarketView, load_panel
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import BAR_FIELDS
from paperdesk.market.build import build_panel
from paperdesk.market.panel import join_panels
from paperdesk.market.point_in_time import as_known
from paperdesk.market.rolling import rolling_deviation, rolling_mean, rolling_zscore
from paperdesk.market.view import Cursor
from tests.markets import bars_of, panel_of, walks

NAN = np.nan
DIVIDEND = [{"symbol": "A", "date": "2016-01-06", "dividend": 1.0}]


def test_defective_rows_are_named_and_no_price_is_invented():
    bars = bars_of({"A": [10, 11, 12, 13, 14]}, volume=100.0)
    bars.loc[1, "close"], bars.loc[2, "low"], bars.loc[3, "open"] = 0, -1, 99
    panel = build_panel(Dataset(pd.concat([bars, bars.tail(1).assign(volume=105.0)])), "us")
    assert [defect.split(":")[0] for defect in panel.defects] == [f"A 2016-01-0{day}" for day in (5, 6, 7, 8)]
    np.testing.assert_array_equal(panel.bars["open"][:, 0], [10, NAN, NAN, NAN, 13])
    assert panel.bars["mark"][:, 0].tolist() == [10, 10, 10, 13, 14]
    assert panel.bars["volume"][-1, 0] == 105


def test_a_stray_row_adds_no_time_and_refuses_nothing():
    bars = bars_of({"A": [10, 10, 10]}, "2016-01-07")
    strays = bars_of({"A": [0, 10]}, times=pd.to_datetime(["2016-01-09", "2216-01-08"]))
    others = np.array(["2016-01-10", "2016-01-12"], "M8[s]")  # a Sunday and a Tuesday, with other symbols' bars
    whole = pd.concat([bars, strays])
    panel = build_panel(Dataset(whole, np.union1d(whole["time"], others)), "us")
    assert [panel.label(row)[-2:] for row in range(len(panel))] == ["07", "08", "11", "12"]
    assert [defect[:12] for defect in panel.defects] == ["A 2016-01-09", "A 2216-01-08"]


def test_a_dividend_is_no_loss_and_the_newest_price_is_the_traded_one():
    panel = panel_of({"A": [10, 10, 9]}, actions=DIVIDEND)
    assert MarketView(panel, 3, Cursor(2, {})).close[:, 0] == pytest.approx([9, 9, 9])
    np.testing.assert_array_equal(MarketView(panel, 3, Cursor(1, {})).close[:, 0], [NAN, 10, 10])


def test_a_view_is_a_copy_of_the_past_alone():
    panel = panel_of({"A": [NAN, 10, NAN, 20], "B": [5, 5, 5, 5]})
    view = MarketView(panel, 3, Cursor(2, {}))
    np.testing.assert_array_equal(view.close[:, 0], [NAN, 10, NAN])
    np.testing.assert_array_equal(view.last_close[:, 0], [NAN, 10, 10])
    assert not any(np.shares_memory(window, panel.bars) for window in (view.close, view.volume, view.members))
    assert MarketView(panel, 3, Cursor(0, {})).universe == ["B"]


def test_rounding_in_adj_close_is_no_step_but_a_dividend_and_a_split_are():
    close = walks(0, 300)["A"]
    close[200:] = (close[200:] / 2).round(2)
    factor = np.select([np.arange(300) < 100, np.arange(300) < 200], [0.3131, 0.3162], 0.6324)
    splits = panel_of({"A": close}, adj_close=(close * factor).round(2)).bars["split"][:, 0]
    assert np.flatnonzero(splits != 1).tolist() == [100, 200]
    assert (splits[100], splits[200]) == (pytest.approx(1.01, abs=1e-3), 2)


def test_an_action_during_a_suspension_is_not_counted_again_from_the_factor():
    bars = bars_of({"A": [10, 10, NAN, 5], "B": [1, 1, 1, 1]}, adj_factor=[1, 1, 2, 2.0])
    actions = pd.DataFrame({"symbol": ["A"], "date": pd.to_datetime(["2016-01-06"]), "split": [2.0]})
    panel = build_panel(Dataset(bars, actions=actions), "us")
    assert panel.bars["split"][:, 0].tolist() == [1, 1, 2, 1]
    assert panel.adjusted()[:, 0].tolist() == [10, 10, 10, 10]


def test_a_dividend_larger_than_the_price_is_refused():
    with pytest.raises(InputError, match="A on 2016-01-06: the dividend 1 is more"):
        panel_of({"A": [0.5, 0.5, 0.4]}, actions=DIVIDEND)


@given(st.integers(1, 29))
@settings(derandomize=True, deadline=None, max_examples=15)
def test_a_panel_grown_in_two_parts_has_the_same_bits(cut):
    closes = walks(1, 30)
    closes["A"][3:9] = NAN
    whole = panel_of(closes, actions=[*DIVIDEND, {"symbol": "B", "date": "2016-01-20", "split": 3.0}])
    later = join_panels([whole[cut:]])
    later.bars["factor"], later.bars["mark"] = 7, NAN
    grown = whole[:cut].extended(later)
    for name in BAR_FIELDS:
        np.testing.assert_array_equal(grown.bars[name], whole.bars[name])


def test_a_universe_is_that_days_members():
    members = pd.DataFrame({"symbol": ["A", "B"], "joined": [None, "2016-01-06"], "left": ["2016-01-05", None]})
    members = members.astype({"joined": "datetime64[s]", "left": "datetime64[s]"})
    panel = build_panel(Dataset(bars_of(walks(0, 3)), members=members), "us")
    assert [MarketView(panel, 1, Cursor(row, {})).universe for row in range(3)] == [["A"], [], ["B"]]


def test_a_series_counts_from_its_release_until_it_is_stale():
    releases = [
        ("2025-06-01", "2025-07-26", 1.0),
        ("2025-07-01", "2025-08-26", 2.0),
        ("2025-06-01", "2025-08-30", 9.0),  # an old month, revised
    ]
    table = pd.DataFrame(releases, columns=["date", "known_at", "value"]).assign(series="M2")
    table = table.astype({"date": "datetime64[s]", "known_at": "datetime64[s]"})
    times = np.array(["2025-07-25", "2025-07-26", "2025-08-25", "2025-09-01", "2027-01-04"], "datetime64[s]")
    np.testing.assert_array_equal(as_known(table, "M2", times.view("i8")), [NAN, 1, 1, 2, NAN])
    with pytest.raises(InputError, match="Did you mean 'M2'"):
        as_known(table, "M22", times.view("i8"))


def test_rolling_figures_match_pandas_and_ignore_what_lies_outside_the_window():
    values = np.random.default_rng(0).normal(100, 1, (3_000, 3))
    values[700, 1] = NAN
    windows = pd.DataFrame(values).rolling(20)
    np.testing.assert_allclose(rolling_mean(values, 20), windows.mean())
    np.testing.assert_allclose(rolling_deviation(values, 20), windows.std())
    assert rolling_zscore(values, 20)[-1].tolist() == rolling_zscore(values[-20:], 20)[-1].tolist()
    assert rolling_zscore(np.full(5, 0.1), 3)[2:].tolist() == [0, 0, 0]


def test_real_adjustments_and_defects(real_data):
    panel = load_panel(real_data / "us-utilities", "us", ["LNT", "DUK", "SPY"], series=["VIX"])
    assert [defect[:14] for defect in panel.defects] == ["SPY 2015-03-05", "SPY 2015-03-30"]
    splits = pd.DataFrame(panel.bars["split"], [panel.label(row) for row in range(len(panel))], panel.symbols)
    assert splits.loc["2016-05-20", "LNT"] == 2
    assert splits.loc["2012-07-03", "DUK"] == pytest.approx(1 / 3)
    assert (splits.loc["2010":"2016", "SPY"] != 1).sum() == 24  # four dividends a year
    # The VIX settles a quarter of an hour after the close, so a decision sees the day before's.
    assert panel.series["VIX"][-1] == 12.92
