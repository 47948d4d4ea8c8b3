"""Datasets, price files and folders of them."""

import numpy as np
import pandas as pd
import pytest

from paperdesk.errors import InputError
from paperdesk.files.dataset import read_dataset

PRICES = "open,high,low,close"
BARS = f"""symbol,date,{PRICES}
sh600519,2024-01-03,10,12,9,11
1,2024-01-02,5,6,4,5.5
600519.SS,2024-01-04,11,13,10,12
"""
MEMBERS = "index,symbol,joined,left\nCSI300,600519,,\nCSI300,600000,2020-01-02,\nCSI500,1,,2021-01-04\n"


@pytest.fixture
def folder(tmp_path):
    def folder(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return tmp_path

    return folder


def prices_at(*times, heading="date"):
    return f"{heading},{PRICES}\n" + "".join(f"{time},1,2,1,2\n" for time in times)


def test_dataset_folder(folder):
    path = folder(
        bars=BARS,
        members=MEMBERS,
        actions="code,ex_date,dividend\n600519,2024-01-04,0.5\n",
        series="series,date,value,known_at\nCPI,2024-01-01,2.5,2024-02-08 09:30+08:00\n",
        securities="symbol,name,merged_into\n1,Bank,sh600519\n600519,,\n",
    )
    data = read_dataset(path, "cn")
    assert data.bars.columns.tolist() == ["symbol", "time", "open", "high", "low", "close"]
    assert data.bars["symbol"].cat.categories.tolist() == ["000001.SZ", "600519.SH"]
    assert data.bars["symbol"].tolist() == ["600519.SH", "000001.SZ", "600519.SH"]
    assert data.bars["time"].dtype == data.times.dtype == "datetime64[s]"
    assert data.actions.loc[2].tolist() == ["600519.SH", pd.Timestamp("2024-01-04"), 0.5]
    assert data.series["known_at"].tolist() == [pd.Timestamp("2024-02-08 01:30")]
    assert data.securities["merged_into"].tolist() == ["600519.SH", ""]
    assert data.members is None
    assert data.skipped == ()


def test_choosing_keeps_the_order_and_the_whole_calendar(folder):
    path = folder(bars=BARS)
    both = read_dataset(path, "cn", ["600519", "sz000001", "600519.sh"])
    assert both.bars["symbol"].cat.categories.tolist() == ["600519.SH", "000001.SZ"]
    one = read_dataset(path, "cn", ["000001"])
    assert one.bars["close"].tolist() == [5.5]
    np.testing.assert_array_equal(one.times, np.array(["2024-01-02", "2024-01-03", "2024-01-04"], "M8[s]"))


def test_universe(folder):
    data = read_dataset(folder(bars=BARS, members=MEMBERS), "cn", universe="csi300")
    assert data.bars["symbol"].cat.categories.tolist() == ["600519.SH"]
    assert data.members["symbol"].tolist() == ["600519.SH", "600000.SH"]
    assert data.members["joined"].tolist() == [pd.NaT, pd.Timestamp("2020-01-02")]


def test_parquet_bars(tmp_path):
    prices = {name: np.float32([10.05, 0.1, 3, 4]) for name in PRICES.split(",")}
    times = pd.date_range("2024-01-02 09:30", periods=4, freq="min", tz="America/New_York", name="Datetime")
    frame = pd.DataFrame({"Ticker": ["b", "A", None, "B"], **prices, "is_st": [True, False] * 2}, index=times)
    frame.to_parquet(tmp_path / "bars.parquet", row_group_size=2)
    data = read_dataset(tmp_path, "us", ["b"])
    assert data.bars.loc[0].tolist() == ["B", pd.Timestamp("2024-01-02 14:30"), *[10.05] * 4, 1]
    assert data.bars["close"].tolist() == [10.05, 4]
    assert len(data.times) == 3
    assert data.skipped == ("bars.parquet row 3: symbol ''",)


def test_folder_of_price_files(folder):
    path = folder(
        eth_usdt="Date, Close/Last, Volume, Open, High, Low\n05/22/2020, $3.5, 20, $3, $4, $2\n",
        btc_usdt="Date,Open,High,Low,Close,Adj Close\n2020-05-21,7,9,6,8,7.5\n",
        new_usdt=prices_at(),
    )
    (path / "README.txt").write_text("Downloaded in May.")
    bars = read_dataset(path, "crypto").bars
    assert bars["symbol"].cat.categories.tolist() == ["BTC/USDT", "ETH/USDT"]
    expected = [[8, 7.5, np.nan], [3.5, np.nan, 20]]
    np.testing.assert_array_equal(bars[["close", "adj_close", "volume"]], expected)
    assert read_dataset(path, "crypto", ["eth-usdt"]).bars["close"].tolist() == [3.5]


@pytest.mark.parametrize(
    ("market", "written", "expected"),
    [
        ("cn", ["2024-01-02 00:00+08:00", "2024-01-03 00:00+08:00"], ["2024-01-02", "2024-01-03"]),
        ("cn", ["2024-01-01T16:00Z", "2024-01-02T16:00Z"], ["2024-01-02", "2024-01-03"]),
        ("us", ["2024-03-08 14:30", "2024-03-11 13:30"], ["2024-03-08", "2024-03-11"]),
        (
            "us",
            ["2024-01-02 09:30-05:00", "2024-01-02 09:31-05:00"],
            ["2024-01-02 14:30", "2024-01-02 14:31"],
        ),
        ("crypto", ["2024-01-02", "2024-01-02 00:30"], ["2024-01-02", "2024-01-02 00:30"]),
    ],
)
@pytest.mark.parametrize("heading", ["date", "time"])
def test_daily_or_intraday(folder, heading, market, written, expected):
    data = read_dataset(folder(x=prices_at(*written, heading=heading)) / "x.csv", market)
    assert data.bars["time"].tolist() == [pd.Timestamp(time) for time in expected]


def test_bad_rows_do_not_refuse_the_dataset(folder):
    bad = "1,foo,1,2,1,2\n,2024-01-08,1,2,1,2\n1,2024-01-09,1,2,1,oops\n1,2024-01-10,1,000,2,1,2\n"
    data = read_dataset(folder(bars=BARS + bad), "cn")
    np.testing.assert_array_equal(data.bars["close"], [11, 5.5, 12, np.nan])
    assert len(data.times) == 4
    assert data.skipped == (
        "bars.csv line 5: date 'foo'",
        "bars.csv line 6: symbol ''",
        "bars.csv line 8: surplus value '2'",
    )


def test_other_symbols_settle_the_decimal_mark(folder):
    text = "symbol;date;open;high;low;close\nA;2024-01-02;1,125;1,125;1,125;1,125\nB;2024-01-02;2,5;3;2;3\n"
    assert read_dataset(folder(bars=text), "us", ["A"]).bars["close"].tolist() == [1.125]


@pytest.mark.parametrize(
    ("files", "choice", "message"),
    [
        ({}, {}, "holds no prices"),
        ({"bars": prices_at()}, {}, "a header but no bars"),
        ({"bars": BARS}, {"symbols": ["600518"]}, "no bars for '600518.SH'. Did you mean '600519.SH'"),
        ({"bars": BARS}, {"universe": "CSI300"}, "no members table"),
        ({"bars": BARS, "members": MEMBERS}, {"universe": "CSI30"}, "Did you mean 'CSI300'"),
        ({"bars": BARS, "members": "index,symbol\nX,1\n"}, {"universe": "X"}, "no column for joined, left"),
        ({"bars": BARS, "members": MEMBERS + "X,2,,\n"}, {"universe": "X"}, "no bars for any member"),
        ({"bars": BARS, "actions": "symbol,date,split\n1,2024-01-02,2:0\n"}, {}, "line 2: split '2:0'"),
        ({"bars": BARS, "actions": "symbol,date,cash\n1,2024-01-02,2\n"}, {}, "'cash' seems to list dividends"),
        ({"bars": BARS, "actions": "symbol,date,x\n1,2024-01-02,2\n"}, {}, "dividend or split"),
        ({"a": prices_at("x", "y", "2024-01-02")}, {}, "line 2: date 'x' is not a date.*2 of 3 rows"),
        ({"a": f"date,{PRICES}\n2024-01-02,1,2,1,5K\n"}, {}, "line 2: close '5K' is not a number"),
        ({"a": prices_at("2024-01-02"), "b": prices_at("2024-01-02 09:30")}, {}, "mixes daily bars"),
        (
            {"a": prices_at("2024-01-02", "2024-01-03") + "2024-01-02,7,8,7,8\n2024-01-03,7,8,7,8\n"},
            {},
            "no symbol column",
        ),
    ],
)
def test_refusals_name_the_cause(folder, files, choice, message):
    with pytest.raises(InputError, match=message):
        read_dataset(folder(**files), "cn", **choice)
