"""China's index and macro series, each with the time from which it was known."""

import io
import time
from functools import partial
from typing import Any

import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import Blocked, Unavailable
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, utc_datetime

from ..cn_common.caching import cached_daily
from ..cn_common.conventions import BEIJING, INDEX_LEAD, INDEX_SERIES, known_at_close
from ..frames import series_table
from ..http_client import HttpClient
from .bars import Quotes
from .client import call_akshare, prefixed

# For each monthly series, the akshare function that returns it, and its column there.
_MONTHLY = {
    "CN_M1_YOY": ("macro_china_money_supply", "货币(M1)-同比增长"),
    "CN_M2_YOY": ("macro_china_money_supply", "货币和准货币(M2)-同比增长"),
    "CN_CPI_YOY": ("macro_china_cpi", "全国-同比增长"),
}
_RATES = {"CN_LOAN_RATE_1Y": "RATE_1", "CN_LPR_1Y": "LPR1Y"}
NAMES = (*INDEX_SERIES, *_MONTHLY, "USDCNY", *_RATES)

_PARITY = "https://www.safe.gov.cn/AppStructured/hlw/RMBQuery.do"
_FIRST_PARITY_YEAR = 1994
_MONTHLY_LEAD = 125 * DAY  # a monthly series is fetched from this long before a span, to know its first value


class Series:
    """Fetches China's index closes, money supply, inflation, loan rates and exchange rate."""

    def __init__(self, params: Any, quotes: Quotes) -> None:
        self._quotes = quotes
        self._eastmoney, self._safe = HttpClient("Eastmoney's data centre", params), HttpClient("SAFE", params)

    def fetch(self, name: str, start: int, end: int) -> pd.DataFrame:
        if name in INDEX_SERIES:
            return known_at_close(name, self._closes(prefixed(INDEX_SERIES[name]), start - INDEX_LEAD, end), end)
        if name in _RATES:  # not kept for the day: the rate may come out after the morning's request
            table = self._eastmoney.call(partial(call_akshare, "macro_china_lpr"))
            return known_at_close(name, table.set_index("TRADE_DATE")[_RATES[name]], end)
        if name in _MONTHLY:
            function, column = _MONTHLY[name]
            table = self._monthly_table(function)
            months = pd.to_datetime(table["月份"], format="%Y年%m月份")
            return _known_next_month(name, table.loc[:, column].set_axis(months), end)
        if name == "USDCNY":
            return _known_next_month(name, self._monthly_parity(start - _MONTHLY_LEAD, end), end)
        raise InputError(f"akshare has no series {name!r}. {suggest(name, NAMES)}")

    @cached_daily
    def _monthly_table(self, function: str) -> pd.DataFrame:
        return self._eastmoney.call(partial(call_akshare, function))

    def _closes(self, index: str, start: int, end: int) -> pd.Series:
        """Return an index's closes by date, trying sites until one has the newest, and keeping the longest reply."""
        span = [f"{utc_datetime(edge):%Y%m%d}" for edge in (start, min(end, time.time()))]

        def read(function: str) -> pd.Series:
            table = call_akshare(function, index, *span)
            return pd.Series(dtype=float) if table.empty else table.set_index("date")["close"].round(2)

        sources = {self._quotes.eastmoney: "stock_zh_index_daily_em", self._quotes.tencent: "stock_zh_index_daily_tx"}
        due = calendar_of("cn").last_close(min(end, time.time()), DAY) // DAY * DAY
        found, failures = [], []
        for http, function in sources.items():
            try:
                found.append(http.call(partial(read, function)))
            except (Unavailable, Blocked) as error:
                failures.append(error)
            if found and due in seconds_of(pd.to_datetime(found[-1].index)):
                break
        if not found:
            raise failures[-1]
        return max(found, key=len)

    def _monthly_parity(self, start: int, end: int) -> pd.Series:
        last = utc_datetime(min(end, time.time() - 31 * DAY)).year  # a new year has no finished month to ask for
        years = range(min(max(utc_datetime(start).year, _FIRST_PARITY_YEAR), last), last + 1)
        rates = pd.concat([self._parity(year) for year in years])
        return rates.resample("MS").mean().round(4)

    @cached_daily
    def _parity(self, year: int) -> pd.Series:
        """Return a year's daily USD/CNY central parity from SAFE. akshare would download it without a time-out."""

        def read(reply: Any) -> pd.Series:
            table = pd.read_html(io.StringIO(reply.content.decode(errors="replace")), flavor="lxml")[-1]
            return pd.Series(table["美元"].to_numpy(float) / 100, pd.DatetimeIndex(table["日期"]))  # for 100 dollars

        last = min(f"{year}-12-31", f"{utc_datetime(time.time()):%Y-%m-%d}")
        form = {"startDate": f"{year}-01-01", "endDate": last, "queryYN": "true"}
        return self._safe.fetch(_PARITY, read, "POST", data=form)


def _known_next_month(name: str, values: pd.Series, end: int) -> pd.DataFrame:
    """Return a series table of monthly values up to `end`, known from the next month's 26th, when all are out."""
    released = seconds_of(pd.DatetimeIndex(values.index) + pd.offsets.MonthBegin()) + 25 * DAY - BEIJING
    return series_table(name, seconds_of(values.index), values, released, end)
