"""What a store keeps when answers overlap, differ or come late."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError, load_panel
from paperdesk.fetching.screening import BarsQuarantined
from paperdesk.fetching.store import Store
from paperdesk.files.dataset import Dataset
from paperdesk.market.times import DAY, HOUR
from tests.markets import bars_of

MONDAY = int(pd.Timestamp("2016-01-04").timestamp())


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data", "us", DAY)


def give(store, closes, actions=(), received_at=1, **columns):
    table = pd.DataFrame([("A", *action) for action in actions], columns=["symbol", "date", "dividend", "split"])
    answer = Dataset(bars_of({"A": closes}, **columns), actions=table.astype({"date": "datetime64[s]"}))
    added = store.add_bars("A", answer, MONDAY, MONDAY + len(closes) * DAY, received_at)
    store.save()
    return added


def read(store, field, **options):
    return load_panel(store.folder, "us", **options).bars[field][:, 0].tolist()


@pytest.mark.parametrize(("used", "kept", "beside"), [(False, 105, 100), (True, 100, 105)])
def test_a_bar_that_comes_twice_changes_only_if_no_decision_has_used_it(store, used, kept, beside):
    give(store, [10], volume=100.0)
    if used:
        store.mark_used(["A"], MONDAY)
    for received_at in (2, 3):
        assert give(Store(store.folder, "us", DAY), [10], volume=105.0, received_at=received_at) == 0
    revisions = pd.read_parquet(store.folder / "revisions.parquet")
    assert (read(store, "volume"), revisions["volume"].tolist()) == ([kept], [beside])
    assert revisions["received_at"].tolist() == [pd.Timestamp(2 if used else 1, unit="s", tz="UTC")]


def test_a_gap_is_noticed_and_filled(store):
    give(store, [10, np.nan, 12])
    assert store.coverage["A"].gap == MONDAY + DAY
    assert np.isnan(read(store, "close")[1])
    assert give(store, [10, 11, 12], received_at=2) == 1
    assert (read(store, "close"), store.coverage["A"].gap) == ([10, 11, 12], None)


def test_a_price_that_halves_waits_for_its_split_for_a_few_days(store):
    give(store, [10])
    store.mark_used(["A"], MONDAY)
    halved = Dataset(bars_of({"A": [10, 5]}).assign(open=[10, 5.0], high=[10, 5.0]))
    with pytest.raises(BarsQuarantined, match=r"factor of 2\.00 on 2016-01-05"):
        store.add_bars("A", halved, MONDAY, MONDAY + DAY, MONDAY + 3 * DAY)
    assert read(store, "close") == [10]
    assert store.add_bars("A", halved, MONDAY, MONDAY + DAY, MONDAY + 5 * DAY) == 1


def test_a_late_dividend_is_paid_on_the_next_bar_but_a_late_split_keeps_its_date(store):
    give(store, [10, 5])
    store.mark_used(["A"], MONDAY + DAY)
    for closes in ([10, 5, 5], [10, 5, 5, 5]):
        give(store, closes, [("2016-01-05", 0.1, 2.0)])
    assert (read(store, "split"), read(store, "dividend")) == ([1, 2, 1, 1], [0, 0, 0.1, 0])
    assert "split of A was listed too late" in store.take_notes().pop()


def test_a_dividend_whose_date_or_amount_is_corrected_is_paid_once(store):
    for action in [("2016-01-05", 1.0, 1), ("2016-01-06", 1.0, 1), ("2016-01-05", 1.1, 1)]:
        give(store, [10, 9, 9], [action])
    assert read(store, "dividend") == [0, 1, 0]


@pytest.mark.parametrize(
    ("first", "second", "actions", "splits"),
    [
        ([1, 1, 1], [3, 3, 3, 3], [], [1, 1, 1, 1]),  # the vendor rescaled the column
        ([1, 1, 1], [1, 1, 2, 2], [], [1, 1, 1, 2]),  # the step came a bar late
        ([1, 1, 2], [1, 1, 2, 2], [("2016-01-06", 0, 2.0)], [1, 1, 2, 1]),  # the step came first, and its action late
    ],
)
def test_an_adjustment_is_counted_exactly_once(store, first, second, actions, splits):
    give(store, [10, 10, 5], adj_factor=first)
    store.mark_used(["A"], MONDAY + 2 * DAY)
    give(store, [10, 10, 5, 5], actions, adj_factor=second)
    give(store, [10, 10, 5, 5, 5], actions, adj_factor=[*second, second[-1]])
    assert read(store, "split") == [*splits, 1]


def test_a_revised_close_does_not_rescale_adj_close(store):
    give(store, [10, 10], adj_close=[10, 10])
    give(store, [10, 11, 11], adj_close=[10, 11, 11], received_at=2)
    assert read(store, "split") == [1, 1, 1]


def test_a_top_up_lists_no_folder_and_finds_the_part_before_a_long_halt(tmp_path, monkeypatch):
    def give_hour(day):
        label, times = int(pd.Timestamp(day).timestamp()), pd.to_datetime([day])
        return store.add_bars("A", Dataset(bars_of({"A": [10]}, times=times)), label, label, label)

    store = Store(tmp_path, "us", HOUR)
    give_hour("2016-01-04 14:30")
    store.mark_used(["A"], MONDAY + DAY)
    monkeypatch.delattr("pathlib.Path.glob")
    assert give_hour("2016-01-04 14:30") == 0
    halved = Dataset(bars_of({"A": [5]}, times=pd.to_datetime(["2016-05-02 13:30"])))
    may = int(pd.Timestamp("2016-05-02").timestamp())
    with pytest.raises(BarsQuarantined):
        store.add_bars("A", halved, may, may + DAY, may + DAY)


def test_a_release_that_comes_late_counts_from_after_the_last_decision(store):
    def release(*values):
        days = pd.date_range("2016-01-04", periods=len(values)).as_unit("s")
        store.add_series("X", pd.DataFrame({"series": "X", "date": days, "value": values, "known_at": days}), MONDAY, 1)

    give(store, [10, 10, 10])
    release(1.0)
    store.mark_used(["A"], MONDAY + DAY)
    release(1.0, 2.0)
    assert load_panel(store.folder, "us", series=["X"]).series["X"].tolist() == [1, 1, 2]


def test_a_configured_holiday_is_no_bar_time(tmp_path):
    store = Store(tmp_path, "us", DAY, (date(2016, 1, 5),))
    give(store, [10, np.nan, 12])
    assert (read(store, "close"), store.coverage["A"].gap) == ([10, 12], None)


def test_members_are_dated_by_the_lists_seen(store):
    store.tables.add_members("I", ["A", "B"], MONDAY // DAY)
    store.tables.add_members("I", ["B", "C"], MONDAY // DAY + 2)
    members = store.tables.members("I").set_index("symbol")
    assert members["joined"].dropna().to_dict() == {"C": pd.Timestamp("2016-01-06")}
    assert members["left"].dropna().to_dict() == {"A": pd.Timestamp("2016-01-06")}


def test_intraday_parts_read_as_one_table_and_a_symbol_is_no_path(tmp_path):
    store, times = Store(tmp_path / "data", "crypto", HOUR), pd.date_range("2016-01-31", periods=48, freq="h")
    store.add_bars("../A/USDT", Dataset(bars_of({"../A/USDT": np.arange(1, 49)}, times=times)), 0, 1, 1)
    assert len(list(tmp_path.rglob("*@*.parquet"))) == len(list((store.folder / "bars.parquet").iterdir())) == 2
    assert pd.read_parquet(store.folder / "bars.parquet")["time"].tolist() == times.tz_localize("UTC").tolist()
    with pytest.raises(InputError, match="holds 1h crypto bars"):
        Store(store.folder, "us", DAY)


def test_a_bar_that_decisions_went_without_is_kept_beside_and_its_adjustment_shows_on_the_next(store):
    give(store, [10], adj_factor=[1])
    store.mark_used(["A"], MONDAY + DAY)
    assert give(store, [10, 9, 9], adj_factor=[1, 1.1, 1.1]) == 1
    assert np.isnan(read(store, "close")[1])
    assert read(store, "split") == [1, 1, 1.1]
    assert pd.read_parquet(store.folder / "revisions.parquet")["close"].tolist() == [9]


def test_a_history_that_is_divided_without_a_listed_split_is_booked_as_one_once(store):
    give(store, [10, 10])
    store.mark_used(["A"], MONDAY + DAY)
    give(store, [5, 5, 5])
    store.mark_used(["A"], MONDAY + 2 * DAY)
    give(store, [5, 5, 5, 5], [("2016-01-06", 0, 2.0)])
    assert (read(store, "close"), read(store, "split")) == ([10, 10, 5, 5], [1, 1, 2, 1])


def test_a_delisting_that_comes_late_is_dated_after_the_last_decision(store):
    give(store, [10])
    store.mark_used(["A"], MONDAY + 2 * DAY)
    for delisted in (None, "2016-01-05", "2016-01-04"):
        store.add_securities("A", pd.DataFrame({"symbol": ["A"], "delisted": pd.to_datetime([delisted])}))
    assert load_panel(store.folder, "us").securities[0].delisted == MONDAY // DAY + 3


def test_the_rest_of_a_session_waits_for_a_split_that_is_booked_on_the_next(tmp_path):
    def give_hours(count, actions=None):
        bars = bars_of({"A": [10, 5, 5, 5][:count]}, times=times[:count])
        store.add_bars("A", Dataset(bars, actions=actions), MONDAY, MONDAY + 3 * DAY, MONDAY + 2 * DAY)

    times = pd.to_datetime(["2016-01-04 20:30", "2016-01-05 14:30", "2016-01-05 15:30", "2016-01-06 14:30"])
    store = Store(tmp_path, "us", HOUR)
    give_hours(1)
    store.mark_used(["A"], int(times[1].timestamp()))
    give_hours(4, pd.DataFrame({"symbol": ["A"], "date": times[1:2].normalize(), "dividend": 0.0, "split": 2.0}))
    store.save()
    assert set(load_panel(store.folder, "us").adjusted()[:, 0]) == {10}
