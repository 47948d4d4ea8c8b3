"""baostock's protocol over TCP, as its client writes and reads it.

`web.faults` takes, under "baostock" or a query's name: an error code, "hang", "drip", "drop", "cut" or "html".
Under "baostock page 2" it takes the same for second pages.
"""

import json
import threading
import time
import zlib
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pandas as pd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY

from .china import _amount, _day, bars_before, is_st, published, reference

SPLIT, END, HEADER = "\1", b"<![CDATA[]]>\n", 21
# The type of the reply to each request whose reply is compressed.
COMPRESSED = {"95": "96", "98": "99", "9A": "9B"}
DAILY = "date,code,open,high,low,close,preclose,volume,amount,adjustflag,turn,tradestatus,pctChg,isST"
INDEXES = {"query_sz50_stocks": "000016", "query_hs300_stocks": "000300", "query_zz500_stocks": "000905"}


def serve(web):
    server = ThreadingTCPServer(("127.0.0.1", 0), _Handler)
    server.web, server.daemon_threads = web, True
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    return server


class _Handler(StreamRequestHandler):
    timeout = 30

    def handle(self):
        web, logged_in = self.server.web, False
        with suppress(OSError):  # the client has given up, or has gone quiet
            while line := self.rfile.readline().decode().rstrip("\n"):
                message, _, checksum = line.rpartition(SPLIT)
                assert int(checksum) == zlib.crc32(message.encode())
                kind, (query, user, *arguments) = message.split(SPLIT)[1], message[HEADER:].split(SPLIT)
                web.requests.update(["baostock", query])
                logged_in |= query == "login"
                fault = web.faults.get("baostock") or web.faults.get(query) or (None if logged_in else "10001001")
                fault = fault or (arguments[0] == "2" and web.faults.get("baostock page 2"))
                if not fault:
                    self._reply(
                        COMPRESSED.get(kind, "01"), ["0", "success", query, user, *_answer(web, query, arguments)]
                    )
                elif fault.isdecimal():
                    self._reply("04", [fault, "words of the reply's body"])
                else:
                    self._fail(fault)
                    return

    def _reply(self, kind, parts):
        body = SPLIT.join(parts).encode()
        body = zlib.compress(body) if kind in COMPRESSED.values() else body
        self.wfile.write(f"00.9.40{SPLIT}{kind}{SPLIT}{len(body):010}".encode() + body + f"{SPLIT}0".encode() + END)

    def _fail(self, fault):
        closing = self.server.web._closing
        if fault == "hang":
            closing.wait(30)
        elif fault == "html":
            self.wfile.write(b"<html><body>words of the reply's body</body></html>" + END)
        elif fault in ("drip", "cut"):
            self.wfile.write(b"00.9.40")
            while fault == "drip" and not closing.wait(0.02):
                self.wfile.write(b" ")
        else:
            assert fault == "drop", fault


def _answer(web, query, arguments):
    """The parts of a reply's body after the user's name."""
    if query == "login":
        return []
    if query.startswith("query_daily_history_k"):
        kind, day = "1" if query.endswith("AStock") else "5", _label(arguments[0])
        symbols = [] if "whole market" in web.canned else [each for each in web.symbols() if _kind(each) == kind]
        return [_record([row for each in symbols for row in _rows(web, each, DAILY, day, day)]), DAILY]
    page, size, *question = arguments
    if query == "query_history_k_data_plus":
        code, fields, first, last, frequency, adjustment = question
        assert (frequency, adjustment) == ("d", "3")
        rows, after = _rows(web, _symbol(code), fields, _label(first), _label(last)), question
    else:
        rows, fields = _listed(web, query, question)
        after = [*question, fields]
    return [page, size, _record(rows[(int(page) - 1) * int(size) : int(page) * int(size)]), *after]


def _listed(web, query, question):
    if query == "query_stock_basic":
        rows = [
            [_code(symbol), "名", _day(listed), _day(ended) if ended else "", _kind(symbol), "0" if ended else "1"]
            for symbol in web.symbols()
            for listed, ended in [_listing(web, symbol)]
        ]
        return rows, "code,code_name,ipoDate,outDate,type,status"
    if query == "query_dividend_data":
        code, year, year_type = question
        assert year_type == "operate"
        cash, splits = (table.get(_symbol(code), {}) for table in (web.dividends, web.splits))
        rows = [
            [code, _day(day), str(cash.get(day, "")), "0.000000", f"{splits[day] - 1:.6f}" if day in splits else ""]
            for day in {*cash, *splits}
            if _day(day).startswith(year)
        ]
        return rows, "code,dividOperateDate,dividCashPsBeforeTax,dividStocksPs,dividReserveToStockPs"
    lists = web.past_members.get(INDEXES[query], {})
    day = max((day for day in lists if day <= _label(question[0])), default=min(lists, default=0))
    return [[_day(day), _code(symbol), "名"] for symbol in lists.get(day, [])], "updateDate,code,code_name"


def _rows(web, symbol, fields, first, last):
    """A row for each session of the listing. A suspended one repeats the reference price."""
    bars = published(web, "baostock", symbol)
    if not bars:
        return []
    listed, ended = _listing(web, symbol)
    last = min(last, ended or last, web.published_until.get("baostock", time.time() - 9.5 * 3600))
    by_day, rows = {bar.time: bar for bar in bars[len(bars_before(bars, first)) :]}, []
    for day in calendar_of("cn").labels(max(first, listed) // DAY, int(last) // DAY, DAY).tolist():
        if f"{symbol} {_day(day)}" in web.canned:  # the row is missing
            continue
        price, bar = reference(web, symbol, bars, day), by_day.get(day)
        values = {"date": _day(day), "code": _code(symbol), "preclose": price, "isST": int(is_st(web, symbol, day))}
        if bar:
            values |= bar._asdict() | {"amount": _amount(bar), "tradestatus": 1}
        else:
            values |= dict.fromkeys(["open", "high", "low", "close"], price) | {"tradestatus": 0}
        rows.append([str(values.get(name, "")) for name in fields.split(",")])
    return rows


def _listing(web, symbol):
    return web.listings.get(symbol) or (web.bars_of(symbol, DAY)[0].time, None)


def _kind(symbol):
    return "2" if symbol.startswith("000") and symbol.endswith("SH") else "5" if symbol[0] in "15" else "1"


def _record(rows):
    return json.dumps({"record": rows})


def _label(text):
    return int(pd.Timestamp(text).timestamp())


def _code(symbol):
    return f"{symbol[-2:].lower()}.{symbol[:6]}"


def _symbol(code):
    return f"{code[3:]}.{code[:2].upper()}"
