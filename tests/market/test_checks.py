"""Data that contradicts itself is repaired where it has one reading, and refused where it has none."""

import numpy as np
import pandas as pd
import pytest

from paperdesk.errors import InputError, SymbolError
from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel
from paperdesk.market.times import DAY, HOUR
from tests.markets import bars_of, walks

NAN = np.nan
DAYS = pd.bdate_range("2016-01-04", periods=400).as_unit("s")


def flat_bars(closes, symbol="A", times=DAYS, **columns):
    """Return bars that each trade at one price."""
    bars = bars_of({symbol: closes}, times=times[: len(closes)], **columns)
    return bars.assign(open=bars["close"], high=bars["close"], low=bars["close"])


def with_action(closes, rows, market="us", columns=None, **action):
    symbol = "600001.SH" if market == "cn" else "A"
    actions = pd.DataFrame({"symbol": symbol, "date": DAYS[np.atleast_1d(rows)], **action})
    dataset = Dataset(flat_bars(closes, symbol, **columns or {}), times=DAYS[: len(closes)].to_numpy(), actions=actions)
    return build_panel(dataset, market)


@pytest.mark.parametrize(
    ("closes", "split", "applied", "said"),
    [
        ([30, 30, 30.4, 30], 3, [1, 1, 1, 1], "hold the split already"),
        ([30, 30, 29, 30], 0.1, [1, 1, 1, 1], "hold the split already"),
        ([30, 30, 30, 30], 1.1, [1, 1, 1, 1], "hold the split already"),
        ([30, 30, 10.2, 10], 1 / 3, [1, 1, 3, 1], "old shares per new one"),
        ([30, 30, 30, 15], 2, [1, 1, 1, 2], "applied on 2016-01-07"),
        ([30, 30, NAN, 30], 2, [1, 1, 2, 0.5], "hold the split already"),
        ([30, 30, 10, 10], 2, [1, 1, 2, 1], "applied as given"),
    ],
)
def test_a_split_is_read_as_the_prices_show_it(closes, split, applied, said):
    panel = with_action(closes, 2, split=split)
    assert panel.bars["split"][:, 0].tolist() == applied
    assert [said in line for line in panel.inconsistencies] == [True]


@pytest.mark.parametrize(
    ("closes", "market", "action"),
    [
        ([30, 30, 16.5, 16], "us", {"split": 2}),
        ([30, 30, 30, 30], "us", {"dividend": 1.5}),
        ([30, 30, 18, 18], "us", {"dividend": 12}),
        ([11, 11, 11, 11], "cn", {"split": 1.1}),  # at its upper limit
    ],
)
def test_a_plausible_action_stands(closes, market, action):
    panel = with_action(closes, 2, market, **action)
    assert ({name: panel.bars[name][2, 0] for name in action}, panel.inconsistencies) == (action, ())


def test_a_wrong_open_does_not_cancel_a_split_that_the_close_shows():
    bars = flat_bars([30, 30, 15]).assign(open=[30, 30, 30.1], high=30.1)
    actions = pd.DataFrame({"symbol": ["A"], "date": DAYS[2], "split": 2.0})
    assert build_panel(Dataset(bars, actions=actions), "us").bars["split"][2, 0] == 2


@pytest.mark.parametrize(
    ("closes", "action", "cause"),
    [
        ([30, 15, 15, 15], {"split": 2}, "show that split on 2016-01-05"),
        ([30, 30, 15, 15], {"split": 20}, "A 2016-01-06: a split of 20 is listed.*from 30 to 15"),
        ([30, 30, 29.1, 29], {"dividend": 9}, "cash for one share"),
        ([36, 36, 36, 36], {"dividend": 4}, "cash for one share"),
        ([20, 20, 19.7, 20], {"dividend": 3, "market": "cn"}, "cash for one share"),  # for ten shares
        ([26, 26, 20, 20], {"split": 0.3, "market": "cn"}, "new shares per old one"),  # the bonus shares alone
        ([24, 24, 20, 20], {"split": 2, "market": "cn"}, "new shares per old one"),  # those for ten shares
    ],
)
def test_an_action_that_no_reading_fits_is_refused(closes, action, cause):
    with pytest.raises(SymbolError, match=cause) as refusal:
        with_action(closes, 2, **action)
    assert refusal.value.symbols in [("A",), ("600001.SH",)]


def test_a_bonus_issue_beyond_the_boards_price_limit_is_not_applied_again():
    assert with_action([20, 20, 20, 20], 2, "cn", split=1.2).adjusted()[:, 0].tolist() == [20] * 4


@pytest.mark.parametrize(
    ("rows", "action"),
    [
        ([2, 2], {"dividend": 1, "split": [NAN, 1]}),
        ([2, 3], {"dividend": 1}),
        ([2, 3, 4], {"split": 40 / 39}),
        (1, {"dividend": 1, "columns": {"adj_close": [39] * 5}}),
        (3, {"dividend": 1, "columns": {"adj_close": [39] * 5}}),
    ],
)
def test_an_action_that_is_given_twice_counts_once(rows, action):
    adjusted = with_action([40, 40, 39, 39, 39], rows, **action).adjusted()[:, 0]
    assert adjusted[-1] == pytest.approx(adjusted[0])


def test_weekly_daily_and_unequal_dividends_all_count():
    for rows, dividends in (([1, 6], [0.5, 0.5]), ([1, 2, 3], [0.01] * 3), ([2, 2], [0.5, 0.2])):
        assert with_action([50] * 7, rows, dividend=dividends).bars["dividend"].sum() == pytest.approx(sum(dividends))


def test_a_dividend_is_refused_if_prices_are_whole_cents_only_after_it():
    traded = walks(3, 30, ["A"])["A"].round(2)
    assert with_action(traded, 15, dividend=0.3).bars["dividend"].sum() == 0.3
    with pytest.raises(SymbolError, match="hold it already"):
        with_action(np.where(np.arange(30) < 15, traded * 0.99437, traded), 15, dividend=0.3)


def test_a_ticker_that_returns_much_later_at_another_price_is_named():
    (line,) = build_panel(Dataset(flat_bars([5, 71], times=DAYS[[0, 300]])), "us").inconsistencies
    assert "resumes after 420 days at 14.2 times" in line


@pytest.mark.parametrize(
    ("closes", "columns", "action"),
    [
        ([20, 20, 19.5], {"pre_close": [20, 20, 19.5]}, {"dividend": 5}),  # for ten shares
        ([21, 21, 10], {"adj_factor": [1, 1, 2.1]}, {"dividend": 1}),  # the split is not listed
        ([20, 20, 20], {"adj_close": [20, 20, 20]}, {"split": 1.05}),
    ],
)
def test_an_adjustment_column_that_the_prices_confirm_overrules_the_list(closes, columns, action):
    panel = with_action(closes, 2, columns=columns, **action)
    assert panel.adjusted()[:, 0] == pytest.approx(closes[0])


def test_a_dividend_that_came_late_to_a_feed_is_not_held_against_its_new_date():
    panel = with_action([30, 20, 20, 20], 2, dividend=10, vendor_day=DAYS[1])
    assert (panel.bars["dividend"][2, 0], panel.inconsistencies) == (10, ())


def test_a_factor_beside_adjusted_prices_is_not_applied_again():
    panel = build_panel(Dataset(flat_bars([8, 8, 8], adj_factor=[1, 1, 2.0])), "cn")
    assert panel.adjusted()[:, 0].tolist() == [8, 8, 8]


def test_small_dividends_that_the_prices_never_show_are_named_and_then_refused():
    closes, paid = walks(1, 400, ["A"], 0.004)["A"], np.arange(20, 400, 20)
    raw = closes * 0.99 ** np.searchsorted(paid, np.arange(400), "right")
    actions = pd.DataFrame({"symbol": "A", "date": DAYS[paid], "dividend": 0.01 * raw[paid - 1]})
    assert build_panel(Dataset(flat_bars(raw), actions=actions), "us").inconsistencies == ()
    assert "19 dividends" in build_panel(Dataset(flat_bars(closes), actions=actions), "us").inconsistencies[0]
    with pytest.raises(InputError, match=r"19 dividends.*--prices adjusted"):
        build_panel(Dataset(flat_bars(closes), actions=actions.assign(dividend=2.0)), "us")


def test_a_gap_like_a_split_is_named_and_left_as_it_is():
    panel = build_panel(Dataset(flat_bars([90, 30.1, 12])), "us")
    assert [line[:13] for line in panel.inconsistencies] == ["A 2016-01-05:"]
    assert panel.adjusted()[:, 0].tolist() == [90, 30.1, 12]


def test_repairs_are_the_same_in_every_window():
    closes = np.array([40, 40, 40, 40, NAN, 40, 40, 40, 20, 20, 20, 5, 5.0])
    actions = pd.DataFrame({"symbol": "A", "date": DAYS[[2, 4, 7, 11]], "split": [3, 5, 2, 0.25]})
    bars = flat_bars(closes, volume=[1e4, 100] * 6 + [1e4], amount=closes * 1e4)

    def between(first, stop):
        part = bars.loc[bars["time"].between(DAYS[first], DAYS[stop - 1])]
        times = DAYS[first:stop].to_numpy()
        built = build_panel(Dataset(part, times, actions.loc[actions["date"] <= times[-1]]), "cn").bars[1:, 0]
        return np.column_stack([built["split"], built["volume"]])

    whole = between(0, 13)
    assert whole[:, 0].tolist() == [1, 1, 1, 5, 0.2, 1, 1, 2, 1, 1, 4, 1]
    for first, stop in [(0, 3), (0, 6), (0, 8), (1, 9), (3, 12), (6, 13)]:
        np.testing.assert_array_equal(between(first, stop), whole[first : stop - 1])


def test_volume_is_read_in_the_unit_that_fits_the_amount():
    stock = build_panel(Dataset(flat_bars([8, 8], volume=[30, 3_000], amount=24_000)), "cn")
    coin = build_panel(Dataset(flat_bars([50, 50], volume=[200, 4], amount=[4, 200])), "crypto")
    assert (stock.bars["volume"][:, 0].tolist(), coin.bars["volume"][:, 0].tolist()) == ([3_000, 3_000], [4, 4])
    assert ("lots of 100" in stock.inconsistencies[0], "swapped" in coin.inconsistencies[0]) == (True, True)


def test_prices_adjusted_by_subtraction_are_refused_and_those_adjusted_by_a_ratio_are_not():
    traded = walks(2, 40, ["A"])["A"]

    def panel(closes):
        return build_panel(Dataset(flat_bars(closes, volume=1e5, amount=1e5 * traded)), "cn")

    assert "about 2 times the price" in panel(traded / 2).inconsistencies[0]
    with pytest.raises(InputError, match=r"move 2\.\d+ times as much"):
        panel(traded - 30)
    with pytest.raises(InputError, match=r"closes at -.*subtracting"):
        panel(traded - np.median(traded))
    assert len(panel(np.where(np.arange(40) < 5, -1, traded)).defects) == 5


@pytest.mark.parametrize(("shift", "multiple"), [(-0.12, r"1\.1\d"), (0.25, r"0\.[78]\d")])
def test_a_mild_adjustment_by_subtraction_or_addition_is_refused(shift, multiple):
    traded = walks(2, 250, ["A"])["A"]
    paid = traded * np.random.default_rng(0).normal(1, 0.003, 250)
    with pytest.raises(SymbolError, match=f"move {multiple} times as much"):
        build_panel(Dataset(flat_bars(traded + shift * traded.mean(), volume=1e5, amount=1e5 * paid)), "cn")
    by_ratio = build_panel(Dataset(flat_bars(traded * (1 + shift), volume=1e5, amount=1e5 * paid)), "cn")
    assert "used as given" in by_ratio.inconsistencies[0]


def fillable(times, market="us", interval=HOUR // 2, securities=None):
    bars = flat_bars(10 + np.arange(len(times)) / 100, times=pd.DatetimeIndex(times))
    panel = build_panel(Dataset(bars, securities=securities), market, interval=interval)
    assert np.isfinite(panel.bars["close"]).all()
    return np.isfinite(panel.bars["open"][:, 0]).tolist()


def test_bars_outside_the_session_fill_nothing_unless_the_security_asks():
    half_day = pd.date_range("2019-07-03 12:00", "2019-07-03 19:30", freq="30min")  # from 08:00 in New York
    assert fillable(half_day) == [False] * 3 + [True] * 7 + [False] * 6
    assert all(fillable(half_day, securities=pd.DataFrame({"symbol": ["A"], "hours": "Extended"})))
    with pytest.raises(InputError, match="hours is 'late'"):
        fillable(half_day, securities=pd.DataFrame({"symbol": ["A"], "hours": "late"}))
    through_lunch = pd.date_range("2019-07-03 01:30", "2019-07-03 06:30", freq="30min")
    assert fillable(through_lunch, "cn") == [True] * 4 + [False] * 3 + [True] * 4
    clocks = ["01:30", "02:00", "02:30", "03:00", "05:00", "05:30", "06:00", "06:30", "07:00"]
    assert fillable([f"2019-07-03 {clock}" for clock in clocks], "cn") == [True] * 8 + [False]


@pytest.mark.parametrize(
    ("times", "interval"),
    [
        (pd.date_range("2016-01-04", periods=60, freq="h"), HOUR),
        (pd.date_range("2016-01-04 09:30", periods=13, freq="30min"), HOUR // 2),
        (pd.date_range("2016-07-04 13:00", periods=7, freq="h"), HOUR),  # a holiday
        (pd.date_range("2016-01-01", periods=40), DAY),
    ],
)
def test_made_up_times_all_fill(times, interval):
    assert all(fillable(times, interval=interval))


def test_a_stray_weekend_fills_nothing_and_dates_that_are_a_day_early_are_refused():
    assert fillable(DAYS[:30].insert(5, pd.Timestamp("2016-01-09")), interval=DAY) == [n != 5 for n in range(31)]
    with pytest.raises(InputError, match="Sundays, such as 2016-01-03"):
        fillable(DAYS[:30] - pd.Timedelta(days=1), "cn", DAY)


def listed(closes, *rows, symbol="A", market="us", **tables):
    securities = pd.DataFrame(rows, columns=["listed", "delisted"]).astype("M8[s]").assign(symbol=symbol)
    return build_panel(Dataset(flat_bars(closes, symbol), securities=securities, **tables), market)


def test_securities_that_share_a_ticker_are_kept_apart():
    actions = pd.DataFrame({"symbol": "600001.SH", "date": DAYS[[1, 4]], "dividend": [0.01, 0.02]})
    rows = (DAYS[3], None), (None, DAYS[2])
    panel = listed([3, 3, NAN, 3, 3], *rows, symbol="600001.SH", market="cn", actions=actions)
    assert panel.symbols == ("600001.SH", "600001.SH~20160107")
    assert panel.bars["dividend"].sum(axis=0).tolist() == [0.01, 0.02]
    assert panel.bars["member"].T.tolist() == [[True, True, False, False], [False, False, True, True]]
    assert panel.securities[1].rules == "main"


def test_bars_before_a_listing_are_another_securitys_only_if_the_price_breaks():
    assert listed([3, 3, 50], (DAYS[2], None)).symbols == ("A", "A~20160106")
    panel = listed([3, 3, 3.1, 3, 3], (DAYS[2], DAYS[3]))
    assert (panel.symbols, [line[:20] for line in panel.inconsistencies]) == (
        ("A",),
        ["A: 2 of its bars are", "A: 1 of its bars are"],
    )
    later_alone = listed([NAN, NAN, 3, 3], (None, DAYS[1]), (DAYS[2], None))
    assert [(each.symbol, each.delisted) for each in later_alone.securities] == [("A", None)]


def test_members_without_bars_are_counted():
    members = pd.DataFrame({"symbol": ["A", "B", "C"], "joined": pd.NaT, "left": [pd.NaT, pd.NaT, DAYS[0]]})
    (line,) = build_panel(Dataset(flat_bars([5, 5]), members=members), "us").inconsistencies
    assert ("1 of the 2 symbols" in line, line.endswith("lacks B.")) == (True, True)
