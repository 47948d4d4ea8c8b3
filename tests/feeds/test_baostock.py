import subprocess
import sys
import time

import pandas as pd
import pytest
from paperdesk.feeds.akshare.feed import AkshareFeed
from paperdesk.feeds.baostock.feed import BaostockFeed
from paperdesk.feeds.cn_common.caching import FEW_SYMBOLS

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Blocked, Throttled, Unavailable
from paperdesk.market.build import build_panel
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

from .conftest import at, quick, rows
from .standins import Bar, wave

BANK, MOUTAI, FUND = "000001.SZ", "600519.SH", "510300.SH"
MONDAY = at("2024-03-04")
TUESDAY, WEDNESDAY, THURSDAY, FRIDAY = (MONDAY + days * DAY for days in range(1, 5))
HISTORY, WHOLE_MARKET = "query_history_k_data_plus", "query_daily_history_k_AStock"


@pytest.fixture
def feed(web, tmp_path):
    return quick(BaostockFeed, tmp_path)


def closing_at(*prices):
    return [Bar(MONDAY + day * DAY, *[price] * 4, 1000) for day, price in enumerate(prices) if price]


def days(feed, symbol=BANK, start=MONDAY, end=FRIDAY):
    return feed.bars("cn", symbol, DAY, start, end)


def waves(first, last):
    return [wave(day, DAY) for day in calendar_of("cn").labels(at(first) // DAY, at(last) // DAY, DAY).tolist()]


def test_opening_the_feed_does_not_even_import_the_library():
    code = "import sys, paperdesk.feeds.baostock.feed as f; f.BaostockFeed(); sys.exit('baostock' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60, check=False).returncode == 0


def test_bars_have_flags_and_reference_prices_and_a_suspended_day_has_none(web, feed):
    web.bars[BANK, DAY], web.st = closing_at(10, 11, None, 12), {BANK}
    bars = days(feed).bars
    assert rows(bars) == closing_at(10, 11, None, 12)
    assert bars[["pre_close", "is_st", "adj_factor"]].to_numpy().tolist() == [[10, 1, 1], [10, 1, 1], [11, 1, 1]]


def test_a_long_history_comes_in_pages_and_a_lost_page_is_not_taken_for_its_end(web, feed):
    web.bars[BANK, DAY] = bars = waves("2015-01-01", "2023-12-31")
    assert rows(days(feed, start=0, end=bars[-1].time).bars) == bars
    assert web.requests[HISTORY] == 2
    for fault in ("drop", "10005001"):
        web.faults["baostock page 2"] = fault
        with pytest.raises(Unavailable):
            days(quick(BaostockFeed), start=0, end=bars[-1].time)


@pytest.mark.parametrize(("out_date", "delisted"), [(THURSDAY, "2024-03-07"), (TUESDAY, "2024-03-06")])
def test_a_delisted_stock_has_its_bars_and_ends_after_the_last(web, feed, out_date, delisted):
    web.bars[BANK, DAY], web.listings[BANK] = closing_at(10, 9), (at("1991-04-03"), out_date)
    data = days(feed)
    assert rows(data.bars) == closing_at(10, 9)
    assert data.securities.to_numpy().tolist() == [[BANK, pd.Timestamp("1991-04-03"), pd.Timestamp(delisted), 0]]
    web.requests.clear()
    assert days(feed, start=FRIDAY).bars.empty
    assert not web.requests


@pytest.mark.parametrize(
    ("symbol", "last_close", "flagged", "today", "paid_in_full"),
    [
        (BANK, 9, (), "2024-03-07", True),
        (BANK, 9, (), "2024-03-05", False),  # announced, and its last price is still to come
        (BANK, 9, [(BANK, MONDAY)], "2024-03-07", False),
        (BANK, 0.9, (), "2024-03-07", False),
        (FUND, 0.9, (), "2024-03-07", True),
    ],
)
def test_only_a_stock_that_may_have_been_expelled_takes_the_haircut(
    web, feed, set_clock, symbol, last_close, flagged, today, paid_in_full
):
    set_clock(f"{today} 10:00")
    web.bars[symbol, DAY], web.listings[symbol], web.st = closing_at(10, last_close), (MONDAY, THURSDAY), set(flagged)
    assert ("delisting_return" in days(feed, symbol, TUESDAY).securities) == paid_in_full


def test_the_library_is_left_as_it_was(web, feed):
    from baostock.common import context
    from baostock.util import socketutil

    connect, web.bars[BANK, DAY] = socketutil.SocketUtil.connect, closing_at(10)
    days(feed)
    assert socketutil.SocketUtil.connect is connect
    assert not {"print", "default_socket"} & {*vars(socketutil), *vars(context)}


def test_a_dividend_with_bonus_shares_is_counted_once_and_asked_for_once(web, feed, tmp_path):
    web.bars[BANK, DAY] = closing_at(12, 12, 9.08)
    web.dividends[BANK], web.splits[BANK] = {WEDNESDAY: 0.2, WEDNESDAY + 90 * DAY: 1}, {WEDNESDAY: 1.3}
    for data in (days(feed), days(quick(BaostockFeed, tmp_path))):
        assert data.actions.to_numpy().tolist() == [[BANK, pd.Timestamp("2024-03-06"), 0.2, 1.3]]
        assert list(build_panel(data, "cn").bars["split"][:, 0]) == [1, 1, 1.3]
    assert web.requests["query_dividend_data"] == 1


def test_an_action_during_a_suspension_keeps_its_date(web, feed):
    web.bars[BANK, DAY], web.dividends[BANK] = closing_at(10, None, None, 9), {TUESDAY: 1}
    assert days(feed).actions.to_numpy().tolist() == [[BANK, pd.Timestamp("2024-03-05"), 1, 1]]


@pytest.mark.parametrize(("symbol", "dividends"), [(BANK, {}), (BANK, {WEDNESDAY: 0.1}), (FUND, {})])
def test_a_step_that_no_dividend_explains_keeps_equity_whole(web, feed, symbol, dividends):
    web.bars[symbol, DAY], web.references[symbol] = closing_at(10, 10, 8), {WEDNESDAY: 8}
    web.dividends[symbol] = dividends
    data = days(feed, symbol)
    assert data.actions.empty
    assert list(build_panel(data, "cn").bars["split"][:, 0]) == [1, 1, 1.25]


def test_a_missing_row_is_not_taken_for_an_action(web, feed):
    web.bars[BANK, DAY], web.canned[f"{BANK} 2024-03-05"] = closing_at(10, 11, 11), True
    assert list(days(feed).bars["adj_factor"]) == [1, 1]


def test_bars_wait_for_the_dividend_list(web, feed):
    web.bars[BANK, DAY], web.dividends[BANK] = closing_at(10, 9), {TUESDAY: 1}
    web.faults["query_dividend_data"] = "10005001"
    with pytest.raises(Unavailable, match="error 10005001"):
        days(feed)


def test_what_it_lacks_is_refused(web, feed):
    web.bars = {(symbol, DAY): closing_at(10) for symbol in (BANK, "000300.SH")}
    for symbol in (MOUTAI, "000300.SH", "AAPL"):
        with pytest.raises(InputError, match=f"no stock or ETF '{symbol}'"):
            days(feed, symbol)
    with pytest.raises(InputError, match="no 1m bars"):
        feed.bars("cn", BANK, 60, MONDAY, FRIDAY)
    with pytest.raises(InputError, match="Did you mean 'CSI500'"):
        feed.dated_members("CSI 500")
    with pytest.raises(ValueError, match="takes no proxy"):
        quick(BaostockFeed, proxy="http://127.0.0.1:1")


def test_an_index_is_a_series(web, feed):
    web.bars["000905.SH", DAY] = closing_at(5400.123)
    assert feed.series("CSI500", MONDAY, MONDAY).to_numpy().tolist() == [
        ["CSI500", pd.Timestamp("2024-03-04"), 5400.12, pd.Timestamp("2024-03-04 07:00")]
    ]


class TestWholeMarket:
    SYMBOLS = tuple(f"6000{number:02}.SH" for number in range(FEW_SYMBOLS + 5))

    @pytest.fixture(autouse=True)
    def market(self, web, set_clock):
        set_clock("2024-03-07 10:00")
        web.bars = {(symbol, DAY): closing_at(10, 10, 9, 9.5) for symbol in self.SYMBOLS}

    def everything(self, feed):
        return [days(feed, symbol) for symbol in self.SYMBOLS]

    def test_it_gives_what_each_symbols_own_query_gives(self, web, feed):
        web.dividends = {symbol: {WEDNESDAY: 1} for symbol in self.SYMBOLS}
        first, *_, last = self.everything(feed)
        assert (web.requests[HISTORY], web.requests[WHOLE_MARKET]) == (FEW_SYMBOLS, 4)
        for table in ("bars", "actions"):
            own, shared = (getattr(data, table).drop(columns="symbol") for data in (first, last))
            pd.testing.assert_frame_equal(own, shared, check_exact=True)

    @pytest.mark.parametrize("eastmoney", ["right", "wrong", "down"])
    def test_a_days_many_dividends_come_from_one_list_if_it_fits_the_prices(
        self, web, feed, tmp_path, monkeypatch, eastmoney
    ):
        monkeypatch.setattr("paperdesk.feeds.cn_common.dividends._PAGE_SIZE", 8)
        web.dividends = {symbol: {WEDNESDAY: 0.125} for symbol in self.SYMBOLS}
        web.splits = {symbol: {WEDNESDAY: 1.1} for symbol in self.SYMBOLS}
        if eastmoney == "wrong":
            plan = {"EX_DIVIDEND_DATE": "2024-03-06", "PRETAX_BONUS_RMB": 5, "BONUS_IT_RATIO": 1, "ASSIGN_PROGRESS": ""}
            web.canned["RPT_SHAREBONUS_DET"] = {"result": {"data": [plan | {"SECURITY_CODE": self.SYMBOLS[-1][:6]}]}}
        web.faults["datacenter"] = eastmoney == "down" and 500
        for data in (*self.everything(feed), *self.everything(quick(BaostockFeed, tmp_path))):
            assert data.actions.to_numpy()[:, 1:].tolist() == [[pd.Timestamp("2024-03-06"), 0.125, 1.1]]
        assert web.requests["query_dividend_data"] == (FEW_SYMBOLS if eastmoney == "right" else len(self.SYMBOLS))

    def test_akshare_goes_on_from_its_bars_without_asking_for_each_stock(self, web, feed, tmp_path, set_clock):
        web.dividends[self.SYMBOLS[-1]], web.published_until["baostock"] = {WEDNESDAY: 1, FRIDAY: 0.5}, WEDNESDAY
        web.bars = {(symbol, DAY): closing_at(10, 10, 9, 9.5, 9) for symbol in self.SYMBOLS}
        fallback = quick(AkshareFeed, tmp_path)
        for day in ("2024-03-07", "2024-03-08"):
            set_clock(f"{day} 10:00")
            self.everything(feed)  # it lags, and must not undo the fallback's work
            *_, last = self.everything(fallback)
        assert rows(last.bars) == closing_at(10, 10, 9, 9.5, 9)
        assert list(last.actions["dividend"]) == [1, 0.5]
        assert list(last.bars["adj_factor"]) == pytest.approx([1, 1, 10 / 9, 10 / 9, 10 / 9 * 9.5 / 9])
        assert sum("kline/get" in url for url in web.urls) == FEW_SYMBOLS

    def test_a_late_day_is_asked_for_again_but_not_for_every_symbol(self, web, feed, set_clock):
        web.published_until["baostock"] = WEDNESDAY
        assert {len(data.bars) for data in self.everything(feed)} == {3}
        web.published_until.clear()
        web.requests.clear()
        set_clock("2024-03-07 10:06")
        assert {len(data.bars) for data in self.everything(feed)} == {4}
        assert (web.requests[HISTORY], web.requests[WHOLE_MARKET]) == (0, 1)

    def test_a_symbol_that_an_earlier_reply_left_out_is_asked_for_alone(self, web, feed):
        web.canned[f"{self.SYMBOLS[-1]} 2024-03-05"] = True
        days_seen = [len(data.bars) for data in self.everything(feed)]
        web.canned.clear()
        assert (days_seen[-2:], len(days(feed, self.SYMBOLS[-1]).bars)) == ([4, 3], 4)


class TestMembers:
    A, B, C = "600001.SH", "600002.SH", "000003.SZ"

    def spells(self, feed, index="CSI500"):
        table = feed.dated_members(index)
        assert set(table["index"]) == {index}
        return sorted(map(" ".join, table.drop(columns="index").astype(str).fillna("-").to_numpy()))

    def test_each_change_has_its_day_and_a_restart_asks_only_for_the_new_days(self, web, feed, tmp_path, set_clock):
        set_clock("2008-06-02 08:00")
        lists = {"2007-01-15": [self.A, self.B], "2007-07-02": [self.A, self.C], "2007-07-09": [self.B, self.C]}
        web.past_members["000905"] = {at(day): symbols for day, symbols in lists.items()}
        expected = [f"{self.C} 2007-07-02 -", f"{self.A} 2007-01-15 2007-07-09", f"{self.B} 2007-01-15 2007-07-02"]
        assert self.spells(feed) == [*expected, f"{self.B} 2007-07-09 -"]
        set_clock("2008-06-03 08:00")
        web.past_members["000905"][at("2008-06-02")] = [self.C]  # published a day late
        web.requests.clear()
        assert self.spells(quick(BaostockFeed, tmp_path)) == [*expected, f"{self.B} 2007-07-09 2008-06-03"]
        assert web.requests["query_zz500_stocks"] == 1

    def test_a_change_that_is_found_after_a_ban_is_dated_after_the_ban(self, web, feed, tmp_path, set_clock):
        web.past_members["000905"] = {at("2007-01-15"): [self.A], at("2007-06-05"): [self.B]}
        for now, fault in [("2007-06-04 08:00", None), ("2007-06-05 08:00", "10001011")]:
            set_clock(now)
            web.faults["baostock"] = fault
            assert self.spells(feed) == [f"{self.A} 2007-01-15 -"]
        set_clock("2007-06-06 08:00")
        web.faults.clear()
        assert self.spells(quick(BaostockFeed, tmp_path))[0] == f"{self.A} 2007-01-15 2007-06-06"

    def test_an_empty_list_ends_nobodys_membership(self, web, feed, set_clock):
        set_clock("2007-06-01")
        web.past_members["000905"] = {at("2007-01-15"): [self.A], at("2007-03-01"): []}
        assert self.spells(feed) == [f"{self.A} 2007-01-15 -"]
        with pytest.raises(Unavailable, match="no members of CSI300"):
            feed.dated_members("CSI300")

    def test_the_whole_market_is_every_stock_from_its_listing_to_its_end(self, web, feed):
        web.bars = {(symbol, DAY): closing_at(10) for symbol in (self.A, self.B, FUND, "000300.SH")}
        web.listings[self.B] = MONDAY, FRIDAY
        assert self.spells(feed, "all") == [f"{self.A} 2024-03-04 -", f"{self.B} 2024-03-04 2024-03-08"]
        assert feed.members("all") == [self.A]


class TestFaults:
    @pytest.fixture(autouse=True)
    def one_bar(self, web):
        web.bars[BANK, DAY] = closing_at(10)

    @pytest.mark.parametrize(
        ("fault", "words"),
        [
            ("hang", "did not answer within 0.3 s"),
            ("drip", "did not answer within 0.3 s"),
            ("drop", "dropped the connection"),
            ("cut", "dropped the connection"),
            ("html", "failed with error"),
            ("10005001", "failed with error 10005001"),
        ],
    )
    def test_a_fault_is_named_and_the_next_call_logs_in_again(self, web, fault, words):
        feed, web.faults["baostock"] = quick(BaostockFeed, timeout=0.3), fault
        with pytest.raises(Unavailable, match=words) as caught:
            days(feed)
        assert "words of the reply" not in str(caught.value)
        web.faults.clear()
        assert len(days(feed).bars) == 1

    @pytest.mark.parametrize(
        ("code", "kind", "words"), [("10001011", Throttled, "blacklisted"), ("10001004", Blocked, "--upgrade baostock")]
    )
    def test_a_refusal_stops_the_requests(self, web, feed, code, kind, words):
        web.faults["baostock"] = code
        with pytest.raises(kind, match=words):
            days(feed)
        with pytest.raises((Unavailable, Blocked), match="will be tried again"):
            days(feed)
        assert web.requests["baostock"] == 1

    def test_it_keeps_within_a_days_requests(self, web):
        feed = quick(BaostockFeed, daily_requests=3)
        days(feed)
        with pytest.raises(Throttled, match="today's 3 requests"):
            days(feed)
        assert web.requests["baostock"] == 3

    def test_an_idle_connection_is_closed(self, web, feed, monkeypatch):
        days(feed)
        days(feed)
        assert web.requests["login"] == 1
        monkeypatch.setattr("paperdesk.feeds.baostock.client._IDLE_SECONDS", 0)
        deadline = time.monotonic() + 10
        while web.requests["login"] == 1 and time.monotonic() < deadline:
            days(feed)
            time.sleep(0.01)
        assert web.requests["login"] > 1
