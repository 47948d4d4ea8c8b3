import json
import math
import time

import numpy as np

from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, label_text, parse_interval

REACH = {60: 30 * DAY, 3600: 730 * DAY, DAY: math.inf}
FIELDS = ["open", "high", "low", "close", "volume"]


def answer(web, request):
    if request.path.endswith("getcrumb"):
        return "crumb"
    if "/chart/" in request.path:
        return _chart(web, request.path.rpartition("/")[2], request.query)
    if "FinanceTickerListNews" in request.body:
        return _news(web, json.loads(request.body)["variables"]["listInput"]["queryVariables"]["tickerSymbol"][0])
    return 404, {}


def _error(status, code, description):
    return status, {"chart": {"result": None, "error": {"code": code, "description": description}}}


def _chart(web, symbol, query):
    if symbol not in web.symbols():
        return _error(404, "Not Found", "No data found, symbol may be delisted")
    interval, now = parse_interval(query["interval"]), time.time()
    first, last = int(query.get("period1", now - DAY)), int(query.get("period2", now))
    if now - first > REACH.get(interval, 60 * DAY) or (interval == 60 and last - first > 8 * DAY):
        return _error(422, "Unprocessable Entity", "The requested range must be within the last days.")
    opens, splits = calendar_of("us").opens, web.splits.get(symbol, {})

    def divisor(label):
        applied = {} if (symbol, interval) in web.undivided else splits
        return math.prod(ratio for day, ratio in applied.items() if day > label)

    def restated(bar, field):
        value = getattr(bar, field)
        if value is None:
            return None
        return round(value * divisor(bar.time)) if field == "volume" else float(np.float32(value / divisor(bar.time)))

    def events(values, fields):
        dated = {opens(day, DAY): fields(day, value) for day, value in values.items()}
        return {str(at): {"date": at} | event for at, event in dated.items() if first <= at < last}

    meta = {"currency": "USD", "instrumentType": "EQUITY", "validRanges": ["1d"]}
    meta["exchangeTimezoneName"] = "America/Chicago" if symbol in ("^VIX", "^IRX") else "America/New_York"
    result = {"meta": meta, "indicators": {"quote": [{}]}}
    if bars := [bar for bar in web.bars_of(symbol, interval) if first <= opens(bar.time, interval) < last]:
        result["timestamp"] = [opens(bar.time, interval) for bar in bars]
        result["indicators"]["quote"] = [{field: [restated(bar, field) for bar in bars] for field in FIELDS}]
        listed = {
            "splits": events(splits, lambda _, ratio: {"numerator": ratio, "denominator": 1}),
            "dividends": events(
                web.dividends.get(symbol, {}), lambda day, cash: {"amount": round(cash / divisor(day - 1), 6)}
            ),
        }
        result["events"] = {kind: dated for kind, dated in listed.items() if dated}
    return {"chart": {"result": [result], "error": None}}


def _news(web, symbol):
    stories = [
        {"title": headline, "contentAttributes": {"publishTime": at and label_text(at, 1), "summary": body}}
        for at, headline, body in web.news.get(symbol, [])
    ]
    edges = [{"node": {"asset": {"__typename": "Story", "id": str(i)} | story}} for i, story in enumerate(stories)]
    return {"data": {"lightyearList": {"main": {"edges": edges}}}}
