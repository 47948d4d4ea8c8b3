from paperdesk.market.times import parse_interval

COINBASE_INTERVALS = {"ONE_MINUTE": 60, "FIVE_MINUTE": 300, "FIFTEEN_MINUTE": 900, "THIRTY_MINUTE": 1800,
                      "ONE_HOUR": 3600, "TWO_HOUR": 7200, "SIX_HOUR": 21600, "ONE_DAY": 86400}  # fmt: skip


def _pairs(web):
    return [symbol.split("/") for symbol in web.symbols() if "/" in symbol]


def _candles(web, pair_id, interval, first=0, last=2**40):
    symbol = next(f"{base}/{quote}" for base, quote in _pairs(web) if base + quote == pair_id.replace("-", ""))
    return [bar for bar in web.bars_of(symbol, interval) if first <= bar.time <= last][: web.page_size]


def _texts(bar):
    return [None if value is None else str(value) for value in bar[1:]]


def binance(web, request):
    query = request.query
    if request.path.endswith("exchangeInfo"):
        filters = [
            {"filterType": "LOT_SIZE", "minQty": "0.00001", "maxQty": "9000", "stepSize": "0.00001"},
            {"filterType": "NOTIONAL", "minNotional": "5"},
        ]
        common = {"status": "TRADING", "isSpotTradingAllowed": True, "filters": filters}
        return {"symbols": [{"symbol": b + q, "baseAsset": b, "quoteAsset": q} | common for b, q in _pairs(web)]}
    bars = _candles(web, query["symbol"], parse_interval(query["interval"]), int(query["startTime"]) / 1000)
    return [[bar.time * 1000, *_texts(bar)] for bar in bars[: min(int(query["limit"]), 1000)]]


def okx(web, request):
    query = request.query
    if request.path.endswith("instruments"):
        common = {"instType": "SPOT", "state": "live", "lotSz": "0.00000001", "minSz": "0.00001", "tickSz": "0.1"}
        data = [{"instId": f"{b}-{q}", "baseCcy": b, "quoteCcy": q} | common for b, q in _pairs(web)]
    else:
        window = (int(query["before"]) + 1) / 1000, (int(query["after"]) - 1) / 1000
        bars = _candles(web, query["instId"], parse_interval(query["bar"].removesuffix("utc")), *window)
        data = [[str(bar.time * 1000), *_texts(bar), "0", "0", "1"] for bar in bars[::-1][:300]]
    return {"code": "0", "msg": "", "data": data}


def kraken(web, request):
    if request.path.endswith("Assets"):
        result = {coin: {"altname": coin, "decimals": 8} for pair in _pairs(web) for coin in pair}
    elif request.path.endswith("AssetPairs"):
        common = {"pair_decimals": 1, "lot_decimals": 8, "costmin": "0.5", "status": "online"}
        result = {b + q: {"altname": b + q, "base": b, "quote": q} | common for b, q in _pairs(web)}
    else:  # the newest, whatever `since` says
        bars = _candles(web, request.query["pair"], int(request.query["interval"]) * 60)[-721:]
        result = {request.query["pair"]: [[bar.time, *_texts(bar)[:4], "0", str(bar.volume), 1] for bar in bars]}
    return {"error": [], "result": result}


def coinbase(web, request):
    query = request.query
    if request.path.endswith("candles"):
        interval, pair_id = COINBASE_INTERVALS[query["granularity"]], request.path.split("/")[-2]
        bars = _candles(web, pair_id, interval, int(query["start"]), int(query["end"]))
        names = ["start", "open", "high", "low", "close", "volume"]
        return {"candles": [dict(zip(names, map(str, bar), strict=True)) for bar in bars[::-1]]}
    if request.path.endswith("products"):
        common = {"product_type": "SPOT", "status": "online", "trading_disabled": False}
        common |= {"base_increment": "0.00000001", "quote_min_size": "1"}
        pairs = [] if query.get("product_type") == "FUTURE" else _pairs(web)
        ids = [{"product_id": f"{b}-{q}", "base_currency_id": b, "quote_currency_id": q} for b, q in pairs]
        return {"products": [product | common for product in ids]}
    return {"data": {"rates": {}} if request.path.endswith("exchange-rates") else []}
