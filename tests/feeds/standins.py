"""One loopback server that answers as Yahoo, the A-share sources, four exchanges and an RSS site, and one as baostock.

with StandIns() as web:  # from here on, this process's requests go to it
    web.bars["BTC/USDT", 60] = ticking("crypto", 60)
    web.faults["binance"] = 500
    subprocess.run(command, env=os.environ | web.environment())
"""

import json
import math
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

from . import seam
from .sites import baostock, china, exchanges, rss, yahoo

# A part of the host's name: the service, its feed and what answers. Any other host is an RSS site.
SITES = {
    "yahoo": ("yahoo", "yahoo", yahoo.answer),
    "binance": ("binance", "ccxt", exchanges.binance),
    "okx": ("okx", "ccxt", exchanges.okx),
    "kraken": ("kraken", "ccxt", exchanges.kraken),
    "coinbase": ("coinbase", "ccxt", exchanges.coinbase),
    "datacenter-web.eastmoney": ("datacenter", "akshare", china.datacenter),
    "eastmoney": ("eastmoney", "akshare", china.eastmoney),
    "sina": ("sina", "akshare", china.sina),
    "qq.com": ("tencent", "akshare", china.tencent),
    "gtimg": ("tencent", "akshare", china.tencent),
    "csindex": ("csindex", "akshare", china.csindex),
    "safe.gov": ("safe", "akshare", china.safe),
    "": ("rss", "rss", rss.answer),
}


class Bar(NamedTuple):
    """Raw, in shares or coins, and labelled as paperdesk labels it. Each site restates it in its own way."""

    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float


class Request(NamedTuple):
    path: str
    query: dict
    body: str


def wave(label, interval):
    """A bar that depends on its label alone."""
    first, last = (round(100 + 5 * math.sin((label // interval + step) / 3), 2) for step in (0, 1))
    return Bar(label, first, round(max(first, last) + 0.1, 2), round(min(first, last) - 0.1, 2), last, 1e6)


def ticking(market, interval, count=300):
    """For `StandIns.bars`: the last `count` bars that have opened, the running one with half its volume."""
    calendar = calendar_of(market)

    def bars():
        now = time.time()
        labels = calendar.labels(calendar.back(now, count, interval) // DAY, int(now) // DAY, interval)
        labels = labels[labels <= now][-count - 1 :]
        return [
            wave(int(label), interval)._replace(volume=1e6 if close <= now else 5e5)
            for label, close in zip(labels, calendar.closes(labels, interval), strict=True)
            if calendar.opens(label, interval) <= now
        ][-count:]

    return bars


class StandIns:
    """Set its attributes at any time. Days are labels: seconds at midnight UTC."""

    def __init__(self):
        self.bars = {}  # (symbol, interval): a list of Bar, or a function giving one; also ^GSPC or 000300.SH
        self.splits = {}  # symbol: {day: new shares per old}
        self.dividends = {}  # symbol: {day: cash per share}
        self.factors = {}  # A-share: {day: Sina's cumulative factor}
        self.news = {}  # symbol: [(time, headline, body)], for Yahoo and Eastmoney
        self.rss = []  # (time, headline, body)
        self.st, self.suspended = set(), set()
        self.members = {}  # "000300": [symbol]
        self.listings = {}  # A-share: (listed, delisted or None); by default its first bar's day, and None
        self.past_members = {}  # "000905": {day: [symbol] from that day on}, for baostock
        self.references = {}  # A-share: {day: the reference price}, for an action that no list has
        self.published_until = {}  # baostock, sina, tencent or eastmoney: the newest day of which it has bars
        self.macro = {}  # M1, M2, CPI, LPR, LOAN or USDCNY: {day: value}
        self.undivided = set()  # (symbol, interval) whose splits Yahoo lists but does not apply
        self.page_size = 10_000  # the most candles in a reply
        self.faults = {}  # service or feed: an HTTP status, "html", "hang", "drip", "drop" or "cut"
        self.canned = {}  # part of a URL: the reply's body, or (status, body)
        self.requests = Counter()  # by service and by feed
        self.urls = []

    def __enter__(self):
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.web = self
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        self._folder = Path(tempfile.mkdtemp(prefix="standins-"))
        shutil.copy(seam.__file__, self._folder / "sitecustomize.py")
        os.environ[seam.ADDRESS] = self.address = f"127.0.0.1:{self._server.server_port}"
        self._baostock = baostock.serve(self)
        os.environ[seam.BAOSTOCK_PORT] = str(self._baostock.server_address[1])
        seam.install()
        return self

    def __exit__(self, *error):
        del os.environ[seam.ADDRESS], os.environ[seam.BAOSTOCK_PORT]

        self._closing.set()
        for server in (self._server, self._baostock):
            server.shutdown()
            server.server_close()
        shutil.rmtree(self._folder)

    def environment(self):
        """The variables that send a Python subprocess's requests here."""
        path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        port = str(self._baostock.server_address[1])
        return {seam.ADDRESS: self.address, seam.BAOSTOCK_PORT: port, "PYTHONPATH": path}

    def symbols(self):
        return sorted({symbol for symbol, _ in list(self.bars)})

    def bars_of(self, symbol, interval):
        bars = self.bars.get((symbol, interval), [])
        return [Bar(*bar) for bar in (bars() if callable(bars) else bars)]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web, url = self.server.web, urlsplit(f"/{self.path}")
        service, feed, answer = next(site for part, site in SITES.items() if part in url.netloc)
        web.requests.update({service, feed})
        web.urls.append(unquote(self.path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fault = web.faults.get(service) or web.faults.get(feed)
        with suppress(ConnectionError):  # the client has given up
            if fault:
                self._fail(fault)
                return
            canned = [reply for part, reply in web.canned.items() if part in unquote(self.path)]
            request = Request(unquote(url.path), dict(parse_qsl(url.query)), body)
            reply = canned[0] if canned else answer(web, request)
            self._reply(*(reply if isinstance(reply, tuple) else (200, reply)))

    do_POST = do_GET

    def _fail(self, fault):
        closing = self.server.web._closing
        if isinstance(fault, int):
            self._reply(fault, "words of the reply's body")
        elif fault == "html":
            self._reply(200, "<html><body>words of the reply's body</body></html>")
        elif fault == "hang":
            closing.wait(600)
        elif fault in ("drip", "cut"):
            self._reply(200, "[", length=100_000)
            while fault == "drip" and not closing.wait(0.02):
                self.wfile.write(b" ")
        else:
            assert fault == "drop", fault

    def _reply(self, status, body, length=None):
        body = body if isinstance(body, str | bytes) else json.dumps(body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *message):
        pass
