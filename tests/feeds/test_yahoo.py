import json
import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import pytest
import yfinance
from paperdesk.feeds.yahoo import YahooFeed

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.build import build_panel
from paperdesk.market.times import DAY, HOUR

from .conftest import at, quick, recorded, rows
from .standins import Bar, ticking, wave

MONDAY = at("2024-03-04")
TUESDAY, WEDNESDAY, THURSDAY = (MONDAY + count * DAY for count in (1, 2, 3))


@pytest.fixture
def feed(web, tmp_path):
    return quick(YahooFeed, tmp_path)


def flat(label, price, volume=1000):
    return Bar(label, price, price, price, price, volume)


def days(feed, symbol="ACME", start=MONDAY, end=THURSDAY):
    return feed.bars("us", symbol, DAY, start, end)


def actions(data):
    return [(at(date), dividend, split) for _, date, dividend, split in data.actions.to_numpy()]


@pytest.mark.parametrize("ratio", [4, 10, 1.5, 7, 0.1])
def test_a_split_between_two_polls_changes_no_earlier_row(web, feed, ratio):
    web.bars["ACME", DAY] = before = [Bar(MONDAY, 497.13, 503.77, 495.01, 501.29, 1200), flat(TUESDAY, 500)]
    web.dividends["ACME"] = {TUESDAY: 0.77}
    first = days(feed)
    web.bars["ACME", DAY] = [*before, flat(WEDNESDAY, round(500 / ratio, 2))]
    web.splits["ACME"] = {WEDNESDAY: ratio}
    second = days(feed)
    assert rows(first.bars) == rows(second.bars)[:2] == rows(days(feed, end=TUESDAY).bars) == before
    assert actions(second) == [*actions(first), (WEDNESDAY, 0, ratio)] == [(TUESDAY, 0.77, 1), (WEDNESDAY, 0, ratio)]
    panel = build_panel(second, "us").bars[:, 0]
    adjusted = panel["close"] * panel["factor"]
    assert adjusted[2] == pytest.approx(adjusted[1], abs=0.05)


def test_a_listed_split_that_was_not_applied_is_not_undone(web, feed):
    web.bars["ACME", DAY] = bars = [flat(MONDAY, 100), flat(TUESDAY, 50)]
    web.splits["ACME"], web.undivided = {TUESDAY: 2}, {("ACME", DAY)}
    data = days(feed)
    assert rows(data.bars) == bars
    assert actions(data) == [(TUESDAY, 0, 2)]


def test_a_dividend_on_the_day_of_a_split_is_per_old_share(web, feed):
    web.bars["ACME", DAY] = [flat(MONDAY, 101), flat(TUESDAY, 50)]
    web.splits["ACME"], web.dividends["ACME"] = {TUESDAY: 2}, {TUESDAY: 1}
    assert actions(days(feed)) == [(TUESDAY, 1, 2)]


def test_prices_wait_for_the_first_trade_after_a_split(web, feed, set_clock):
    set_clock("2024-03-05 14:30:05")
    web.bars["ACME", DAY], web.splits["ACME"] = [flat(MONDAY, 100), flat(TUESDAY, None, 0)], {TUESDAY: 2}
    with pytest.raises(Unavailable, match="splits today"):
        days(feed)


@pytest.mark.parametrize("undivided", [(), (DAY,), (HOUR,), (DAY, HOUR)])
def test_intraday_bars_are_raw_however_yahoo_applied_the_split(web, feed, set_clock, undivided):
    set_clock("2024-03-08")
    web.bars["ACME", DAY] = [flat(MONDAY, 500), flat(TUESDAY, 125)]
    web.bars["ACME", HOUR] = bars = [flat(at("2024-03-04 14:30"), 499.5), flat(at("2024-03-05 14:30"), 125)]
    web.splits["ACME"], web.undivided = {TUESDAY: 4}, {("ACME", interval) for interval in undivided}
    data = feed.bars("us", "ACME", HOUR, MONDAY, THURSDAY)
    assert rows(data.bars) == bars
    assert actions(data) == [(TUESDAY, 0, 4)]


def test_minutes_are_paged_and_cut_to_yahoos_reach(web, feed, set_clock):
    set_clock("2024-03-22 12:00")
    web.bars["ACME", 60] = minutes = ticking("us", 60, 9000)()
    data = feed.bars("us", "ACME", 60, 0, int(time.time()))
    assert rows(data.bars) == [bar for bar in minutes if bar.time > time.time() - 29 * DAY]
    assert "only from 2024-02-22" in data.skipped[0]
    with pytest.raises(InputError, match="later span"):
        feed.bars("us", "ACME", 60, 0, at("2024-01-01"))
    with pytest.raises(InputError, match="no 4h bars"):
        feed.bars("us", "ACME", 4 * HOUR, MONDAY, THURSDAY)


@pytest.mark.parametrize(
    ("day", "first", "count"),
    [("2024-03-08", "14:30", 7), ("2024-03-11", "13:30", 7), ("2024-11-04", "14:30", 7), ("2024-11-29", "14:30", 4)],
)
def test_clock_changes_and_half_days(web, feed, set_clock, day, first, count):
    set_clock("2024-12-01")
    web.bars["ACME", HOUR] = [wave(at(day) + HOUR // 2 + hour * HOUR, HOUR) for hour in range(10, 23)]
    labels = [row[0] for row in rows(feed.bars("us", "ACME", HOUR, at(day), at(day) + DAY).bars)]
    assert labels == [at(f"{day} {first}") + hour * HOUR for hour in range(count)]


def test_a_live_tick_and_an_idle_minute_are_no_bars(web, feed, set_clock):
    set_clock("2024-03-04 14:33:30")
    opening = at("2024-03-04 14:30")
    traded = [flat(opening, 10), flat(opening + 120, 11)]
    web.bars["ACME", 60] = [traded[0], flat(opening + 60, None, 0), traded[1], flat(opening + 203, 12)]
    assert rows(feed.bars("us", "ACME", 60, opening, opening + HOUR).bars) == traded
    web.urls.clear()
    feed.bars("us", "ACME", 60, opening, opening + HOUR)
    assert sum("/chart/" in url for url in web.urls) == 1


def test_a_weekend_is_empty_but_an_unknown_symbol_is_an_error(web, feed):
    web.bars["BRK-B", DAY] = [flat(MONDAY, 400)]
    assert list(days(feed, "BRK.B").bars["symbol"]) == ["BRK.B"]
    for start in (MONDAY - 2 * DAY, MONDAY + 104 * DAY):
        empty = days(feed, "BRK.B", start, start + DAY).bars
        assert empty.empty
        assert list(empty) == ["symbol", "time", "open", "high", "low", "close", "volume"]
    with pytest.raises(InputError, match="does not know 'NOPE'"):
        days(feed, "NOPE")


def test_days_without_prices_are_a_fault(web, feed):
    web.bars["ACME", DAY] = [flat(MONDAY, None, None), flat(TUESDAY, None, None)]
    with pytest.raises(Unavailable, match="without prices"):
        days(feed)


def test_a_refused_cookie_does_not_stop_the_bars(web, feed):
    yfinance.data.YfData()._crumb = None
    web.bars["ACME", DAY], web.canned["getcrumb"] = [flat(MONDAY, 10)], (429, "Too Many Requests")
    assert len(days(feed).bars) == 1


def test_series_have_no_unfinished_day(web, feed, set_clock):
    set_clock("2024-11-29 18:10")  # a half day, ten minutes after its close
    for ticker in ("^GSPC", "^VIX", "^IRX"):
        web.bars[ticker, DAY] = [flat(at("2024-11-27"), 14.1, 0), flat(at("2024-11-29"), 13.51, 0)]
    newest = {name: feed.series(name, at("2024-11-27"), at("2024-12-31")).iloc[-1] for name in feed.series_names}
    assert list(newest["SP500"]) == ["SP500", pd.Timestamp("2024-11-29"), 13.51, pd.Timestamp("2024-11-29 18:00")]
    assert list(newest["VIX"]) == ["VIX", pd.Timestamp("2024-11-27"), 14.1, pd.Timestamp("2024-11-27 21:15")]
    assert newest["US_FED_FUNDS"]["value"] == 13.51


def test_news(web, feed):
    web.news["ACME"] = [(MONDAY, "AT&T buys <b>Acme</b>", None), (None, "Undated", ""), (MONDAY, None, "")]
    news = feed.news("us", ["ACME", "QUIET"])
    assert news.to_numpy().tolist() == [["ACME", pd.Timestamp("2024-03-04"), "AT&T buys Acme", ""]]
    web.canned["nexus"] = {"errors": [{"message": "no"}]}
    with pytest.raises(Unavailable, match="news"):
        feed.news("us", ["ACME"])


def from_recording(web, feed, name, symbol, start, end):
    web.canned["/chart/"] = recorded(f"yahoo_chart_{name}.json")
    return days(feed, symbol, at(start), at(end))


def test_recorded_dividends(web, feed):
    data = from_recording(web, feed, "AAPL_1d", "AAPL", "2000-01-01", "2030-01-01")
    assert (len(data.bars), len(data.actions)) == (127, 2)
    assert not build_panel(data, "us").defects


def test_recorded_split(web, feed):
    data = from_recording(web, feed, "NVDA_1d_split", "NVDA", "2021-07-19", "2021-07-20")
    # A tenth of the true 751.19 and 186.12: the recording ends before 2024's split, which a real request includes.
    assert list(data.bars["close"]) == [75.12, 18.61]
    assert actions(data) == [(at("2021-07-20"), 0, 4)]


def test_recorded_split_and_dividend(web, feed):
    data = from_recording(web, feed, "AAPL_1d_split_dividend", "AAPL", "2020-08-31", "2020-11-07")
    assert data.bars["close"][0] == 129.04
    assert actions(data) == [(at("2020-08-31"), 0, 4), (at("2020-11-06"), 0.205, 1)]


def test_recorded_weekend(web, feed):
    assert from_recording(web, feed, "AAPL_1m_weekend_empty", "AAPL", "2025-02-01", "2025-02-02").bars.empty


def test_recorded_live_row_of_a_foreign_listing(web, feed):
    with pytest.raises(InputError, match="not quoted in dollars"):
        from_recording(web, feed, "GS2C.DE_1d_live_row", "GS2C.DE", "2000-01-01", "2030-01-01")
    web.canned["/chart/"] = web.canned["/chart/"].replace('"EUR"', '"USD"')
    last_trade = json.loads(web.canned["/chart/"])["chart"]["result"][0]["timestamp"][-1]
    assert rows(days(feed, "GS2C.DE", 0, last_trade).bars)[-1][0] == last_trade // DAY * DAY


@pytest.mark.parametrize("refused", [["getcrumb"], ["getcrumb", "/chart/"]])
def test_the_text_of_a_429_never_becomes_the_crumb(web, tmp_path, monkeypatch, refused):
    def ask():
        return quick(YahooFeed, tmp_path).bars("us", "ACME", DAY, MONDAY, MONDAY).bars

    web.bars["ACME", DAY] = [wave(MONDAY, DAY)]
    monkeypatch.setattr(yfinance.data.YfData(), "_crumb", None)
    web.canned = dict.fromkeys(refused, (429, "Too Many Requests"))
    with suppress(Unavailable):
        ask()
    web.canned = {}
    assert len(ask()) == 1
    assert web.urls[-1].endswith("crumb=crumb")
    assert not [url for url in web.urls if "crumb=Too" in url]


def test_a_refusal_of_news_rests_no_bars(web, feed):
    web.bars["ACME", DAY], web.canned["nexus"] = [wave(MONDAY, DAY)], (429, "")
    with pytest.raises(Unavailable, match="429"):
        feed.news("us", ["ACME"])
    assert len(feed.bars("us", "ACME", DAY, MONDAY, MONDAY).bars) == 1


@pytest.mark.parametrize("status", [200, 403])
def test_the_page_for_mainland_china_is_named(web, feed, status):
    web.canned["/chart/"] = status, "<html>Yahoo's suite of services will no longer be accessible from mainland China."
    with pytest.raises(InputError, match=r"does not serve mainland China.*`proxy`"):
        feed.bars("us", "ACME", DAY, MONDAY, MONDAY)


OVERLAPPING_FIRST_CALLS = """
import threading
from concurrent.futures import ThreadPoolExecutor
from paperdesk.feeds.yahoo import YahooFeed

def hides_exceptions():
    import yfinance
    return yfinance.config.debug.hide_exceptions

def wait_for_the_other_call():
    first = arrivals.setdefault("first", threading.get_ident()) == threading.get_ident()
    both_began.wait(30)
    if not first:
        one_ended.wait(30)
    return hides_exceptions()

def call(client):
    hidden = client.call(wait_for_the_other_call)
    one_ended.set()
    return hidden

feed, arrivals, both_began, one_ended = YahooFeed(), {}, threading.Barrier(2), threading.Event()
print(*ThreadPoolExecutor(2).map(call, [feed._http, feed._news]), hides_exceptions())
"""


def test_bars_and_news_that_begin_together_share_one_patch_of_yfinance():
    """It needs a new process, in which both threads wait for the import of yfinance. No request is made."""
    result = subprocess.run([sys.executable, "-c", OVERLAPPING_FIRST_CALLS], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["False", "False", "True"]
