import json
import os
import subprocess
import sys
import time

import pytest
from paperdesk.feeds.ccxt import CcxtFeed

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Throttled, Unavailable
from paperdesk.market.times import DAY, HOUR

from .conftest import at, quick, recorded, rows
from .standins import ticking, wave

PAIR, START = "BTC/USDT", at("2024-03-01")


def feed_of(exchange):
    feed = quick(CcxtFeed, exchange=exchange)
    feed._client.rateLimit = 0  # Kraken's would add a second to each request
    return feed


def hours(*numbers):
    return [wave(START + number * HOUR, HOUR) for number in numbers]


def fetch(feed, count=10, symbol=PAIR):
    return feed.bars("crypto", symbol, HOUR, START, START + (count - 1) * HOUR)


@pytest.mark.parametrize(
    ("exchange", "step", "minimum"), [("binance", 1e-5, 5), ("okx", 1e-8, -1), ("coinbase", 1e-8, 1)]
)
def test_paging_crosses_empty_and_short_pages(web, exchange, step, minimum):
    web.bars[PAIR, HOUR] = hours(*range(400, 700), *range(1500, 2600))
    web.page_size = 250
    data = fetch(feed_of(exchange), 2500)
    assert rows(data.bars) == hours(*range(400, 700), *range(1500, 2500))
    assert data.bars["time"].dtype == "datetime64[s]"
    assert data.securities[["symbol", "step", "min_notional"]].fillna(-1).to_numpy().tolist() == [[PAIR, step, minimum]]


@pytest.mark.parametrize(
    ("exchange", "fee"), [("binance", 0.001), ("okx", 0.0015), ("kraken", 0.0026), ("coinbase", 0.012)]
)
def test_each_exchange_gives_its_own_fee(web, set_clock, exchange, fee):
    set_clock("2024-03-02")
    web.bars[PAIR, HOUR] = hours(*range(10))
    assert fetch(feed_of(exchange)).securities["taker_fee"].tolist() == [fee]


def test_kraken_reports_its_shortfall(web, set_clock):
    set_clock("2024-06-01 12:00:30")
    web.bars[PAIR, 60] = ticking("crypto", 60, 2000)
    feed, now = feed_of("kraken"), int(time.time())
    data = feed.bars("crypto", PAIR, 60, now - 2000 * 60, now)
    assert rows(data.bars) == web.bars_of(PAIR, 60)[-720:]
    assert "keeps 1m bars only from 2024-06-01T00:00" in data.skipped[0]
    assert sum("OHLC" in url for url in web.urls) == 1
    with pytest.raises(InputError, match="later span"):
        fetch(feed)


def test_a_finished_last_candle_is_kept_and_repeats_are_not(web, set_clock):
    set_clock("2024-03-01 02:02")
    first, second = hours(0, 1)
    web.bars[PAIR, HOUR] = [first, second._replace(volume=2.7), second]
    assert rows(fetch(feed_of("binance")).bars) == [first, second]


def test_a_span_without_candles_has_the_columns(web):
    web.bars[PAIR, HOUR] = []
    bars = fetch(feed_of("binance")).bars
    assert bars.empty
    assert list(bars) == ["symbol", "time", "open", "high", "low", "close", "volume"]


def test_intervals_need_no_request(web):
    assert feed_of("kraken").intervals[HOUR] == 720 * HOUR
    assert feed_of("binance").intervals[DAY] is None
    with pytest.raises(InputError, match=r"coinbase has no 4h bars\. Choose from 1m"):
        feed_of("coinbase").bars("crypto", PAIR, 4 * HOUR, START, START + DAY)
    assert not web.requests


def test_unknown_names_get_a_suggestion(web):
    web.bars[PAIR, HOUR] = []
    with pytest.raises(InputError, match="Did you mean 'BTC/USDT'"):
        fetch(feed_of("binance"), symbol="BTC/USTD")
    with pytest.raises(InputError, match="Did you mean 'binance'"):
        feed_of("binanse")


@pytest.mark.parametrize("reply", ["<html></html>", [[None] * 6], [[START * 1000, *[None] * 5]], '[[1, "2"'])
def test_unreadable_candles_are_not_an_empty_span(web, reply):
    web.bars[PAIR, HOUR], web.canned["klines"] = [], reply
    with pytest.raises(Unavailable):
        fetch(feed_of("binance"))


def test_a_refusal_in_the_body_is_throttling(web):
    web.bars[PAIR, HOUR], web.canned["candles"] = [], {"code": "50011", "msg": "Too Many Requests", "data": []}
    with pytest.raises(Throttled):
        fetch(feed_of("okx"))


def test_a_subprocess_reaches_the_stand_ins(web):
    script = "import requests; print(requests.get('https://news.invalid/feed').text)"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | web.environment(), capture_output=True)
    assert b"<rss" in done.stdout
    assert web.requests["rss"] == 1


@pytest.mark.parametrize(
    ("name", "interval", "missing"),
    [("binance_klines_BTCUSDT_1d_2019.json", DAY, 0), ("binance_klines_BTCUSDT_1h_2020_gap.json", HOUR, 3)],
)
def test_recorded_binance(web, name, interval, missing):
    web.canned = {"exchangeInfo": recorded("binance_exchangeInfo.json"), "klines": recorded(name)}
    candles = [(row[0] // 1000, *map(float, row[1:6])) for row in json.loads(web.canned["klines"])]
    feed, first, last = feed_of("binance"), candles[0][0], candles[-1][0]
    data = feed.bars("crypto", PAIR, interval, first, last)
    assert rows(data.bars) == candles
    assert (last - first) // interval + 1 - len(candles) == missing
    assert data.securities["step"].item() == 1e-5
    delisted = next(name for name, pair in feed._client.markets.items() if not pair["active"])
    assert "no longer trades" in feed.bars("crypto", delisted, interval, first, last).skipped[0]


def test_recorded_kraken(web, set_clock):
    web.canned = {name: recorded(f"kraken_{name}.json") for name in ("AssetPairs", "Assets")}
    web.canned["OHLC"] = recorded("kraken_OHLC_XBTUSDT_1m.json")
    set_clock("2025-11-11 00:17:30")
    data = feed_of("kraken").bars("crypto", PAIR, 60, 0, int(time.time()))
    assert len(data.bars) == 720
    assert (data.bars["volume"] == 0).sum() == 215
    assert data.securities["min_notional"].item() == 0.5


def test_recorded_okx(web, set_clock):
    web.canned = {"instruments": recorded("okx_instruments_spot.json"), "candles": recorded("okx_candles_1m.json")}
    set_clock("2026-10-05")
    bars = feed_of("okx").bars("crypto", "BTC/USD", 60, 1791137460, 1791137520).bars
    assert list(bars["volume"]) == [0.06891249, 0.02533702]


def test_recorded_coinbase(web):
    web.canned = {"candles": recorded("coinbase_candles_1h.json"), "products": recorded("coinbase_products.json")}
    data = feed_of("coinbase").bars("crypto", "BTC/USD", HOUR, 1712188800, 1712192400)
    assert list(data.bars["close"]) == [66314.59, 66181.6]
    assert data.securities["min_notional"].item() == 1


class Sent(BaseException):
    """Carries the request that a client was about to send past every handler."""


def described(exchange):
    """Returns the feed with a client that sends nothing, or None if the feed refuses the exchange at once."""

    def intercept(url, method="GET", headers=None, body=None):
        raise Sent(f"{url} {body}")

    feed = quick(CcxtFeed, exchange=exchange)
    try:
        feed._client.enableRateLimit, feed._client.fetch = False, intercept
    except InputError as error:
        assert "has no spot candles" in str(error)
        return None
    return feed


def give_pair(feed, **facts):
    ids = {"id": "1", "baseId": "BTC", "quoteId": "USDT", "numericId": 1, "stock": False, "info": {}}
    pair = {"symbol": PAIR, "base": "BTC", "quote": "USDT", "type": "spot", "spot": True, "active": True}
    feed._client.set_markets([feed._client.safe_market_structure(pair | ids | facts)])
    feed._markets_day = int(time.time()) // DAY


def first_request(feed, bars_ago=50):
    """Returns the request, or else the refusal."""
    interval = min(feed.intervals, key=lambda interval: abs(interval - HOUR))
    start = (int(time.time()) // interval - bars_ago) * interval
    with pytest.raises((Sent, InputError)) as caught:
        feed.bars("crypto", PAIR, interval, start, start + 9 * interval)
    return caught.value


def test_every_exchange_asks_for_its_span_or_declares_its_reach_or_is_refused(set_clock):
    import ccxt

    set_clock("2024-06-01 12:10")
    refused = set()
    for name in ccxt.exchanges:
        if (feed := described(name)) is None:
            continue
        markets = first_request(feed)
        give_pair(feed)
        earlier, later = first_request(feed, 50), first_request(feed, 30)
        if refusal := next((each for each in (markets, earlier) if isinstance(each, InputError)), None):
            assert "Choose another exchange" in str(refusal)
            refused.add(name)
        elif str(earlier) == str(later):
            assert all(feed.intervals.values()), f"{name} ignores the start, so its older history would be missing"
    assert "alpaca" in refused
    assert not refused & {"backpack", "binance", "bitfinex", "bithumb", "bybit", "gate", "htx", "kucoin", "phemex"}


def test_htx_keeps_its_own_form_of_the_option_for_spot_markets():
    assert described("htx")._client.options["fetchMarkets"]["types"] == {
        "spot": True,
        "linear": False,
        "inverse": False,
    }


@pytest.mark.parametrize(("exchange", "fact"), [("bitfinex", "step"), ("bithumb", "tick"), ("weex", "taker_fee")])
def test_significant_digits_and_a_fee_in_percent_are_not_taken_as_they_stand(set_clock, exchange, fact):
    set_clock("2024-03-02")
    feed = described(exchange)
    give_pair(feed, precision={"amount": 8, "price": 5})
    feed._client.fetch_ohlcv = lambda *question: []
    assert fetch(feed).securities[fact].isna().item()
