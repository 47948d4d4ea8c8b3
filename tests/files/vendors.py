"""The same three made-up days, as each kind of source would save them."""

DAYS = [
    ("2024-01-12", 10.0, 10.5, 9.75, 10.25, 120_000, 1_218_000),
    ("2024-01-16", 10.25, 11.0, 10.0, 10.75, 250_000, 2_640_000),
    ("2024-01-17", 10.75, 10.8, 10.1, 10.2, 98_700, 1_030_000),
]


def _rows(pattern, newest_first=False):
    rows = []
    for day, o, h, low, c, v, a in DAYS[:: -1 if newest_first else 1]:
        y, m, d = day.split("-")
        epoch = 1_704_067_200_000 + (int(d) - 1) * 86_400_000
        more = {"lots": v // 100, "kv": v / 1_000, "ka": a / 1_000, "epoch": epoch}
        rows.append(pattern.format(day=day, y=y, m=m, d=d, o=o, h=h, l=low, c=c, v=v, a=a, **more) + "\n")
    return "".join(rows)


# For each file's name: the market, the symbol and the bytes.
FILES = {
    "yahoo_ABC.csv": (
        "us", "ABC", "Date,Open,High,Low,Close,Adj Close,Volume\n" + _rows("{day},{o},{h},{l},{c},{c},{v}"),
    ),
    "levels.csv": (
        "us", "AB=F",
        "Price,Close,High,Low,Open,Volume\nTicker,AB=F,AB=F,AB=F,AB=F,AB=F\nDate,,,,,\n"
        + _rows("{day},{c},{h},{l},{o},{v}"),
    ),
    "DEF_HistoricalQuotes.csv": (
        "us", "DEF",
        "Date, Close/Last, Volume, Open, High, Low\n" + _rows("{m}/{d}/{y}, ${c}, {v}, ${o}, ${h}, ${l}", True),
    ),
    "Acorn Historical Data.csv": (
        "crypto", "ACORN",
        '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"\n'
        + _rows('"{m}/{d}/{y}","{c}","{o}","{h}","{l}","{kv:.2f}K","1.00%"', True),
    ),
    "ABCUSDT-1d-2024-01.csv": ("crypto", "ABCUSDT", _rows("{epoch},{o},{h},{l},{c},{v},{epoch},{a},9,1,1,0")),
    "coins.csv": (
        "crypto", "DEFUSDT",
        "A source of coins\nUnix,Date,Symbol,Open,High,Low,Close,Volume DEF,Volume USDT,tradecount\n"
        + _rows("{epoch},{day},DEFUSDT,{o},{h},{l},{c},{v},{a},9", True),
    ),
    "ghi_us_d.csv": ("us", "GHI", "Date,Open,High,Low,Close,Volume\n" + _rows("{day},{o},{h},{l},{c},{v}")),
    "JKL_Daily.csv": (
        "us", "JKL",
        (
            "<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>\n"
            + _rows("{y}.{m}.{d}\t{o}\t{h}\t{l}\t{c}\t77\t{v}\t2")
        ).encode("utf-16"),
    ),
    "thousands.csv": (
        "cn", "000002.SZ",
        "trade_date,ts_code,open,high,low,close,vol,amount\n"
        + _rows("{y}{m}{d},000002.SZ,{o},{h},{l},{c},{lots},{ka}", True),
    ),
    "lots.csv": (
        "cn", "000004.SZ",
        "日期,股票代码,开盘,收盘,最高,最低,成交量,成交额\n" + _rows("{day},000004,{o},{c},{h},{l},{lots},{a}"),
    ),
    "flagged.csv": (
        "cn", "600001.SH",
        "\ufeffdate,code,open,high,low,close,volume,amount,adjustflag,tradestatus,isST\n"
        + _rows("{day},sh.600001,{o},{h},{l},{c},{v},{a},2,1,0"),
    ),
    "SH#600002.txt": (
        "cn", "600002.SH",
        (
            "600002 示例股份 日线 前复权\n      日期\t    开盘\t    最高\t    最低\t    收盘\t    成交量\t    成交额\n"
            + _rows("{y}/{m}/{d},{o},{h},{l},{c},{v},{a}") + "数据来源:示例\n"
        ).replace("\n", "\r\n").encode("gbk"),
    ),
    "index.csv": (
        "cn", "399999.SZ",
        (
            "日期,股票代码,名称,收盘价,最高价,最低价,开盘价,前收盘,成交量,成交金额\n"
            + _rows("{day},'399999,示例指数,{c},{h},{l},{o},None,{v},77", True)
        ).encode("gbk"),
    ),
}  # fmt: skip


def content(name):
    written = FILES[name][2]
    return written if isinstance(written, bytes) else written.encode()
