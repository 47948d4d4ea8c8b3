import io
import json
import math
import re
import time
from bisect import bisect_left
from urllib.parse import parse_qsl, quote

import pandas as pd

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, utc_datetime

NO_ROWS = {"result": None, "success": False, "code": 9201}


def _day(label):
    return f"{utc_datetime(label):%Y-%m-%d}"


def _beijing(seconds):
    return f"{utc_datetime(seconds + 8 * HOUR):%Y-%m-%d %H:%M:%S}"


def _amount(bar):
    """The bar's own, if it has one."""
    return bar.volume and getattr(bar, "amount", round(bar.volume * (bar.high + bar.low) / 2))


def _symbol(prefixed):
    return f"{prefixed[2:]}.{prefixed[:2].upper()}"


def published(web, source, symbol):
    return bars_before(web.bars_of(symbol, DAY), web.published_until.get(source, math.inf) + 1)


def bars_before(bars, label):
    return bars[: bisect_left(bars, (label,))]


def is_st(web, symbol, day=None):
    """`web.st` holds symbols that always are, and pairs of a symbol and a day."""
    return symbol in web.st or (symbol, day or (time.time() + 8 * HOUR) // DAY * DAY) in web.st


def reference(web, symbol, bars, day):
    """The last close before the day, less the actions since."""
    before = bars_before(bars, day) or bars[:1]
    price, cash, splits = before[-1].close, web.dividends.get(symbol, {}), web.splits.get(symbol, {})
    for ex_date in sorted({*cash, *splits}):
        if before[-1].time < ex_date <= day:
            price = round((price - cash.get(ex_date, 0)) / splits.get(ex_date, 1), 2)
    return web.references.get(symbol, {}).get(day, price)


def _kline(stamp, bar, fields):
    values = [stamp, bar.open, bar.close, bar.high, bar.low, round(bar.volume / 100), _amount(bar), 0, 0, 0, 0]
    return ",".join(map(str, values[:fields]))


def eastmoney(web, request):
    query = request.query
    if request.path.endswith("clist/get"):
        names = ["f2", "f3", *(f"x{i}" for i in range(8)), "f12", *(f"y{i}" for i in range(19))]
        flagged = [symbol for symbol in web.symbols() if is_st(web, symbol)]
        rows = [dict.fromkeys(names, 1) | {"f12": symbol[:6]} for symbol in [*flagged, "600001.SH"]]
        return {"data": {"total": len(rows), "diff": rows}}
    if request.path.endswith("jsonp"):
        code = json.loads(query["param"])["keyword"]
        items = [
            {"date": at and _beijing(at), "mediaName": "报", "code": "1", "title": headline, "content": body}
            for symbol, news in web.news.items()
            for at, headline, body in news
            if symbol[:6] == code
        ]
        return f"{query['cb']}({json.dumps({'result': {'cmsArticleWebOld': items}})})"
    market, code = query["secid"].split(".")
    symbol = f"{code}.{'SH' if market == '1' else 'BJ' if code[0] in '489' else 'SZ'}"
    if symbol not in web.symbols():
        return {"rc": 100, "data": None}
    if request.path.endswith("trends2/get"):
        return {"data": {"trends": list(_trends(web.bars_of(symbol, 60)))}}
    fields = min(len(query["fields2"].split(",")), 11)
    if query["klt"] == "101":
        days = published(web, "eastmoney", symbol)
        days = [bar for bar in days if query["beg"] <= f"{utc_datetime(bar.time):%Y%m%d}" <= query["end"]]
        return {"data": {"klines": [_kline(_day(bar.time), bar, fields) for bar in days]}}
    interval = int(query["klt"]) * 60
    lines = [_kline(_beijing(bar.time + interval)[:16], bar, fields) for bar in web.bars_of(symbol, interval)]
    return {"data": {"klines": lines}}


def _trends(bars):
    """The opening auction has a row of its own, and earlier days have no opens."""
    for bar in bars:
        rows = [(bar.time + 60, bar)]
        if _beijing(bar.time).endswith("09:30:00"):
            auction = bar._replace(high=bar.open, low=bar.open, close=bar.open, volume=100)
            rows = [(bar.time, auction), (bar.time + 60, bar._replace(open=bar.close, volume=bar.volume - 100))]
        for stamp, row in rows:
            is_today = bar.time // DAY == time.time() // DAY
            yield _kline(_beijing(stamp)[:16], row if is_today else row._replace(open=0), 8)


def datacenter(web, request):
    report, macro = request.query["reportName"], web.macro
    if report == "RPT_SHAREBONUS_DET":
        wanted = re.search(r"[\d-]{6,}", request.query["filter"])[0]  # a code or an ex-date
        ex_date = "-" in wanted and pd.Timestamp(wanted).timestamp()
        rows = [
            {
                "SECURITY_CODE": symbol[:6],
                "EX_DIVIDEND_DATE": f"{_day(day)} 00:00:00",
                "PRETAX_BONUS_RMB": cash[day] * 10 if day in cash else None,
                "BONUS_IT_RATIO": (splits[day] - 1) * 10 if day in splits else None,
                "ASSIGN_PROGRESS": "实施分配",
            }
            for symbol in {*web.dividends, *web.splits}
            for cash, splits in [(web.dividends.get(symbol, {}), web.splits.get(symbol, {}))]
            for day in {*cash, *splits}
            if wanted == symbol[:6] or day == ex_date
        ]
        page, size = int(request.query["pageNumber"]), int(request.query["pageSize"])
        if len(rows) > size:
            return {"result": {"pages": math.ceil(len(rows) / size), "data": rows[(page - 1) * size : page * size]}}
    elif report == "RPTA_WEB_RATE":
        lpr, loan = macro.get("LPR", {}), macro.get("LOAN", {})
        rows = [
            {"TRADE_DATE": _day(day), "LPR1Y": lpr.get(day), "LPR5Y": 0, "RATE_1": loan.get(day), "RATE_2": 0}
            for day in {*lpr, *loan}
        ]
    elif report == "RPT_CUSTOM_SUSPEND_DATA_INTERFACE":
        rows = [[symbol[:6], "名", "2000-01-04 09:30:00", None, "连续停牌", *[None] * 7] for symbol in web.suspended]
    elif report == "RPT_ECONOMY_CPI":
        rows = [[_day(day), _month(day), value, *[0] * 11] for day, value in macro.get("CPI", {}).items()]
    else:
        m1, m2 = macro.get("M1", {}), macro.get("M2", {})
        rows = [[_day(day), _month(day), 0, m2.get(day), 0, 0, m1.get(day), 0, 0, 0, 0] for day in {*m1, *m2}]
    rows = [row if isinstance(row, dict) else dict(enumerate(row)) for row in rows]  # akshare goes by position
    return {"result": {"pages": 1, "data": rows}} if rows else NO_ROWS


def _month(day):
    return f"{utc_datetime(day).year}年{utc_datetime(day).month:02}月份"


def _closing_quotes(web, source, codes):
    """Each listed stock's code, bar and reference price in the newest session, which the source may not have yet."""
    session = min(
        calendar_of("cn").last_close(time.time(), DAY) // DAY * DAY, web.published_until.get(source, math.inf)
    )
    for code in codes.split(","):
        bars = web.bars_of(_symbol(code), DAY)
        price = reference(web, _symbol(code), bars, session)
        idle = bars[0]._replace(time=session, open=0, high=0, low=0, close=price, volume=0)
        yield code, next((bar for bar in bars if bar.time == session), idle), price


def sina(web, request):
    if request.path.startswith("/list="):
        lines = (
            f'var hq_str_{code}="名,{bar.open},{price},{bar.close},{bar.high},{bar.low},0,0,{bar.volume},'
            f'{_amount(bar)},{"0," * 20}{_day(bar.time)},15:00:03,00";'
            for code, bar, price in _closing_quotes(web, "sina", request.path.removeprefix("/list="))
        )
        return "\n".join(lines).encode("gbk")
    symbol = _symbol(request.query.get("symbol") or request.path.split("/")[3])
    known = symbol in web.symbols()
    if request.path.endswith("getKLineData"):
        interval = int(request.query["scale"]) * 60
        bars = web.bars_of(symbol, interval)[-int(request.query["datalen"]) :]
        rows = [{"day": _beijing(bar.time + interval)} | _sina_fields(bar, str) for bar in bars]
        return f"/*<script>location.href='//sina.com';</script>*/\n=({json.dumps(rows if known else None)});"
    if not known:
        return 404, "<html>Not found</html>"
    if request.path.endswith("hfq.js"):
        steps = [{"d": _day(day), "f": str(factor)} for day, factor in sorted(web.factors.get(symbol, {}).items())]
        return f"var x={json.dumps({'data': [*steps[::-1], {'d': '1900-01-01', 'f': '1.0'}]})}\n/* checksum */"
    days = published(web, "sina", symbol)
    if request.path.endswith("klc_kl.js"):
        return f'var x="{quote(json.dumps([{"date": _day(bar.time)} | _sina_fields(bar, float) for bar in days]))}";'
    # A change in the share count on each day up to a week after the last bar: akshare makes bars of them.
    changes = range(days[0].time, days[-1].time + 7 * DAY, DAY)
    return f"var x=({json.dumps([{'date': _day(day), 'amount': 1000 + day // DAY} for day in changes])});"


def _sina_fields(bar, kind):
    values = bar._asdict() | {"amount": _amount(bar)}
    return {name: kind(value) for name, value in values.items() if name != "time"}


def _tencent_volume(code, bar):
    return round(bar.volume / (1 if code.startswith("sh688") else 100))


def _tencent_quote(code, bar, price):
    fields = {1: "名", 3: bar.close, 4: price, 5: bar.open, 6: _tencent_volume(code, bar), 33: bar.high, 34: bar.low}
    fields |= {30: f"{utc_datetime(bar.time):%Y%m%d}161403", 35: f"{bar.close}/{fields[6]}/{_amount(bar)}"}
    return f'v_{code}="{"~".join(str(fields.get(place, "")) for place in range(50))}";'


def tencent(web, request):
    if request.path.startswith("/q="):
        quotes = _closing_quotes(web, "tencent", request.path.removeprefix("/q="))
        return "\n".join(_tencent_quote(*quote) for quote in quotes).encode("gbk")
    if request.path.endswith("getBoardRankList"):
        listed = [symbol for symbol in web.symbols() if (web.listings.get(symbol, (0, 0))[1] or math.inf) > time.time()]
        page = listed[int(request.query["offset"]) :][: int(request.query["count"])]
        rows = [{"code": each[-2:].lower() + each[:6], "name": "*ST名" if is_st(web, each) else "名"} for each in page]
        return {"data": {"total": len(listed), "rank_list": rows}}
    if request.path.endswith("weekTrends"):
        days = web.bars_of(_symbol(request.query["code"]), DAY)
        return "x=" + json.dumps({"data": [[_day(bar.time)] for bar in days[:1]]})
    prefixed, _, first, last, *_ = request.query["param"].split(",")
    rows = [
        [
            _day(bar.time),
            bar.open,
            bar.close,
            bar.high,
            bar.low,
            _tencent_volume(prefixed, bar),
            {},
            0,
            round(_amount(bar) / 1e4, 2),
        ]
        for bar in web.bars_of(_symbol(prefixed), DAY)
        if first <= _day(bar.time) <= last
    ]
    return "x=" + json.dumps({"data": {prefixed: {"day": rows}}})


def csindex(web, request):
    code, sheet = re.search(r"(\d+)cons", request.path)[1], io.BytesIO()
    rows = [["20260101", code, "名", "name", int(symbol[:6]), "名", "name", "所", "X"] for symbol in web.members[code]]
    pd.DataFrame(rows).to_excel(sheet, index=False)
    return sheet.getvalue()


def safe(web, request):
    form = dict(parse_qsl(request.body))
    rows = "".join(
        f"<tr><td>{_day(day)}</td><td>{rate * 100}</td></tr>"
        for day, rate in web.macro.get("USDCNY", {}).items()
        if form["startDate"] <= _day(day) <= form["endDate"]
    )
    return f"<html><table><tr><th>日期</th><th>美元</th></tr>{rows}</table></html>"
