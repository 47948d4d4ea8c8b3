"""When a bar counts as complete, on a clock that the test sets."""

import errno
import os
import threading
import time
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
from paperdesk.daemon.data.polling import PollingThreads
from paperdesk.feeds.files import FilesFeed

from paperdesk import InputError
from paperdesk.feed import Want
from paperdesk.fetching.adapter import FeedAdapter, FeedChains
from paperdesk.fetching.remote import Blocked, RemoteFeed, Throttled, Unavailable
from paperdesk.fetching.store import Store
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.files.dataset import Dataset
from paperdesk.market.times import DAY, MINUTE

START = 20_000 * DAY


class Exchange(RemoteFeed):
    """For each symbol, the minutes that it has, or what it raises."""

    markets = ("crypto",)

    def __init__(self, **minutes):
        super().__init__()
        self.intervals, self.minutes, self.asked = {MINUTE: None}, minutes, []

    def bars(self, market, symbol, interval, start, end):
        self.asked.append(symbol)
        if isinstance(self.minutes[symbol], Exception):
            raise self.minutes[symbol]
        labels = [label for minute in self.minutes[symbol] if start <= (label := START + minute * MINUTE) <= end]
        prices = dict.fromkeys(["open", "high", "low", "close"], 1.0)
        return Dataset(pd.DataFrame({"symbol": symbol, "time": pd.to_datetime(labels, unit="s"), **prices}))


@pytest.fixture
def updating(tmp_path):
    """Polls each second up to a time, and returns how many minutes are complete."""

    def over(*feeds):
        adapters = tuple(FeedAdapter(f"feed{number}", feed) for number, feed in enumerate(feeds))
        want = Want("crypto", MINUTE, ("A", "B"))
        run.updater = StoreUpdater(Store(tmp_path, "crypto", MINUTE), want, FeedChains(adapters, ()), START)
        run.now = START + 2 * MINUTE + 4
        return run

    def run(minute, second):
        while run.now < START + minute * MINUTE + second:
            run.now += 1
            if run.updater.is_due(run.now):
                run.updater.update(lambda: run.now)
        return (run.updater.complete_until - START) / MINUTE

    return over


def test_a_late_bar_is_waited_for_until_the_patience_ends(updating):
    feed = Exchange(A=[0, 1, 2, 3], B=[0, 1])
    until = updating(feed)
    assert until(3, 15) == 2
    feed.minutes["B"] = [0, 1, 2]
    assert until(3, 25) == 3
    assert (until(4, 29), until(4, 30)) == (3, 4)
    assert feed.asked.count("A") == 3
    assert feed.asked.count("B") <= 9


def test_a_source_that_has_gone_quiet_completes_nothing(updating):
    assert updating(Exchange(A=[0, 1], B=[0, 1]))(20, 0) == 2


def test_a_source_that_recovers_in_the_middle_of_a_round_costs_no_bar(updating):
    feed = Exchange(A=[0, 1], B=[0, 1])
    until, answer = updating(feed), feed.bars
    assert until(9, 0) == 2

    def recover_after_a(*question):
        assert until.updater.complete_until == START + 2 * MINUTE
        bars = answer(*question)
        feed.minutes = {"A": range(20), "B": range(20)}
        return bars

    feed.bars = recover_after_a
    assert until(9, 6) == 9
    assert len(pd.read_parquet(until.updater.store.folder / "bars.parquet")) == 2 * 9


@pytest.mark.parametrize(
    ("failure", "complete"), [(Throttled("Slow down."), 2), (Unavailable("HTTP 500."), 6), (InputError("Unknown."), 6)]
)
def test_a_symbol_that_alone_keeps_failing_stops_holding_up_the_others(updating, failure, complete):
    feed = Exchange(A=range(9), B=range(9))
    until = updating(feed)
    assert until(2, 10) == 2
    feed.minutes["B"] = failure
    assert until(6, 50) == complete
    assert str(until.updater.last_round.failures["B"]) == f"feeds.feed0: {failure}"


class Index(Exchange):
    """Has the members of an index, with their dates."""

    def dated_members(self, index):
        return pd.DataFrame({"index": index, "symbol": list(self.minutes), "joined": pd.NaT, "left": pd.NaT})


def test_a_universe_waits_for_its_history_but_not_for_a_top_up_or_a_new_member(tmp_path):
    first = Index(A=range(200), B=Unavailable("Down."), SUSPENDED=[0, 115])
    second = Exchange(A=range(200), B=range(200), SUSPENDED=[0, 115], NEW=range(200))
    chains = FeedChains((FeedAdapter("first", first), FeedAdapter("second", second)), ())
    updater = StoreUpdater(Store(tmp_path, "crypto", MINUTE), Want("crypto", MINUTE, universe="X"), chains, START)

    def complete_at(minute):
        updater.update(lambda: START + minute * MINUTE + 40)
        return (updater.complete_until - START) / MINUTE

    assert all(complete_at(100) < 0 for _ in range(6))
    assert "B" not in second.asked
    first.minutes["B"] = range(200)
    assert complete_at(100) == 100

    first.minutes = dict.fromkeys(second.minutes, Throttled("Banned."))
    assert complete_at(120) == 120
    assert "NEW" not in second.asked
    assert list(updater.absent) == ["NEW"]
    first.minutes = second.minutes
    assert complete_at(121) == 121
    assert (pd.read_parquet(tmp_path / "bars.parquet")["symbol"] == "NEW").sum() == 121


def test_an_outage_is_waited_out_however_long(updating):
    feed = Exchange(A=range(99), B=range(99))
    until = updating(feed)
    until(2, 10)
    feed.minutes = dict.fromkeys("AB", Unavailable("Down."))
    assert until(50, 0) == 2
    feed.minutes = dict.fromkeys("AB", range(99))
    assert until(50, 15) == 50


def test_a_symbol_that_has_stopped_costs_one_short_request_a_bar_until_it_is_back(updating):
    feed = Exchange(A=range(99), B=[0])
    until = updating(feed)
    until(40, 50)
    feed.asked.clear()
    assert (until(45, 50), feed.asked.count("B")) == (45, 5)
    feed.minutes["B"] = range(99)
    until(46, 50)
    assert len(pd.read_parquet(until.updater.store.folder / "bars.parquet")) == 2 * 46


def test_a_refusal_of_everything_is_not_asked_again_soon(updating):
    feed = Exchange(A=InputError("Blocked."), B=InputError("Blocked."))
    until = updating(feed)
    until(30, 0)
    assert (feed.asked, str(until.updater.trouble)) == (["A", "B"], "feeds.feed0: Blocked.")


@pytest.mark.parametrize("first", [Unavailable("Down."), KeyError("a bug"), [0, 1]])
def test_the_next_feed_stands_in_for_one_that_fails_or_lags(updating, first):
    assert updating(Exchange(A=first, B=first), Exchange(A=range(9), B=range(9)))(5, 50) == 5


def test_a_hanging_news_feed_delays_no_bar(updating):
    stop, wire = threading.Event(), Exchange()
    wire.news = lambda market, symbols: stop.wait()
    updater = updating(Exchange(A=range(9), B=range(9))).updater
    updater.adapters = replace(updater.adapters, news=(FeedAdapter("wire", wire),))
    poller, clock = PollingThreads(updater.store), [START + 2 * MINUTE + 5]
    poller.updaters.append(updater)
    poller.start(lambda: clock[0], stop)
    try:
        for minute in (2, 3):
            clock[0], deadline = START + minute * MINUTE + 5, time.monotonic() + 60
            while updater.complete_until < START + minute * MINUTE and time.monotonic() < deadline:
                time.sleep(0.01)
    finally:
        stop.set()
    assert updater.complete_until == START + 3 * MINUTE


def test_a_recent_gap_is_asked_for_again(updating):
    feed = Exchange(A=[0, *range(2, 30)], B=range(30))
    until = updating(feed)
    until(15, 10)
    feed.minutes["A"] = range(30)
    until(16, 10)
    assert len(pd.read_parquet(until.updater.store.folder / "bars.parquet")) == 2 * 16


def test_a_full_disk_loses_nothing(updating, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    until = updating(Exchange(A=range(9), B=range(9)))
    until(2, 10)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert until(5, 10) == 2
    assert "No space left" in str(until.updater.trouble)
    assert until(5, 20) == 5
    assert len(pd.read_parquet(until.updater.store.folder / "bars.parquet")) == 2 * 5


def test_a_refused_symbol_delays_one_bar_and_then_costs_one_request_a_bar(updating):
    feed = Exchange(A=range(99), B=range(99))
    until = updating(feed)
    until(2, 10)
    feed.minutes["B"] = InputError("Unknown.")
    assert (until(3, 29), until(3, 30)) == (2, 3)
    feed.asked.clear()
    assert (until(4, 5), until(9, 5), feed.asked.count("B")) == (4, 9, 6)


def test_a_block_in_the_middle_of_a_round_suspends_no_symbol(updating):
    feed = Exchange(A=range(99), B=range(99))
    until = updating(feed)
    until(2, 10)
    feed.minutes["B"] = Blocked("Not in your country.")
    assert until(9, 0) == 2


class Wire(Exchange):
    """Has a headline for each symbol but BAD."""

    def news(self, market, symbols):
        self.asked += symbols
        if "BAD" in symbols:
            raise Unavailable("HTTP 500.")
        return pd.DataFrame({"symbol": symbols, "time": pd.Timestamp(START, unit="s"), "headline": "news"})


def test_news_for_500_symbols_stays_within_one_budget_and_each_has_its_turns(tmp_path):
    wire, store = Wire(), Store(tmp_path, "crypto", MINUTE)
    store.add_news = lambda items, received_at: None
    adapters = FeedChains((FeedAdapter("bars", Exchange()),), (), (FeedAdapter("wire", wire),))
    wants = [Want("crypto", MINUTE, ("BAD", *(f"{name}{number}" for number in range(249)))) for name in "AB"]
    updaters = [StoreUpdater(store, want, adapters, START) for want in wants]
    for now in range(START, START + DAY, MINUTE):
        for updater in updaters:
            updater.update_news(now)
    turns = Counter(wire.asked)
    assert 1_990 < len(wire.asked) <= 2_000
    assert (len(turns), min(turns.values())) == (499, 4)


def test_news_that_hangs_delays_no_bar_of_the_same_feed(updating):
    feed, asked, released = Exchange(A=range(9), B=range(9)), threading.Event(), threading.Event()
    feed.news = lambda market, symbols: asked.set() or released.wait(10)
    until = updating(feed)
    news = threading.Thread(target=until.updater.adapters.bars[0].news, args=(until.updater.want, ["A"]))
    news.start()
    asked.wait(10)
    assert (until(3, 10), news.is_alive()) == (3, True)
    released.set()


def test_a_first_download_does_not_delay_the_bars_of_another_account(updating):
    feed, stop = Exchange(**dict.fromkeys("ABCDE", range(9))), threading.Event()
    until, answer = updating(feed), feed.bars
    assert until(2, 10) == 2
    trading, clock = until.updater, [until.now]
    starting = StoreUpdater(trading.store, Want("crypto", MINUTE, ("C", "D", "E")), trading.adapters, START)

    def slowly(market, symbol, *span):
        clock[0] += MINUTE * (symbol == "C")
        if symbol == "E":
            stop.set()
        return answer(market, symbol, *span)

    feed.bars, poller = slowly, PollingThreads(trading.store)
    feed.asked.clear()
    poller.updaters += [trading, starting]
    poller.start(lambda: clock[0], stop)
    assert stop.wait(60)
    assert feed.asked[:4] == ["C", "A", "B", "D"]


def test_a_bar_that_a_local_feed_has_not_finished_writing_waits_for_the_patience(tmp_path):
    path, want = tmp_path / "A.csv", Want("crypto", MINUTE, ("A/USD",))
    rows = [f"A/USD,2024-10-04 00:0{minute},122,123,121,122" for minute in (0, 1)]
    path.write_text("\n".join(["symbol,time,open,high,low,close", *rows]))
    adapter = FeedAdapter("files", FilesFeed(FilesFeed.Params(path=path)))
    counts = [len(adapter.bars(want, "A/USD", START, START + DAY, START + 2 * MINUTE + wait).bars) for wait in (10, 30)]
    assert counts == [1, 2]
