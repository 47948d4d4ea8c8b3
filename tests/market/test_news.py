"""From a news table to the bar at whose close each item was known. New York closes at 21:00 UTC in January."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.feeds.simulated import SimulatedFeed

from paperdesk import Agent, InputError, load_panel
from paperdesk.feed import Want
from paperdesk.market.build import build_panel
from paperdesk.market.news import plain_text, words_of
from paperdesk.market.times import DAY
from paperdesk.market.view import Cursor, MarketView
from paperdesk.replay import replay
from tests.daemon.helpers import save
from tests.markets import bars_of, walks


@pytest.fixture
def read(cli):
    """Returns each story as day of January, symbol and headline; and the counts of what was skipped."""
    save(bars_of(walks(0, 20, "ABC")))

    def run(*lines, header="symbol,time,headline"):
        if lines:
            Path("data/news.csv").write_text("\n".join([header, *lines]))
        panel = load_panel("data", "us", ["A", "B"], news=True)
        rows = enumerate(panel.news.rows)
        placed = [(int(panel.label(row)[-2:]), each.symbol, each.headline) for row, stories in rows for each in stories]
        return placed, panel.news.skipped

    return run


def test_an_item_waits_for_the_first_close_after_it_was_both_published_and_received(read):
    placed, skipped = read(
        "A,2016-01-05 21:00:00Z,at the close,",
        "A,2016-01-05 16:00:01-05:00,a second later,",
        "A,2016-01-09 12:00Z,on Saturday,",
        "B,2016-01-05 12:00Z,received late,2016-01-07 22:00Z",
        "B,2016-01-12 12:00Z,under embargo,2016-01-05 12:00Z",
        "B,2015-11-02 12:00Z,stale,2016-01-05 12:00Z",
        "B,2015-12-31 12:00Z,before the first bar,",
        "B,2016-03-01 12:00Z,after the last,",
        header="symbol,time,headline,received_at",
    )
    assert [(day, headline) for day, _, headline in placed] == [
        (5, "at the close"),
        (6, "a second later"),
        (8, "received late"),
        (11, "on Saturday"),
        (12, "under embargo"),
    ]
    assert skipped == {"received more than four weeks late": 1}


def test_repeats_and_rewrites_count_once_unless_they_add_something(read):
    placed, skipped = read(
        "A,2016-01-05 10:00Z,Acme profit jumps on sales",
        "A,2016-01-05 15:00Z,ACME PROFIT JUMPS ON SALES!",
        "B,2016-01-05 15:00Z,Acme profit jumps on sales",
        "A,2016-01-06 10:00Z,RPT-UPDATE 2-Acme profit jumps",
        "A,2016-01-06 11:00Z,CORRECTED-Acme profit falls on sales",
        "B,2016-01-06 20:55Z,茅台宣布提价",
        "B,2016-01-06 21:05Z,茅台宣布提价",
        "B,2016-01-08 10:00Z,【更新】茅台宣布提价",
        "A,2016-01-08 10:00Z,Acme profit jumps",
    )
    assert placed == [
        (5, "A", "Acme profit jumps on sales"),
        (5, "B", "Acme profit jumps on sales"),
        (6, "A", "Acme profit falls on sales"),
        (6, "B", "茅台宣布提价"),
        (8, "A", "Acme profit jumps"),
    ]
    assert skipped == {"repeating an earlier headline": 4}


def test_bad_items_are_counted_and_the_rest_is_read(read):
    placed, skipped = read(
        '"a, B;C",2016-01-05 10:00Z,<b>Acme</b> &amp; Bolt<script>alert(1)</script> merge',
        "A,,no time",
        "A,2016-01-05,a date alone",
        "A,2016-01-05 10:00,no zone",
        "Z,2016-01-05 10:00Z,unknown",
        ",2016-01-05 10:00Z,nobody's",
        "A,2016-01-05 10:00Z,",
        "A,2016-01-05 10:00Z,<p> </p>",
        f"A,2016-01-05 10:00Z,{'long ' * 1_000}",
        "A,2016-01-05 10:00Z,one, too many",
        *(f"B,2016-01-06 10:00Z,flood {number}" for number in range(60)),
    )
    assert placed[:2] == [(5, "A", "Acme & Bolt merge"), (5, "B", "Acme & Bolt merge")]
    assert len(placed) == 52
    assert {" ".join(cause.split()[:4]): count for cause, count in skipped.items()} == {
        "with more cells than": 1,
        "without a time of": 2,
        "without a time zone": 1,
        "for a symbol without": 2,
        "with an empty headline,": 3,
        "past 50 for one": 10,
    }


def test_parquet_may_list_symbols_and_its_timestamps_are_utc(read):
    items = {"symbol": [["A", "B"]], "time": pd.to_datetime(["2016-01-05 21:30"]), "headline": "x", "body": "y" * 9_999}
    pd.DataFrame(items).to_parquet("data/news.parquet")
    assert read() == ([(6, "A", "x"), (6, "B", "x")], {})
    assert len(load_panel("data", "us", news=True).news.rows[2][0].body) == 2_000


def test_a_time_of_receipt_needs_its_clock_and_zone_too(read):
    arrivals = ("2016-01-05 17:00", "2016-01-06", "soon", "2016-01-05 17:00-05:00")
    lines = (f"A,2016-01-05 10:00Z,item {number},{at}" for number, at in enumerate(arrivals))
    placed, skipped = read(*lines, header="symbol,time,headline,received_at")
    assert (placed, list(skipped.values())) == ([(6, "A", "item 3")], [3])


def test_text_in_parquet_needs_its_zone(read):
    items = {"symbol": "A", "time": ["2016-01-05 17:00", "2016-01-05 17:00-05:00"], "headline": ["x", "y"]}
    pd.DataFrame(items).to_parquet("data/news.parquet")
    assert read()[0] == [(6, "A", "y")]


def test_an_enormous_cell_does_not_refuse_the_file(read):
    placed, _ = read(f"A,2016-01-05 10:00Z,{'x' * 200_000}", 'A,2016-01-05 11:00Z,"two\nlines"')
    assert placed == [(5, "A", "two lines")]


@pytest.mark.parametrize(
    "text", ["EPS<estimate at AT&T; S&P;", "a <![ b", "a <!-- b", "a &# b", f"&#{'9' * 5_000};"], ids=range(5)
)
def test_what_only_looks_like_markup_is_kept(text):
    assert plain_text(f"<!-- <i> --><![CDATA[&#65;]]><br/>{text}") == f"A {text}"


def test_a_broken_table_troubles_only_those_who_read_it(read):
    assert read("", header="symbol,time,headline") == ([], {})
    with pytest.raises(InputError, match=r"news\.csv has no column for headline"):
        read("A,2016-01-05 10:00Z", header="symbol,time")
    assert load_panel("data", "us").news is None


def test_an_agent_sees_its_own_symbols_news_up_to_this_bar(read):
    read("A,2016-01-05 10:00Z,first", "B,2016-01-05 10:00Z,other", "A,2016-01-06 10:00Z,second")
    seen = []

    class Reader(Agent):
        reads_news = True

        def decide(self, market, account):
            seen.append([story.headline for story in market.news(2)])

    replay(Reader(), load_panel("data", "us", news=True).only(["A"]))
    assert seen[:5] == [[], ["first"], ["first", "second"], ["second"], []]
    with pytest.raises(InputError, match="news=True"):
        replay(Reader(), load_panel("data", "us"))


def test_the_last_zero_bars_are_empty_and_fewer_are_refused(read):
    read("A,2016-01-05 10:00Z,first")
    panel = load_panel("data", "us", news=True)
    market = MarketView(panel, 2, Cursor(2, {"row": np.arange(len(panel))}))
    assert [len(market.news(bars)) for bars in range(4)] == [0, 0, 1, 1]
    assert [market.recent("row", bars).tolist() for bars in range(4)] == [[], [2], [1, 2], [1, 2]]
    with pytest.raises(InputError, match="-1 bars"):
        market.recent("row", -1)


def test_words_in_any_script():
    assert words_of("Ｑ3 Profit's up: 茅台提价5%, 涨") == ["q3", "profit", "s", "up", "茅台", "台提", "提价", "5", "涨"]


@pytest.mark.parametrize(("market", "interval"), [("us", DAY), ("crypto", 4 * 3_600)])
def test_planted_headlines_leave_the_noise_alone_and_do_not_depend_on_the_span(market, interval):
    def panel(first, last, pattern="news"):
        dataset = SimulatedFeed(SimulatedFeed.Params(pattern=pattern)).fetch(
            Want(market, interval, news=True), first * DAY, last * DAY
        )
        return build_panel(dataset, market, news=True)

    whole, part = panel(19_000, 19_100), panel(19_039, 19_064)
    assert whole.bars.tobytes() == panel(19_000, 19_100, "noise").bars.tobytes()
    start = whole.clock["time"].searchsorted(part.clock["time"][0])
    assert sum(map(len, part.news.rows)) > 20
    assert part.news.rows[1:-1] == whole[start : start + len(part)].news.rows[1:-1]
