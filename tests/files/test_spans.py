"""Reading files by span, in pieces and as they grow. The oracle is the whole file, read at once."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paperdesk.feeds.files import FilesFeed

from paperdesk.errors import InputError
from paperdesk.feed import Want
from paperdesk.fetching.remote import Unavailable
from paperdesk.files import bar_index, changes, price_cache, qlib, raw_arrow, raw_text
from paperdesk.files.dataset import read_dataset
from paperdesk.files.fetched_layout import VALUES, part_path
from paperdesk.files.prices import PriceReader
from paperdesk.files.tables import write_table
from paperdesk.market.bars import BAR_FIELDS, seconds_of
from paperdesk.market.build import build_panel, find_hindsight, load_panel
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.times import DAY, MINUTE

DAYS = pd.bdate_range("2012-01-02", periods=1_000)
WANT = Want("us", DAY)
FOREVER = 2**33


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a file of a few hundred rows as a large one is: read in pieces, and followed as it grows."""
    monkeypatch.setattr(raw_text, "PIECE_BYTES", 3_000)
    monkeypatch.setattr(raw_arrow, "PIECE_ROWS", 70)
    monkeypatch.setattr(raw_arrow, "_MAX_WHOLE_ROWS", 0)
    monkeypatch.setattr(price_cache, "MIN_FOLLOWED_BYTES", 0)
    monkeypatch.setattr(changes, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(bar_index, "_MIN_WASTE", 0)


@pytest.fixture
def whole_reads(monkeypatch):
    """The name of each price file that is read from its beginning."""
    names = []
    pieces = PriceReader.pieces
    monkeypatch.setattr(
        PriceReader, "pieces", lambda self, **options: names.append(self._path.name) or pieces(self, **options)
    )
    return names


def walk(symbol, times=DAYS, level=50.0):
    generator = np.random.default_rng(list(symbol.encode()))
    close = (level * np.exp(generator.normal(0, 0.01, len(times)).cumsum())).round(2)
    prices = {"open": close, "high": (close + 0.2).round(2), "low": (close - 0.2).round(2), "close": close}
    return pd.DataFrame(
        {"symbol": symbol, "time": times, **prices, "volume": generator.integers(1, 9, len(times)) * 1e5}
    )


def walks(symbols="ABC", times=DAYS[:100]):
    return pd.concat([walk(symbol, times) for symbol in symbols], ignore_index=True)


def feed_of(path="data"):
    return FilesFeed(FilesFeed.Params(path=Path(path)))


def at(day):
    return int(DAYS[day].timestamp())


def tidy(bars):
    bars = bars.astype({"symbol": "str", "time": "M8[s]"}).drop_duplicates(["symbol", "time"], keep="last")
    return bars.sort_values(["symbol", "time"], ignore_index=True).sort_index(axis=1)


def append(path, text):
    with Path(path).open("a", newline="") as file:
        file.write(text)


def lines_of(bars, **options):
    return bars.to_csv(index=False, header=False, **options)


def by_symbol(bars):
    for symbol, rows in bars.groupby("symbol"):
        rows.drop(columns="symbol").to_csv(f"data/{symbol}.csv", index=False)


def by_month(bars):
    for month, rows in bars.groupby(bars["time"].dt.month):
        rows.to_csv(f"data/2012-{month:02}.csv", index=False)


LAYOUTS = {
    "parquet": lambda bars: bars.to_parquet("data/bars.parquet", row_group_size=110),
    "feather": lambda bars: bars.to_feather("data/bars.feather", chunksize=30),
    "by time": lambda bars: bars.sort_values("time").to_csv("data/bars.csv", index=False),
    "shuffled and packed": lambda bars: bars.sample(frac=1, random_state=0).to_csv("data/bars.csv.gz", index=False),
    "a file a symbol": by_symbol,
    "a file a month": by_month,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_span_has_its_bars_and_each_symbols_last_earlier_one(small_pieces, layout):
    bars = pd.concat([walks("AB"), walk("ENDS", DAYS[:9]), walk("LATE", DAYS[80:100])], ignore_index=True)
    LAYOUTS[layout](bars)
    feed = feed_of()
    span = feed.fetch(replace(WANT, symbols=("LATE", "A", "ENDS")), at(50), at(60))
    expected = bars.loc[(bars["symbol"] == "A") & bars["time"].between(DAYS[49], DAYS[60])]
    pd.testing.assert_frame_equal(tidy(span.bars), tidy(pd.concat([expected, walk("ENDS", DAYS[:9]).tail(1)])))
    assert list(span.bars["symbol"].cat.categories) == ["LATE", "A", "ENDS"]
    assert list(seconds_of(span.times)) == [at(8), *map(at, range(49, 61))]
    assert span.extent.symbols.loc["LATE"].tolist() == [at(80), at(99)]
    assert list(span.extent.times) == list(map(at, range(100)))

    before = feed.fetch(WANT, 0, 1)
    assert (len(before.bars), len(before.times), len(before.bars["symbol"].cat.categories)) == (0, 0, 4)
    pd.testing.assert_frame_equal(tidy(feed.fetch(WANT, 0, FOREVER).bars), tidy(bars))


def test_the_panel_of_a_span_is_that_slice_of_the_whole_panel():
    paused = walk("PAUSED").drop(range(40, 900))
    paused.loc[900:, ["open", "high", "low", "close"]] /= 2
    halted = walk("HALTED")
    halted.loc[30:, "volume"] = np.nan
    halted.loc[30:950, "close"] = np.nan
    sparse = walk("SPARSE").assign(adj_factor=pd.Series({0: 1.0, 920: 2.0}))
    sparse.loc[920:, ["open", "high", "low", "close"]] /= 2
    late_factor = walk("SWITCH").assign(adj_factor=pd.Series(1.0, range(990, 1_000)))
    late_factor["adj_close"] = (late_factor["close"] * np.where(late_factor.index < 930, 0.98, 1)).round(2)
    reused = [
        walk("RE", DAYS[:20]),
        walk("RE", DAYS[200:300], 9),
        walk("NEXT", DAYS[:800]),
        walk("NEXT", DAYS[990:], 9),
    ]
    renamed = [walk("OLD", DAYS[:50]), walk("NEW", DAYS[50:]), walk("SOON", DAYS[:980]), walk("THEN", DAYS[980:])]
    pd.concat([walk("A"), paused, halted, sparse, late_factor, *reused, *renamed]).to_parquet("data/bars.parquet")
    dates = DAYS.strftime("%Y-%m-%d")
    Path("data/securities.csv").write_text(
        f"symbol,listed,merged_into\nRE,{dates[200]},\nNEXT,{dates[990]},\nOLD,,NEW\nSOON,,THEN\n"
    )
    Path("data/actions.csv").write_text(f"symbol,date,split,dividend\nPAUSED,{dates[60]},2,\nPAUSED,{dates[70]},,0.1\n")
    Path("data/members.csv").write_text("index,symbol,joined,left\n" + "".join(f"X,{s},,\n" for s in ("A", "RE")))
    Path("data/fields.csv").write_text(
        "symbol,known_at,period_end,eps\nA,2012-02-01,2011-12-31,1\nA,2012-03-01,2011-09-30,2\n"
        f"A,{dates[890]},2011-06-30,3\nA,{dates[940]},2015-06-30,4\nRE,2012-01-05,,5\nPAUSED,2012-01-05,,6\n"
    )
    feed = feed_of()
    for universe in (None, "X"):
        whole = load_panel("data", "us", universe=universe, fields=["eps"])
        want = replace(WANT, universe=universe, fields=("eps",))
        span = feed.fetch(want, estimation_start(at(880), DAY), at(960))
        assert len(span.times) < 650
        panel = build_panel(span, "us", fields=["eps"])
        assert panel.securities == whole.securities
        assert find_hindsight(panel, span.members, span.extent) == whole.hindsight
        part, expected = panel[-81:], whole[880:961]
        np.testing.assert_array_equal(part.clock, expected.clock)
        np.testing.assert_array_equal(part.fields["eps"], expected.fields["eps"])
        for name in set(BAR_FIELDS) - {"factor"}:
            np.testing.assert_array_equal(part.bars[name], expected.bars[name], name)
        np.testing.assert_allclose(*(one.bars["factor"] / one.bars["factor"][0] for one in (part, expected)), 1e-15)


def day_first(bars):
    """Only the last rows show that the day comes first."""
    early = bars.loc[(bars["time"].dt.day <= 12) | (bars["time"] == DAYS[99])].sort_values("time")
    return (
        pd.concat([early.assign(symbol=early["symbol"] + tail) for tail in "12"])
        .sort_values("time")
        .to_csv(index=False, date_format="%d/%m/%Y", sep=";", decimal=",")
    )


def adjusted_in_lots(bars):
    """Only the newest rows fit their amounts."""
    amounts = bars["close"] * bars["volume"] * np.where(bars["time"] < DAYS[90], 150, 100)
    return bars.assign(symbol=bars["symbol"].map({"A": 1, "B": 2, "C": 4}), turnover=amounts).to_csv(index=False)


def stamped_at_the_close(_):
    morning, afternoon = pd.date_range("09:30", "11:30", freq="5min"), pd.date_range("13:05", "15:00", freq="5min")
    clocks = morning.append(afternoon) - morning[0].normalize()
    times = pd.DatetimeIndex([day + clock for day in DAYS[5:10] for clock in clocks])
    return walks(["1", "2"], times).sort_values("time").to_csv(index=False)


def with_notes(bars):
    """Cells span lines, two rows are faulty, and the first letter that is not ASCII comes late."""
    bars = bars.astype({"time": "str"}).assign(note="one\ntwo, " + "\n" * 9)
    bars.loc[[7, 250], "time"] = "never"
    bars.loc[280:, "note"] = "café"
    return bars.to_csv(index=False, lineterminator="\r\n") + "Made by hand\r\n"


def named_by_company(bars):
    return bars.rename(columns={"symbol": "company"}).to_csv(index=False)


@pytest.mark.parametrize(
    ("write", "market"),
    [
        (day_first, "us"),
        (adjusted_in_lots, "cn"),
        (stamped_at_the_close, "cn"),
        (with_notes, "us"),
        (named_by_company, "us"),
    ],
)
def test_pieces_are_read_as_the_whole_file_is(request, write, market):
    Path("data/prices.csv").write_bytes(write(walks()).encode())
    whole = read_dataset(Path("data"), market)
    request.getfixturevalue("small_pieces")
    for pieces in (read_dataset(Path("data"), market), feed_of().fetch(Want(market, DAY), 0, FOREVER)):
        pd.testing.assert_frame_equal(tidy(pieces.bars), tidy(whole.bars))
        assert (pieces.assumed, pieces.skipped) == (whole.assumed, whole.skipped)


def test_two_securities_under_one_symbol_are_refused_from_different_pieces(small_pieces):
    pd.concat([walks(), walk("A", DAYS[:100], 3_000)]).to_csv("data/prices.csv", index=False)
    with pytest.raises(InputError, match="very different closes for A at 100 of its times"):
        feed_of().fetch(WANT, at(0), at(1))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_growing_file_is_read_from_where_it_ended(small_pieces, whole_reads, end):
    bars = walks().sort_values("time", kind="stable", ignore_index=True)
    bars[:240].to_csv("data/bars.csv", index=False, lineterminator=end)
    walk("Z", DAYS[:5]).to_csv("data/other.csv", index=False)
    Path("data/bars.csv").rename("data/prices.csv")
    feed = feed_of()
    feed.fetch(WANT, 0, 1)
    later = [bars[240:241], bars[241:270], walk("NEW", DAYS[89:90]), bars[270:], bars[10:11].assign(volume=7.0)]
    for rows in later:
        append("data/prices.csv", lines_of(rows, lineterminator=end))
        feed.fetch(WANT, at(90), FOREVER)
    append("data/prices.csv", lines_of(bars[:3], lineterminator=end) + f"A,never,1,1,1,1,1{end}")
    grown = feed.fetch(WANT, 0, FOREVER)
    assert whole_reads == ["other.csv", "prices.csv"]
    assert grown.skipped == ("prices.csv line 307: time 'never'",)
    pd.testing.assert_frame_equal(tidy(grown.bars), tidy(read_dataset(Path("data"), "us").bars))


def test_an_opening_auction_is_merged_with_a_row_that_comes_later(small_pieces, whole_reads):
    lines = stamped_at_the_close(None).splitlines(keepends=True)
    feed, want = feed_of(), Want("cn", 5 * MINUTE)
    for part in (lines[:393], lines[393:395], lines[395:397]):
        append("data/prices.csv", "".join(part))
        grown = feed.fetch(want, 0, FOREVER)
    assert ("09:30" in lines[394], len(whole_reads)) == (True, 1)
    pd.testing.assert_frame_equal(tidy(grown.bars), tidy(read_dataset(Path("data"), "cn").bars))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",100000.0", ",900000.0", 1),
        lambda text: text[: text.rindex("C,")],
        lambda text: text.replace("\nB,", "\nD,") + "A,2013-01-02,1,1,1,1,1\n",
        lambda text: (
            text + "A,2013-01-02 15:00,1,1,1,1,1\n" + lines_of(walk("A", pd.date_range("2013", periods=99, freq="min")))
        ),
    ],
    ids=["edited", "cut", "edited and longer", "no longer daily"],
)
def test_a_file_that_did_not_only_grow_is_read_again(small_pieces, change):
    path = Path("data/bars.csv")
    walks().to_csv(path, index=False)
    feed = feed_of()
    feed.fetch(WANT, 0, 1)
    path.write_text(change(path.read_text()))
    pd.testing.assert_frame_equal(tidy(feed.fetch(WANT, 0, FOREVER).bars), tidy(read_dataset(path, "us").bars))


def test_an_edit_far_from_the_end_of_a_large_growing_file_is_found_in_turn(small_pieces, monkeypatch):
    monkeypatch.setattr(changes, "_BLOCKS_IN_A_CHECK", 40)
    path = Path("data/bars.csv")
    walks().to_csv(path, index=False)
    feed = feed_of()
    feed.fetch(WANT, 0, 1)
    path.write_text(path.read_text().replace("\nB,", "\nD,"))
    for day in range(100, 104):
        append(path, lines_of(walk("A", DAYS[day : day + 1])))
        symbols = set(feed.fetch(WANT, 0, FOREVER).bars["symbol"])
    assert symbols == {"A", "C", "D"}


def test_a_later_row_may_show_that_dates_were_ambiguous(small_pieces):
    minutes = pd.date_range("2024-03-03", periods=200, freq="min")
    walk("BTC/USDT", minutes).to_csv("data/bars.csv", index=False, date_format="%d/%m/%Y %H:%M")
    feed, want = feed_of(), Want("crypto", MINUTE)
    feed.fetch(want, 0, 1)
    append("data/bars.csv", "BTC/USDT,04/03/2024 00:00,1,1,1,1,1\n")
    with pytest.raises(InputError, match="line 202: time '04/03/2024 00:00' could be"):
        feed.fetch(want, 0, FOREVER)


@pytest.mark.parametrize("text", ["", "nonsense\n"])
def test_an_unreadable_file_holds_up_only_its_own_symbol(text):
    by_symbol(walks())
    feed = feed_of()
    feed.fetch(WANT, 0, 1)
    Path("data/B.csv").write_text(text)
    everyone = feed.fetch(WANT, 0, FOREVER)
    assert (set(everyone.bars["symbol"]), list(everyone.unreadable)) == ({"A", "C"}, ["B"])
    assert not feed.fetch(replace(WANT, symbols=("A",)), 0, FOREVER).unreadable
    with pytest.raises(InputError, match=r"B\.csv"):
        feed_of().fetch(replace(WANT, symbols=("B",)), 0, FOREVER)
    by_symbol(walks("B"))
    assert set(feed.fetch(WANT, 0, FOREVER).bars["symbol"]) == {"A", "B", "C"}


def test_half_a_line_holds_up_only_those_who_want_its_symbol():
    by_symbol(walks())
    feed, only_a = feed_of(), replace(WANT, symbols=("A",))
    for want in (WANT, only_a):
        feed.fetch(want, 0, 1)
    append("data/B.csv", "2013-01-1")
    assert feed.fetch(only_a, at(99), FOREVER).times[-1] == DAYS[99]
    with pytest.raises(Unavailable, match="middle of a line"):
        feed.fetch(WANT, 0, FOREVER)


def test_a_qlib_folder_is_read_a_few_symbols_at_a_time(monkeypatch):
    monkeypatch.setattr(qlib, "_CELLS_AT_ONCE", 200)
    Path("data/calendars").mkdir()
    Path("data/calendars/day.txt").write_text("\n".join(DAYS[:100].strftime("%Y-%m-%d")))
    for symbol, rows in walks().groupby("symbol"):
        Path(f"data/features/{symbol}").mkdir(parents=True)
        for name in ("open", "high", "low", "close", "volume"):
            np.append(0, rows[name]).astype("<f4").tofile(f"data/features/{symbol}/{name}.day.bin")
    expected = walks().loc[lambda bars: bars["time"].between(DAYS[49], DAYS[60])]
    pd.testing.assert_frame_equal(tidy(feed_of().fetch(WANT, at(50), at(60)).bars), tidy(expected), rtol=1e-6)


def test_a_fetched_dataset_is_read_by_span():
    bars = pd.concat([walk("A/USDT", pd.date_range("2024-01-01", "2024-04-09", freq="12h")), walk("B/USDT", DAYS[:3])])
    spans = {}
    for (symbol, month), rows in bars.groupby(["symbol", bars["time"].dt.strftime("%Y-%m")]):
        part = rows.reindex(columns=["symbol", "time", *VALUES]).assign(received_at=0)
        write_table(part_path(Path("data"), symbol, month), part)
        spans[symbol] = {"start": 0, "until": FOREVER, "last": int(rows["time"].max().timestamp())}
    index = {"format": 1, "market": "crypto", "interval": "12h", "holidays": [], "bars": spans, "series": {}}
    Path("data/dataset.json").write_text(json.dumps(index))
    start, end = seconds_of(["2024-02-01", "2024-02-03"]).tolist()
    expected = bars.loc[bars["time"].between("2024-01-31 12:00", "2024-02-03") | (bars["time"] == DAYS[2])]
    once = read_dataset(Path("data"), "crypto", since=start, until=end)
    for span in (once, feed_of().fetch(Want("crypto", DAY // 2), start, end)):
        pd.testing.assert_frame_equal(tidy(span.bars), tidy(expected))
        assert list(span.times) == sorted(expected["time"])


def test_an_unreadable_file_that_could_hold_any_symbol_is_refused():
    by_month(walks())
    Path("data/2012-02.csv").write_text("nonsense\n")
    with pytest.raises(InputError, match=r"2012-02\.csv"):
        feed_of().fetch(replace(WANT, symbols=("A",)), 0, FOREVER)


def test_a_new_file_that_disagrees_with_an_old_one_is_refused():
    walks().to_csv("data/one.csv", index=False)
    feed = feed_of()
    feed.fetch(WANT, 0, 1)
    walk("B", DAYS[50:150], 25).to_csv("data/two.csv", index=False)
    for _ in range(2):
        with pytest.raises(InputError, match="both have B, but 50 of 50 shared closes differ"):
            feed.fetch(WANT, 0, 1)


def test_a_hundred_accounts_on_their_own_symbols_each_keep_their_reader(monkeypatch):
    monkeypatch.setattr(FilesFeed, "_read", lambda _, reader, start, end: reader)
    feed = FilesFeed(FilesFeed.Params(path=Path("prices.csv")))
    first, second = ([feed.fetch(Want("us", DAY, (f"S{n}",)), 0, DAY) for n in range(100)] for _ in range(2))
    assert all(one is other for one, other in zip(first, second, strict=True))
