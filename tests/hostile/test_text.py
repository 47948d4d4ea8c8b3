"""Symbols, headlines and file names stay text in the terminal, in pages, in spreadsheets, in SQL and on disk."""

import csv
import os
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from paperdesk import load_panel
from tests.daemon.helpers import configure, query, save
from tests.markets import bars_of, walks

SYMBOLS = ["=1+1", "@SUM(A1)", "<IMG SRC=X ONERROR=F()>", "</SCRIPT><B>", "\x1b]0;OWNED\x07\x1b[2J", "[/BOLD][LINK=X]",
           "'); DROP TABLE STEP;--", 'A"B,C\n=D', "../../OUTSIDE", "\u202eAB%S{0}"]  # fmt: skip
HEADLINE = "=cmd() \x1b[2J\x9b31m [red]up[/] &lt;img src=x onerror=f()&gt; '); DROP TABLE story;--"
READER = """
from paperdesk import Agent, Weights

class Reader(Agent):
    reads_news = True

    def decide(self, market, account):
        return Weights.equal(market.symbols, because={"read": [story.headline for story in market.news(9)]})
"""


@pytest.fixture(autouse=True)
def data(cli):
    Path("reader.py").write_text(READER)
    news = pd.DataFrame({"symbol": SYMBOLS, "time": pd.Timestamp("2016-01-05 15:00Z"), "headline": HEADLINE})
    bars = bars_of(walks(0, 30, SYMBOLS), volume=1e6)
    save(pd.concat([bars, bars.groupby("symbol").head(1)]), news=news)  # so that each is named as a defect too


def shown(cli, command, *more):
    outcome = cli(command, *more)
    text = outcome.out + outcome.err
    assert all(line.isprintable() for line in text.split("\n")), text
    return text


def assert_inert(page):
    soup = BeautifulSoup(Path(page).read_text(), "html.parser")
    assert not soup.find_all(["img", "b"])
    assert all("Plotly" in script.text for script in soup.find_all("script"))


def test_in_reports(cli):
    assert "[/BOLD][LINK=X]" in shown(cli, "data show data --market us")
    assert "has no bars" in shown(cli, "data show data --market us --symbols", "\x1b]0;OWNED")
    assert "Defective rows" in shown(cli, "replay reader.py:Reader --data data --market us --out out")
    assert "Wrote" in shown(cli, "factor close --data data --market us --horizon 2 --report out/factor.html")
    assert "&lt;IMG SRC=X ONERROR=F()&gt;" in Path("out/report.html").read_text()
    assert_inert("out/report.html")
    assert_inert("out/factor.html")
    with Path("out/fills.csv").open(newline="") as file:
        symbols = {row["symbol"] for row in csv.DictReader(file)}
    assert symbols == {f"'{symbol}" if symbol[0] in "=@" else symbol for symbol in SYMBOLS}


def test_in_the_ledger_and_its_views(cli):
    configure(one='agent = "reader.py:Reader", market = "us"')
    assert set(cli("run --from 2016-01-04 --to 2016-01-07 --json").json["accounts"]["one"]["positions"]) == set(SYMBOLS)
    assert {symbol for (symbol,) in query("SELECT symbol FROM story")} == set(SYMBOLS)
    for command in ("positions", "fills", "orders", "why one"):
        assert "=1+1" in shown(cli, command)
    assert "[red]up[/]" in shown(cli, "why one")
    assert "one" in shown(cli, "status") + shown(cli, "log")


def test_on_disk(cli, tmp_path):
    shown(cli, "data import data --market us --out deep/er/imported")
    shown(cli, "data fetch files --set path=data --market us --from 2016-01-04 --to 2016-01-08 --out deep/er/fetched",
          "--symbols", "../../OUTSIDE,=1+1")  # fmt: skip
    assert set(load_panel("deep/er/imported", "us").symbols) == set(SYMBOLS)
    assert set(load_panel("deep/er/fetched", "us").symbols) == {"../../OUTSIDE", "=1+1"}
    assert [path.parent.name for path in tmp_path.rglob("*OUTSIDE*")] == ["bars.parquet"]

    name = os.fsdecode(b"\x1b[2J\xff.csv")
    Path(name).write_text("date,open,high,low,close\n2024-01-02,1,1,1,1\nsoon,1,1,1,1\n")
    assert "Added 1 bars" in shown(cli, "data import --market us --out odd", name)
