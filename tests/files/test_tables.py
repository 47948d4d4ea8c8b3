"""Single tables, as people save and type them."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from paperdesk.errors import InputError
from paperdesk.files.tables import Schema, open_table, typed_table

ORDERS = Schema({"time": "time", "symbol": "text"}, {"quantity": "number", "weight": "number"})
CLEAN = "time,symbol,quantity\n2024-01-02,000001,1500.5\n2024-01-15,NA,-200\n"


def read_table(path, schema):
    return typed_table(open_table(path, schema), schema, None)


@pytest.fixture
def read(tmp_path):
    def read(content, schema=ORDERS, name="orders.csv"):
        path = tmp_path / name
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path := path.with_suffix(".parquet"))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, schema)

    return read


@pytest.fixture
def column(read):
    def column(kind, *cells, separator=","):
        text = "".join(f'"{cell}"{separator}x\n' for cell in cells)
        return read(f"value{separator}key\n{text}", Schema({"key": "text"}, {"value": kind}))["value"]

    return column


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", "   "),
        ("我的订单（一月份）\n" + CLEAN).encode("gbk"),
        "My orders, by time\n\n" + CLEAN + ",,\n\n",
        "Date;Ticker;QTY\n02.01.2024;000001;1.500,5\n15.01.2024;NA;-200\n",
        'Qty, Note, Symbol, Timestamp\n"$1,500.50", , ="000001", 1/2/24\n(200), x, NA, 1/15/24,\n',
    ],
)
def test_forms_of_one_table(read, content):
    table = read(content)
    assert table.dtypes.astype(str).tolist() == ["datetime64[s]", "str", "float64"]
    assert table.to_dict("list") == {
        "time": [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-01-15")],
        "symbol": ["000001", "NA"],
        "quantity": [1500.5, -200],
    }


def test_index_is_the_line_number(read):
    text = 'Orders\ntime,symbol,note\n2024-01-02,A\n\n2024-01-03,B,"two\nlines"\n2024-01-04,C,'
    assert read(text).index.tolist() == [3, 5, 7]
    assert read(CLEAN.replace("\n", "\n\n")).index.tolist() == [3, 5]


@pytest.mark.parametrize("header", ["time,symbol,weight", "time,symbol,weight\n", "date,time,symbol,weight\n"])
def test_header_only(read, header):
    table = read(header)
    assert table.empty
    assert table.dtypes.astype(str).to_dict() == {
        "time": "datetime64[s]",
        "symbol": "str",
        "weight": "float64",
    }


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-15 14:30",
        "2024-01-15T14:30:00.250Z",
        "2024-01-15 09:30:00-05:00",
        "2024/1/15 22:30 +0800",
        "15 Jan 2024 14:30 UTC",
        "Monday, January 15th, 2024 at 2:30 pm",
        "15-Jan-24 14:30",
        "2024年1月15日 14:30",
        "20240115T143000",
        "202401151430",
        "1705329000",
        "1705329000000",
        "45306.6041666667",
    ],
)
def test_time_spellings(column, text):
    assert column("time", text).tolist() == [pd.Timestamp("2024-01-15 14:30")]


@pytest.mark.parametrize("clock", ["09:30", "9:30:00 AM", "930", "093000"])
def test_separate_date_and_time(read, clock):
    assert read(f"date,time,symbol\n20240115,{clock},A\n")["time"].tolist() == [pd.Timestamp("2024-01-15 09:30")]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01T00:00:00+08:00", "2024-02-13 23:00-05:00"],
        ["01/02/2024", "13/02/2024"],
        ["02/01/2024", "02/13/2024"],
        ["01/02/24", "13/02/24"],
        ["20240201", "Feb 13, 2024"],
    ],
)
def test_dates_are_as_written(column, cells):
    assert column("date", *cells, "").tolist() == [
        pd.Timestamp("2024-02-01"),
        pd.Timestamp("2024-02-13"),
        pd.NaT,
    ]


def test_numbers_and_flags(column):
    numbers = column("number", "1 234.5", "−3", "0.7%", "1e3", "１２．５", "1,000", "", "n/a")
    np.testing.assert_array_equal(numbers, [1234.5, -3, 0.007, 1000, 12.5, 1000, np.nan, np.nan])
    assert column("number", "1.000", "0,125", separator=";").tolist() == [1000, 0.125]
    np.testing.assert_array_equal(column("flag", "TRUE", "no", "1", ""), [1, 0, 1, np.nan])


def test_parquet_types(read):
    zoned = pa.array([pd.Timestamp("2024-01-02", tz="Asia/Shanghai")] * 2)
    columns = {
        "price": ("number", pa.array([10.05, None], pa.float32())),
        "exact": ("number", [Decimal("1.10"), None]),
        "nothing": ("number", [None, None]),
        "never": ("date", [None, None]),
        "code": ("text", [600519, None]),
        "flag": ("flag", [True, None]),
        "session": ("date", zoned),
        "instant": ("time", zoned),
        "listed": ("date", [date(1992, 4, 13), None]),
        "compact": ("date", [20240102.0, None]),
        "epoch": ("time", [1705329000000.0, None]),
    }
    schema = Schema({}, {name: kind for name, (kind, _) in columns.items()})
    table = read({name: values for name, (_, values) in columns.items()}, schema)
    assert table.loc[1].dropna().to_dict() == {
        "price": 10.05,
        "exact": 1.1,
        "code": "600519",
        "flag": 1,
        "session": pd.Timestamp("2024-01-02"),
        "instant": pd.Timestamp("2024-01-01 16:00"),
        "listed": pd.Timestamp("1992-04-13"),
        "compact": pd.Timestamp("2024-01-02"),
        "epoch": pd.Timestamp("2024-01-15 14:30"),
    }
    assert table.loc[2].dropna().index.tolist() == ["code", "session", "instant"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        (b"PK\x03\x04\x00\x00\xff\xfe\x81", "not a text file"),
        ("time,qty\n2024-01-02,1\n", "no column for symbol; its header reads: time, qty"),
        ("time,symbol,Symbol\n2024-01-02,A,B\n", "line 1: more than one column is headed 'symbol'"),
        (CLEAN + "2024-02-30,A,1\n", "line 4: time '2024-02-30' is not a date"),
        (CLEAN + "2024-02-01 09:30 CST,A,1\n", "line 4: time '2024-02-01 09:30 CST' is not a date"),
        (CLEAN + ",A,1\n", "line 4: time '' is not a date"),
        (CLEAN + "2024-02-01,,1\n", "line 4: symbol '' is empty"),
        (CLEAN + "2024-02-01,A,ten\n", "line 4: quantity 'ten' is not a number"),
        (CLEAN + "2024-02-01,A,inf\n", "line 4: quantity 'inf' is not a number"),
        (CLEAN + "2024-02-01,A,1,000\n", "line 4: surplus value '000'"),
        (CLEAN + '2024-02-01,"A,1\n2024-02-02,A,1\n', "line 4: a quote"),
        ("date,symbol\n01/02/2024,A\n", "line 2: date '01/02/2024' could be 2024-01-02 or 2024-02-01"),
        ("date,symbol\n24/02/01,A\n24/02/13,A\n", "could be 2001-02-24 or 2024-02-01"),
        ("date,symbol\n13/01/2024,A\n01/14/2024,A\n01/02/2024,A\n", "line 4: date '01/02/2024' could be"),
        (
            "date;symbol;qty\n2024-01-02;A;1.500\n",
            "line 2: quantity '1.500' could have decimals or thousands",
        ),
        ({"time": ["2024-01-02", "soon"], "symbol": ["A", "B"]}, "row 2: time 'soon'"),
        ({"time": [[1]], "symbol": ["A"]}, r"row 1: time '\[1\]'"),
        ({"time": ["2024-01-02"], "symbol": ["A"], "weight": [[1.0]]}, "row 1: weight"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_parquet_without_rows(read):
    table = read({"date": pa.array([], pa.date32()), "symbol": pa.array([], pa.string())})
    assert table.empty
    assert table.dtypes.astype(str).to_dict() == {"time": "datetime64[s]", "symbol": "str"}


def test_missing_and_damaged_files(read, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "absent.csv", ORDERS)
    with pytest.raises(InputError, match="cannot be opened"):
        read_table(tmp_path, ORDERS)
    with pytest.raises(InputError, match="is damaged"):
        read(b"PAR1 cut short", name="orders.parquet")
