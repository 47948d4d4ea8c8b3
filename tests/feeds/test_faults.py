"""Every feed meets every fault in the same way."""

import os
import threading
import time
import traceback
from functools import partial

import curl_cffi.requests
import pytest
import requests
from akshare.utils.tqdm import get_tqdm
from paperdesk.feeds.akshare.feed import AkshareFeed
from paperdesk.feeds.ccxt import CcxtFeed
from paperdesk.feeds.rss import RssFeed
from paperdesk.feeds.yahoo import YahooFeed
from yfinance.data import YfData

from paperdesk.errors import InputError
from paperdesk.fetching.gate import RETRY_WAIT
from paperdesk.fetching.remote import Throttled, Unavailable
from paperdesk.market.times import DAY
from paperdesk.settings import validated

from .conftest import at, quick
from .socks_proxy import socks_proxy
from .standins import wave

MONDAY = at("2024-03-04")
FEEDS = ["yahoo", "akshare", "ccxt", "rss"]
URL = "https://me:hunter2@news.invalid/hunter2?token=hunter2"


@pytest.fixture
def question(web, tmp_path):
    def of(name, **params):
        """Gives one row when all is well."""
        if name == "rss":
            web.rss = [(MONDAY, "ACME rises", "")]
            return partial(quick(RssFeed, urls=[URL], **params).news, "us", ["ACME"])
        feed_cls = {"yahoo": YahooFeed, "akshare": AkshareFeed, "ccxt": CcxtFeed}[name]
        ((market, symbol),) = feed_cls.probe_symbols.items()
        web.bars[symbol, DAY], feed = [wave(MONDAY, DAY)], quick(feed_cls, tmp_path, **params)
        return lambda: feed.bars(market, symbol, DAY, MONDAY, MONDAY).bars

    return of


def failure(ask, error_cls):
    with pytest.raises(error_cls) as caught:
        ask()
    printed = "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in ("hunter2", "words of the reply", "://") if secret in printed]
    return caught.value


@pytest.mark.parametrize("name", FEEDS)
@pytest.mark.parametrize(
    ("fault", "cause"), [(500, "HTTP 500"), ("html", "HTTP 200"), ("drop", "dropped"), ("cut", "dropped")]
)
def test_a_passing_fault_is_not_remembered(web, question, name, fault, cause):
    ask, web.faults[name] = question(name), fault
    assert cause in str(failure(ask, Unavailable))
    web.faults.clear()
    assert len(ask()) == 1


@pytest.mark.parametrize("name", FEEDS)
@pytest.mark.parametrize(("status", "error_cls"), [(429, Unavailable), (418, Unavailable), (451, InputError)])
def test_a_refusal_is_not_asked_again(web, question, name, status, error_cls):
    ask = question(name)
    ask()  # Yahoo's handshake, which an earlier test may or may not have left in place
    web.requests.clear()
    web.faults[name] = status
    error = failure(ask, error_cls)
    assert f"HTTP {status}" in str(error)
    assert isinstance(error, Throttled) == (status != 451 and name != "akshare")  # which sums up three sources
    made = web.requests[name]
    assert "tried again at" in str(failure(ask, error_cls))
    assert web.requests[name] == made <= 3


@pytest.mark.parametrize("name", FEEDS)
@pytest.mark.parametrize("fault", ["hang", "drip"])
def test_a_hang_ends(web, question, name, fault):
    question(name)()  # the imports
    ask, web.faults[name], began = question(name, timeout=0.06), fault, time.monotonic()
    assert "did not answer within 0.06 s" in str(failure(ask, Unavailable))
    assert time.monotonic() - began < 5
    for thread in threading.enumerate():
        if thread.name.startswith("request to"):
            thread.join(2)
            assert not thread.is_alive()


@pytest.mark.parametrize("name", FEEDS)
def test_a_call_leaves_the_libraries_as_it_found_them(web, question, name):
    def patched_in_calls():
        return requests.Session.request, curl_cffi.requests.Session.request, YfData.cache_get, get_tqdm.__defaults__

    before = patched_in_calls()
    question(name)()
    assert patched_in_calls() == before


def test_requests_within_one_call_are_paced(web, question):
    question("ccxt")()
    ask, began = question("ccxt", pause=0.3), time.monotonic()
    ask()
    assert time.monotonic() - began >= 0.3


def test_real_retries_are_soon_over_and_silent(web, question, monkeypatch):
    ask, web.faults["rss"], began = question("rss"), 500, time.monotonic()
    monkeypatch.setattr("paperdesk.fetching.gate.RETRY_WAIT", RETRY_WAIT)
    failure(ask, Unavailable)
    assert web.requests["rss"] == 3
    assert 0.75 <= time.monotonic() - began < 4


@pytest.mark.parametrize("name", FEEDS)
@pytest.mark.parametrize("given_by", ["key", "variable"])
def test_every_request_goes_through_a_socks_proxy(web, question, monkeypatch, name, given_by):
    for variable in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    with socks_proxy(int(web.address.partition(":")[2])) as proxy:
        address = f"socks5h://127.0.0.1:{proxy.server_address[1]}"
        if given_by == "variable":
            monkeypatch.setenv("ALL_PROXY", address)
        assert len(question(name, proxy=address if given_by == "key" else None)()) == 1
    assert proxy.connections == len(web.urls)


def test_a_proxy_that_is_no_address_is_refused_without_its_password():
    with pytest.raises(InputError, match="socks5h://HOST:PORT") as caught:
        validated(YahooFeed.Params, {"proxy": "me:hunter2@localhost:1080"}, "feeds.yahoo")
    assert "hunter2" not in str(caught.value)
