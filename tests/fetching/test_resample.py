import numpy as np
import pandas as pd
import pytest

from paperdesk.errors import InputError
from paperdesk.fetching.resample import coarser
from paperdesk.market.times import DAY, HOUR
from tests.feeds.conftest import at, rows


def minutes(first, last):
    times = pd.date_range(first, last, freq="min", unit="s")
    prices = np.arange(1.0, len(times) + 1)
    columns = dict.fromkeys(["open", "high", "low", "close"], prices)
    return pd.DataFrame({"symbol": "X", "time": times, **columns, "volume": 1.0})


def test_an_hour_excludes_the_first_minute_of_the_next():
    bars = minutes("2024-03-04 09:00", "2024-03-04 10:00")
    bars.loc[60, ["open", "high", "low", "close"]] = 999
    assert rows(coarser(bars[::-1], "crypto", 60, HOUR)) == [
        (at("2024-03-04 09:00"), 1, 60, 1, 60, 60),
        (at("2024-03-04 10:00"), 999, 999, 999, 999, 1),
    ]


@pytest.mark.parametrize(
    ("market", "day", "coarse", "volumes"),
    [
        ("cn", "2024-03-04", HOUR, {"01:30": 60, "02:30": 60, "05:00": 60, "06:00": 60}),
        ("cn", "2024-03-04", 90 * 60, {"01:30": 90, "03:00": 30, "05:00": 90, "06:30": 30}),
        ("cn", "2024-03-04", DAY, {"00:00": 240}),
        ("us", "2024-03-08", 4 * HOUR, {"14:30": 240, "18:30": 150}),
        ("us", "2024-03-11", 4 * HOUR, {"13:30": 240, "17:30": 150}),
        ("us", "2024-11-29", 2 * HOUR, {"14:30": 120, "16:30": 90}),
        ("us", "2024-03-09", HOUR, {}),
    ],
)
def test_bars_begin_with_each_trading_period(market, day, coarse, volumes):
    fine = minutes(day, f"{day} 23:59")
    bars = coarser(fine, market, 60, coarse)
    assert dict(zip(bars["time"].dt.strftime("%H:%M"), bars["volume"], strict=True)) == volumes
    assert bars.dtypes.equals(fine.dtypes)


def test_other_columns_are_kept_and_unknown_stays_unknown():
    bars = minutes("2024-03-04 01:30", "2024-03-04 01:31").assign(amount=np.nan, is_st=[1, np.nan], adj_factor=2)
    hour = coarser(bars, "cn", 60, HOUR)
    np.testing.assert_equal(hour[["amount", "is_st", "adj_factor"]].to_numpy(), [[np.nan, 1, 2]])


def test_intervals_must_fit():
    with pytest.raises(InputError, match="5m bars cannot be built from 2m"):
        coarser(minutes("2024-03-04", "2024-03-04"), "crypto", 120, 300)
