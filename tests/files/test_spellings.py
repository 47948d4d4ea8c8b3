"""A whole dataset and a script, saved in other ways, give the same replay."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from paperdesk import load_panel
from paperdesk.files import tables

TABLES = {
    "data/bars": "symbol,date,open,high,low,close\n"
    + "".join(f"{code},2024-01-{day},10.5,11.5,9.5,10.25\n" for code in ("600519", "000001") for day in (15, 16, 17)),
    "data/actions": "symbol,date,dividend\n600519,2024-01-17,0.25\n",
    "data/securities": "symbol,name,listed\n000001,平安银行,1991-04-23\n",
    "data/members": "index,symbol,joined,left\nX,600519,2020-01-15,\nX,000001,2020-01-15,2024-01-17\n",
    "data/series": "series,date,value,known_at\nS,2024-01-13,2.5,2024-01-16 01:30\n",
    "data/news": "symbol,time,headline\n000001,2024-01-16 10:00+08:00,银行利润增长\n",
    "orders": "time,symbol,quantity\n2024-01-15,600519,1000\n2024-01-15,000001,200\n",
}


def continental(text):
    text = re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", text).encode("utf-8-sig")


SPELLINGS = {
    "continental": continental,
    "windows": lambda text: text.replace("\n", "\r\n").encode("gbk"),
    "unicode text": lambda text: text.upper().replace(",", "\t").encode("utf-16"),
    "spreadsheet": lambda text: re.sub(r"(\d{4})-0?(\d+)-(\d\d)", r"\2/\3/\1", text.replace("000001", "1")).encode(),
    "titled": lambda text: ("My export\n\n" + text.replace("\n", "\n\n") + "Made by hand\n").encode(),
    "prefixed": lambda text: text.replace("600519", "sh600519").replace("000001", "SZ.000001").encode(),
    "suffixed": lambda text: text.replace("600519", "600519.SS").replace("000001", "000001.sz").encode(),
    "floats": lambda text: text.replace("600519", "600519.0").replace("000001", "1.0").encode(),
}


def outcome(cli, spell):
    Path("data").mkdir(exist_ok=True)
    for name, text in TABLES.items():
        Path(f"{name}.csv").write_bytes(spell(text))
    panel = load_panel("data", "cn", universe="X", series=["S"], news=True)
    facts = panel.securities, panel.bars["member"].tolist(), panel.series["S"][1:].tolist(), panel.news
    return facts, cli("replay scripted --data data --market cn --costs none --set file=orders.csv --json").json


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_result(cli, spelling):
    facts, replayed = outcome(cli, str.encode)
    assert (replayed["positions"], len(facts[3].rows[1])) == ({"000001.SZ": 200, "600519.SH": 1_000}, 1)
    assert outcome(cli, SPELLINGS[spelling]) == (facts, replayed)


def test_a_zones_name_counts_only_if_it_has_one_meaning(cli):
    outcome(cli, str.encode)
    rows = "".join(f"1,2024-01-15 21:00 {zone},Story in {zone}\n" for zone in ("EST", "CST"))
    Path("data/news.csv").write_text(f"symbol,time,headline\n{rows}")
    news = load_panel("data", "cn", news=True).news
    assert [story.published for story in news.rows[1]] == [pd.Timestamp("2024-01-16 02:00Z").timestamp()]
    assert "1 with an unreadable time or zone" in news.describe_skipped()


def test_a_scripts_rows_outside_the_data_are_counted(cli):
    outcome(cli, str.encode)
    Path("orders.csv").write_text(TABLES["orders"] + "2023-01-16,1,100\n2025-01-16,1,100\n")
    shown = " ".join(cli("replay scripted --data data --market cn --set file=orders.csv").out.split())
    assert "2 of the script's 4 rows lie outside the replayed bars, and were not played: lines 4, 5." in shown


def test_a_wide_table_is_written_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_VALUES_AT_ONCE", 6)
    table = {"key": np.arange(7), "a": np.arange(7) / 2, "b": np.arange(7, dtype=np.float32)}
    with (tmp_path / "scratch").open("w+b") as scratch, (tmp_path / "out.parquet").open("wb") as file:
        columns = tables.ColumnSpool(scratch, file, {})
        for rows in (slice(5), slice(5, 7)):
            for name in "ab":
                columns.add(name, table[name][rows])
            columns.write({"key": table["key"][rows]})
        columns.close()
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), pd.DataFrame(table))
