"""The headings that vendors use for each known column, and finding those and the user's own fields in a header."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

from ..errors import InputError, join_names

# Other names for each column, the best first, in lower case without spaces or punctuation.
OTHER_NAMES = {
    "symbol": "ticker tickersymbol tscode code stockcode stock instrument pair asset security sym symbols tickers "
    "tic orderbookid seccode securitycode secucode secid sinfowindcode windcode thscode stkcd stockid stocksymbol "
    "instrumentid instid tradingpair 股票代码 证券代码 基金代码 代码",
    "date": "tradedate tradingdate tradeday exdate exdividenddate exdivdate day 日期 交易日期 交易日 除权除息日",
    "time": "datetime timestamp opentime tradetime ts unix unixtimestamp published publishedat 时间 交易时间 发布时间",
    "open": "openprice opening o 开盘 开盘价",
    "high": "highprice h 最高 最高价",
    "low": "lowprice l 最低 最低价",
    "close": "closeprice closing closelast last c price 收盘 收盘价",
    "volume": "vol v volumefrom volumelots totalvolume tradevolume tradedvolume tradingvolume basevolume "
    "sharestraded voturnover turnovervol volume000 成交量 成交量手 总手 成交量万股 成交量万手",
    "amount": "quotevolume quoteassetvolume volumeto money 成交额 成交金额 成交额千元 成交额万元 成交额亿元",
    "tick_volume": "tickvol",
    "pre_close": "prevclose previousclose 前收盘 前收盘价 昨收 昨收价",
    "adj_factor": "adjustmentfactor adjustfactor hfqfactor cumadjfactor backadjustfactor 复权因子 后复权因子",
    "adj_close": "adjustedclose closeadj closeadjusted adjcloseprice adjustedprice adjprice",
    "is_st": "是否st",
    "is_trading": "tradestatus 交易状态",
    "limit_up": "uplimit highlimit 涨停价",
    "limit_down": "downlimit lowlimit 跌停价",
    "quantity": "qty shares units size 数量 成交数量 委托数量",
    "weight": "targetweight 权重",
    "side": "orderside tradeside action direction buysell buyorsell bs bsflag transcode 方向 买卖方向 买卖标志 买卖 "
    "交易方向 委托方向 操作 业务名称",
    "dividend": "dividends cashdividend cashdividends dividendamount divcash cashdiv exdividend div "
    "divs divamt dividendcash dividendpershare 每股分红 每股派息",
    "split": "splits stocksplits stocksplit splitratio splitfactor splitcoefficient",
    "pay_date": "paymentdate payabledate 派息日",
    "known_at": "knowntime availableat fanndate anndate announcementdate pubdate filingdate filed 公告日期",
    "period_end": "enddate statdate reportperiod fiscaldateending reportdate date 报告期",
    "headline": "title 标题 新闻标题",
    "body": "summary content 内容 新闻内容",
    "name": "名称 股票名称",
    "industry": "sector 行业",
    "listed": "listdate ipodate 上市日期",
    "delisted": "delistdate 退市日期",
    "tick": "ticksize",
    "taker_fee": "taker",
    "borrow_fee": "borrowrate borrow borrowcost 融券费率",
    "delisting_return": "dlret",
    "funding": "fundingrate 资金费率",
    "joined": "added indate startdate start 纳入日期",
    "left": "removed outdate enddate end 剔除日期",
}
_IN_A_COIN = re.compile(r"(?i:volume)[ _]([A-Z0-9]{2,10})")
ALL_FIELDS = ("*",)  # asks for every extra column, under its own heading
MAX_FIELDS = 1_000

_NO_HEADING = re.compile(r"-?|Unnamed: \d+|__index_level_\d+__")  # pandas writes the last two for an index


def find_columns(header: Sequence[str], wanted: Collection[str], place: str) -> dict[str, int]:
    """Return the position of each wanted column that a header has. `place` names the file in an error."""
    headings = [plain_heading(heading) for heading in header]
    found = _best_headings(headings, wanted)
    for name, heading in found.items():
        if headings.count(heading) > 1:
            raise InputError(f"{place}: more than one column is headed {name!r}. Remove or rename the rest.")
    positions = {name: headings.index(heading) for name, heading in found.items()}
    in_coins = [at for at, heading in enumerate(header) if _IN_A_COIN.fullmatch(heading.strip())]
    if "volume" in wanted and len(in_coins) == 2:  # "Volume BTC", and then "Volume USDT"
        return dict(zip(("volume", "amount"), in_coins, strict=True)) | positions
    return positions


def count_known(header: Sequence[str], wanted: Collection[str]) -> int:
    """Return how many of the wanted columns a line names, which tells a header from a title line."""
    return len(_best_headings({plain_heading(heading) for heading in header}, wanted))


def _best_headings(headings: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    return {
        name: heading
        for name in wanted
        for heading in reversed([plain_heading(name), *OTHER_NAMES.get(name, "").split()])
        if heading in headings
    }


@lru_cache(1_024)
def plain_heading(heading: str) -> str:
    """Return a heading in lower case without spaces, punctuation or a note such as (USD), to compare spellings."""
    # Only notes that leave the values' meaning alone are dropped: "Close ($)", but not "Volume (lots)".
    # Alpha Vantage numbers its headings, as in "4. close".
    text = unicodedata.normalize("NFKC", heading).lower()
    return re.sub(r"^\d[ab]?\. |\((utc|usdt?|cny|rmb|shares|元|股)\)|[\W_]", "", text)


class UnknownFieldError(InputError):
    """A field was asked for that the data lacks."""

    def __init__(self, message: str, available: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.available = available


def match_field(name: str, headings: Sequence[str]) -> str | None:
    """Return the heading that matches a name, ignoring case and punctuation, or None. Several raise InputError."""
    matches = [heading for heading in headings if heading == name]
    matches = matches or [heading for heading in headings if plain_heading(heading) == plain_heading(name)]
    if len(matches) > 1:
        columns = join_names(map(repr, matches))
        raise InputError(f"The field {name!r} could be any of the columns {columns}. Rename them.")
    return matches[0] if matches else None


def extra_headings(header: Sequence[str], known_positions: Collection[int]) -> list[str]:
    """Return the headings of the columns that are not at `known_positions`, which may be the user's own fields."""
    headings = (heading.strip() for at, heading in enumerate(header) if at not in known_positions)
    return [heading for heading in headings if not _NO_HEADING.fullmatch(heading)]


def find_fields(header: Sequence[str], known_positions: Collection[int], names: Sequence[str]) -> dict[str, int]:
    """Return the position of each named field that a header has, among the columns not at `known_positions`."""
    headings = extra_headings(header, known_positions) if names else []
    if names == ALL_FIELDS:
        matches = {heading: heading for heading, count in Counter(headings).items() if count == 1}
    else:
        matches = {name: match_field(name, headings) for name in names}
    positions = {heading.strip(): at for at, heading in enumerate(header) if at not in known_positions}
    return {name: positions[heading] for name, heading in matches.items() if heading is not None}
