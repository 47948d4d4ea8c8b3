"""Files of scores as people save them, and the bars on which each score is seen."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from paperdesk import InputError
from paperdesk.market.scores import ScoreFile
from paperdesk.market.times import DAY, HOUR, MINUTE

SYMBOLS = ["000001.SZ", "600000.SH", "600519.SH"]
LONG = pd.DataFrame(
    {
        "date": pd.to_datetime(["2016-01-14", "2016-01-14", "2016-01-15", "2016-01-15"]),
        "symbol": ["000001.SZ", "600000.SH", "600000.SH", "600519.SH"],
        "score": [0.5, -1.25, 2.0, 0.1],
    }
)
WIDE = LONG.pivot(index="date", columns="symbol", values="score")
EXPECTED = [[nan, nan, nan], [0.5, -1.25, nan], [nan, 2.0, 0.1]]
QLIB = LONG.assign(symbol=["SZ000001", "SH600000", "SH600000", "SH600519"])
SAVERS = {
    "plain.csv": lambda path: LONG.to_csv(path, index=False),
    "indexed.csv": LONG.to_csv,
    "shuffled and repeated.csv": lambda path: pd.concat([LONG[::-1], LONG]).to_csv(path, index=False),
    "german.csv": lambda path: LONG.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y", index=False),
    "chinese.csv": lambda path: LONG.to_csv(path, header=["日期", "股票代码", "得分"], index=False, encoding="gbk"),
    "titled.tsv": lambda path: path.write_text("My scores\n\n" + LONG.to_csv(sep="\t", index=False) + "\t\t\n"),
    "qlib.csv.gz": lambda path: QLIB.to_csv(path, header=["datetime", "instrument", "0"], index=False),
    "qlib.parquet": QLIB.set_axis(["datetime", "instrument", "score"], axis=1)
    .set_index(["datetime", "instrument"])
    .to_parquet,
    "no zeros.csv": lambda path: LONG.assign(symbol=[1, 600000, 600000, 600519]).to_csv(path, date_format="%Y%m%d"),
    "no zeros.parquet": LONG.assign(symbol=[1, 600000, 600000, 600519]).astype({"score": "float32"}).to_parquet,
    "with labels.csv": lambda path: LONG.assign(label=1.0, name="x").to_csv(path, index=False),
    "factor.parquet": LONG.rename(columns={"score": "Mean(close, 5)"}).to_parquet,
    "evening.csv": lambda path: LONG.assign(date=LONG["date"] + pd.Timedelta(hours=20)).to_csv(path, index=False),
    "wide.csv": WIDE.to_csv,
    "wide unnamed.csv": lambda path: WIDE.rename_axis(None).to_csv(path, sep=";", na_rep="-inf"),
    "wide.parquet": WIDE.to_parquet,
    "wide unnamed.parquet": WIDE.rename_axis(None).to_parquet,
}


def labels(*times):
    return pd.to_datetime(list(times), format="mixed").as_unit("s").asi8


def table_of(text, market="us", interval=DAY, **settings):
    Path("scores.csv").write_text(text)
    return ScoreFile(Path("scores.csv"), **settings).read(market, interval)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_to_save_scores_gives_the_same(name):
    SAVERS[name](Path(name))
    table = ScoreFile(Path(name)).read("cn", DAY)
    assert_array_equal(table.values(labels("2016-01-13", "2016-01-14", "2016-01-15"), SYMBOLS), EXPECTED)


def test_a_wide_table_may_have_tickers_that_read_like_headings():
    table = table_of("Date,TS,DAY,A\n2016-01-14,1,2,3\n")
    assert_array_equal(table.values(labels("2016-01-14"), ["A", "DAY", "TS"]), [[3, 2, 1]])


def test_column_chooses_among_several():
    text = "date,symbol,fast,slow\n2016-01-14,A,1,2\n"
    assert table_of(text, column="Slow").values(labels("2016-01-14"), ["A"]) == 2
    with pytest.raises(InputError, match=r"'fast', 'slow'\. Set `column`"):
        table_of(text)
    with pytest.raises(InputError, match="no column 'medium'"):
        table_of(text, column="medium")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,symbol,score\n2016-01-14,A,1\n2016-01-14,B,1\n2016-01-14,a,2\n", "A two scores.*1.0 in line 2.*line 4"),
        ("date,symbol,score\n2016-01-14,A,1\n2016-01-15,A,high\n", "line 3: score 'high' is not a number"),
        ("date,symbol,score\n2016-01-14,A,1\n2016-13-45,A,1\n", "line 3: date '2016-13-45' is not a date"),
        ("date,symbol,score\n2016-01-14,A,1\n9999-12-31,A,1\n", "line 3: the date is not from 1900"),
        ("date,symbol,score\n2016-01-14,,1\n", "line 2: symbol '' is empty"),
        ("date,symbol,score\n2016-01-14,A,1,5\n", "line 2.*beyond the header"),
        ("date,symbol\n2016-01-14,A\n", "no column for score"),
        ("date,name,score\n2016-01-14,A,1\n", "no column for symbol"),
        ("symbol,score\nA,1\n", "no column for date"),
        ("x,y\n1,2\n", "no column for date or symbol"),
        ("date,A,A\n2016-01-14,1,2\n", "more than one column is headed 'A'"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        table_of(text)


def test_a_date_replaces_all_earlier_scores_and_stands_until_it_expires():
    table = table_of("date,symbol,score\n2016-01-04,A,1\n2016-01-09,B,2\n", valid_days=10)  # the 9th is a Saturday
    days = labels("2016-01-04", "2016-01-08", "2016-01-11", "2016-01-19", "2016-01-20")
    assert_array_equal(table.values(days, ["A", "B"]).T, [[1, 1, nan, nan, nan], [nan, nan, 2, 2, nan]])


@pytest.mark.parametrize("time", ["2016-01-05 15:00Z", "2016-01-05 10:00-05:00", "2016-01-05 10:00"])
def test_on_intraday_bars_a_time_is_the_label_of_the_first_bar_that_sees_it(time):
    table = table_of(f"time,symbol,score\n{time},A,1\n", interval=30 * MINUTE)
    assert_array_equal(table.values(labels("2016-01-05 14:30", "2016-01-05 15:00"), ["A"]), [[nan], [1]])


def test_on_intraday_bars_a_date_is_seen_by_the_last_bar_of_its_session():
    table = table_of("date,symbol,score\n2016-01-05,A,1\n", interval=30 * MINUTE)
    assert_array_equal(table.values(labels("2016-01-05 20:00", "2016-01-05 20:30"), ["A"]), [[nan], [1]])


def test_a_time_that_is_in_trading_hours_on_both_clocks_is_refused():
    with pytest.raises(InputError, match="could be in UTC or in America/New_York"):
        table_of("time,symbol,score\n2016-01-05 15:00,A,1\n", interval=HOUR)


def test_unknown_symbols_and_a_span_without_scores_are_named():
    table = table_of("date,symbol,score\n2016-01-04,A,1\n2016-01-04,Z,1\n2016-01-04,Y,\n")
    assert table.unknown_symbols(["A~20150101", "B"]) == ["Z"]
    with pytest.raises(InputError, match="scores for A, Z, but none for B, Y"):
        table.require_symbols(["B", "Y"])
    with pytest.raises(InputError, match=r"from 2016-03-01 to 2016-03-02\. Its dates run from 2016-01-04"):
        table.require_scores(labels("2016-03-01", "2016-03-02"))


def test_a_file_with_only_a_header_has_no_scores_yet():
    table = table_of("date,symbol,score\n")
    assert np.isnan(table.values(labels("2016-01-04"), ["A"])).all()
    with pytest.raises(InputError, match="has no scores"):
        table.require_scores(labels("2016-01-04"))
