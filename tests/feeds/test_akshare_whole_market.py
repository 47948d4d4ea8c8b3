"""The daily top-up of many stocks from the whole market's closing quotes."""

import pandas as pd
import pytest
from paperdesk.feeds.akshare.feed import AkshareFeed
from paperdesk.feeds.akshare.market import QUOTE_SOURCES, WholeMarket

from paperdesk.fetching.gate import FAILURES_TO_OPEN
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.times import DAY

from .conftest import at, quick, rows
from .standins import Bar

MONDAY = at("2024-03-04")
TUESDAY, WEDNESDAY, THURSDAY = (MONDAY + days * DAY for days in range(1, 4))
BANK, STAR = "000001.SZ", "688981.SH"


def closing_at(*prices):
    return [Bar(MONDAY + day * DAY, p - 0.1, p + 0.2, p - 0.3, p, 123_400) for day, p in enumerate(prices) if p]


@pytest.fixture
def top_up(web, set_clock, tmp_path, monkeypatch):
    """Asks a newly started feed on the evening of a day. It has fetched BANK and STAR on Tuesday."""
    monkeypatch.setattr("paperdesk.feeds.cn_common.caching.FEW_SYMBOLS", 0)

    def on(day, symbol=BANK, hour="08:00"):
        set_clock(f"{pd.Timestamp(day, unit='s'):%F} {hour}")
        web.urls.clear()
        return quick(AkshareFeed, tmp_path).bars("cn", symbol, DAY, MONDAY, day)

    for symbol in (BANK, STAR):
        web.bars[symbol, DAY] = closing_at(10, 11, 12, 13)
        on(TUESDAY, symbol)
    return on


def asked_alone(web):
    return any("kline/get" in url for url in web.urls)


@pytest.mark.parametrize("symbol", [BANK, STAR])
@pytest.mark.parametrize("sina_until", [THURSDAY, TUESDAY])
def test_quotes_give_the_bars_that_a_request_for_the_stock_gives(web, top_up, symbol, sina_until):
    web.published_until["sina"], web.st = sina_until, {BANK}
    top_up(WEDNESDAY, symbol)
    extended = top_up(THURSDAY, symbol).bars
    assert not asked_alone(web)
    assert any("qt.gtimg" in url for url in web.urls) == (sina_until == TUESDAY)
    own = quick(AkshareFeed).bars("cn", symbol, DAY, MONDAY, THURSDAY).bars
    pd.testing.assert_frame_equal(extended.drop(columns="pre_close"), own, check_exact=True)
    assert list(extended["pre_close"][2:]) == [11, 12]


def test_a_dividend_comes_from_the_days_list(web, top_up):
    web.dividends[BANK] = {WEDNESDAY: 1}
    for day in (WEDNESDAY, WEDNESDAY, THURSDAY):
        data = top_up(day)
        assert not asked_alone(web)
        assert data.actions.to_numpy().tolist() == [[BANK, pd.Timestamp("2024-03-06"), 1, 1]]
    assert list(data.bars["adj_factor"]) == [1, 1, 1.1, 1.1]


def test_a_reference_price_that_no_dividend_explains_sends_for_the_factors(web, top_up):
    web.references[BANK], web.factors[BANK] = {WEDNESDAY: 10}, {WEDNESDAY: 1.1}
    assert list(top_up(WEDNESDAY).bars["adj_factor"]) == [1, 1, 1.1]
    assert asked_alone(web)


def test_a_missed_day_is_not_left_as_a_gap(web, top_up):
    web.bars[BANK, DAY] = closing_at(10, 11, 11, 11)
    assert rows(top_up(THURSDAY).bars) == closing_at(10, 11, 11, 11)


def test_a_suspended_stock_costs_no_request_until_it_trades_again(web, top_up):
    web.bars[BANK, DAY], web.dividends[BANK] = closing_at(10, 11, None, 10), {WEDNESDAY: 1}
    assert rows(top_up(WEDNESDAY).bars) == closing_at(10, 11)
    assert not asked_alone(web)
    data = top_up(THURSDAY)
    assert (rows(data.bars), len(data.actions)) == (closing_at(10, 11, None, 10), 1)


def test_quotes_of_an_earlier_day_are_not_taken_for_todays(web, top_up):
    web.bars[BANK, DAY] = closing_at(11, 11, 12)
    web.published_until = {"sina": TUESDAY, "tencent": TUESDAY}
    data = top_up(WEDNESDAY)
    assert rows(data.bars) == closing_at(11, 11, 12)
    assert "each stock is asked for by itself" in data.skipped[0]


def test_the_last_stock_list_serves_when_todays_fails(web, top_up):
    top_up(WEDNESDAY)
    web.canned["getBoardRankList"] = 500, ""
    assert rows(top_up(THURSDAY).bars) == closing_at(10, 11, 12, 13)
    assert not asked_alone(web)


def test_quotes_are_not_asked_for_while_the_market_is_open(web, top_up):
    top_up(WEDNESDAY, hour="03:00")
    assert asked_alone(web)
    assert not any("list=" in url for url in web.urls)


def test_a_page_that_keeps_failing_does_not_cost_every_stock_the_pages_before_it(web, top_up, monkeypatch):
    for source, quote_format in QUOTE_SOURCES.items():
        monkeypatch.setitem(QUOTE_SOURCES, source, quote_format._replace(page_size=1))
    web.canned = {"list=sh688981": (500, ""), "q=sh688981": (500, "")}
    market = WholeMarket(AkshareFeed.Params(pause=0), None)
    for _ in range(FAILURES_TO_OPEN + 1):
        web.urls.clear()
        with pytest.raises(Unavailable, match="HTTP 500"):
            market.quotes(TUESDAY)
    assert not web.urls
