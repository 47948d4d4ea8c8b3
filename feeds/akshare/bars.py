"""One stock's bars and corporate actions from Eastmoney, Sina and Tencent, in one form whichever site answered."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Blocked, Unavailable
from paperdesk.files.combining import merge_bars
from paperdesk.files.infer.units import LOT
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE, utc_datetime

from ..cn_common.caching import cached_daily
from ..cn_common.conventions import BEIJING, round_to_lots, table_of, vwap_in_range
from ..cn_common.dividends import DividendList
from ..frames import OHLCV, bar_table, labels_between, no_bars
from ..http_client import HttpClient
from .client import call_akshare, json_in_script, prefixed

SINA_MAX_BARS = 1970
_SINA_MINUTES = "https://quotes.sina.cn/cn/api/jsonp_v2.php/=/CN_MarketDataService.getKLineData"
_SINA_FACTORS = "https://finance.sina.com.cn/realstock/company/{}/hfq.js"
_NUMBERS = [*OHLCV, "amount"]
_HEADINGS = {"date": "time", "day": "time", "日期": "time", "时间": "time"} | dict(
    zip(["开盘", "最高", "最低", "收盘", "成交量", "成交额"], _NUMBERS, strict=True)
)
# A minute without trades has no bar, so a shorter wait would send most polls on to the next source.
_PUBLISHED_AFTER = 3 * MINUTE
_MAX_LAG = 14 * DAY  # longer than the longest holiday
_OPENING = 9 * HOUR + 30 * MINUTE - BEIJING

# Returns one site's own table for a symbol, an interval and a span, or None if the site does not know the symbol.
Reader = Callable[[HttpClient, str, int, int, int], pd.DataFrame | None]


class Quotes:
    """Fetches one stock's daily or intraday bars, falling back from one site to the next."""

    def __init__(self, params: Any) -> None:
        self.eastmoney, self.sina, self.tencent = (
            HttpClient(name, params) for name in ("Eastmoney", "Sina", "Tencent")
        )

    def bars(self, symbol: str, interval: int, start: int, end: int, suspended: Callable[[], bool]) -> pd.DataFrame:
        """Return a span's bars, asking site after site for the rest until none is overdue or `suspended()` is true."""
        # Sina is asked first for intraday bars, since it reaches further back and has every open.
        sources: list[tuple[HttpClient, Reader]] = (
            [(self.eastmoney, _eastmoney_days), (self.sina, _sina_days), (self.tencent, _tencent_days)]
            if interval == DAY
            else [(self.sina, _sina_minutes), (self.eastmoney, _eastmoney_minutes)]
        )
        found = None
        unknown_at, failures = [], []
        for http, reader in sources:
            try:
                bars = http.call(partial(_read, http, reader, symbol, interval, start, end))
            except (Unavailable, Blocked) as error:
                failures.append(error)
                continue
            if bars is None:
                unknown_at.append(http.name)
                if len(unknown_at) == 2 and found is None:  # one alone may be a ban in disguise
                    raise InputError(f"Neither {' nor '.join(unknown_at)} knows {symbol}. Check the code.")
                continue
            found = bars if found is None else pd.concat([found, bars], ignore_index=True)
            if len(found):
                start = int(seconds_of(found["time"]).max()) + interval
            missing = _is_due(interval, start, end) if len(found) else len(labels_between("cn", interval, start, end))
            if not missing or suspended():
                return found
        if found is not None:
            return found
        reasons = [*map(str, failures), *(f"{name} does not know it." for name in unknown_at)]
        blocked = sum(isinstance(error, Blocked) for error in failures) == len(sources)
        raise (Blocked if blocked else Unavailable)(f"No source has bars of {symbol}. {' '.join(reasons)}")


def _is_due(interval: int, start: int, end: int) -> bool:
    """Return whether the span began in the last 14 days and has a bar that closed at least 3 minutes ago."""
    now = time.time()
    if start < now - _MAX_LAG:
        return False
    closes = calendar_of("cn").closes(labels_between("cn", interval, start, end), interval)
    return bool((closes <= now - _PUBLISHED_AFTER).any())


def _read(http: HttpClient, reader: Reader, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    table = reader(http, symbol, interval, start, end)
    if table is None:
        return None
    rows = no_bars("amount") if table.empty else _normalised(http.name, table, interval)
    return bar_table(rows, "cn", symbol, interval, start, end)


def _normalised(source: str, table: pd.DataFrame, interval: int) -> pd.DataFrame:
    table = table.rename(columns=_HEADINGS)
    rows = table.loc[:, _NUMBERS].astype(float).assign(time=pd.to_datetime(table["time"]))
    if rows["close"].isna().all():
        raise Unavailable(f"{source} sent rows without prices.")
    # Only some sources list idle bars, and Eastmoney has no opens for the minutes of earlier days.
    rows = rows.loc[(rows["volume"] > 0) & (rows["open"] > 0)].drop_duplicates("time", keep="last")
    rows = rows.assign(volume=rows["volume"] * _volume_unit(source, rows))
    if interval != DAY:
        # The sites stamp a bar with its end. The opening auction's own row belongs to the first bar.
        ends = seconds_of(rows["time"]) - BEIJING
        opens = np.where(ends % DAY == _OPENING, ends, ends - interval).astype("datetime64[s]")
        rows = merge_bars(rows.assign(time=opens), ["time"]).sort_values("time", ignore_index=True)
    rows = round_to_lots(rows).filter(["time", *_NUMBERS])
    return rows.loc[rows["volume"] > 0]


def _volume_unit(source: str, rows: pd.DataFrame) -> int:
    """Return the shares in a unit of volume, 1 or 100, whichever fits the rows' amounts, or raise Unavailable."""
    for unit in (1, LOT):
        if 2 * vwap_in_range(rows, unit, rounding=0.5).sum() >= len(rows):
            return unit
    raise Unavailable(f"{source} sent volumes that fit its amounts neither as shares nor as lots.")


def _eastmoney_days(http: HttpClient, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    first, last = (f"{utc_datetime(edge):%Y%m%d}" for edge in (start, end))
    table = call_akshare("stock_zh_a_hist", symbol[:6], start_date=first, end_date=last, adjust="")
    return table if http.replies[-1].json()["data"] else None


def _eastmoney_minutes(http: HttpClient, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    with suppress(TypeError, ValueError):  # akshare's way of saying that there are none
        return call_akshare("stock_zh_a_hist_min_em", symbol[:6], period=str(interval // MINUTE), adjust="")
    data = http.replies[-1].json()["data"]
    if data and (data.get("trends") or data.get("klines")):
        raise ValueError("rows of another shape")
    return pd.DataFrame() if data else None


def _sina_days(http: HttpClient, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    try:
        # The whole history comes anyway, and akshare would invent a bar at the start of a shorter window.
        return call_akshare("stock_zh_a_daily", prefixed(symbol), adjust="")
    except Exception:
        if http.replies and http.replies[0].status_code == 404:
            return None
        raise


def _sina_minutes(http: HttpClient, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    """Return Sina's intraday rows, or None for an unknown symbol. akshare would fetch more, and `eval` a reply."""
    import requests

    count = min(len(labels_between("cn", interval, start, int(time.time()))) + 2, SINA_MAX_BARS)
    query = {"symbol": prefixed(symbol), "scale": interval // MINUTE, "ma": "no", "datalen": count}
    rows = json_in_script(requests.get(_SINA_MINUTES, params=query).text)
    return None if rows is None else pd.DataFrame(rows)


def _tencent_days(http: HttpClient, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    try:
        # Only with dashes does akshare read the end's year; else it asks for every year until today.
        first, last = f"{utc_datetime(start):%Y%m%d}", f"{utc_datetime(end):%Y-%m-%d}"
        return call_akshare("stock_zh_a_hist_tx", prefixed(symbol), first, last)
    except IndexError:  # no rows; the first reply is the stock's listing date
        return pd.DataFrame() if json_in_script(http.replies[0].text)["data"] else None


class Actions:
    """Combines Eastmoney's dividend list with Sina's adjustment factors, and manages with one if the other fails."""

    def __init__(self, params: Any, dividends: DividendList) -> None:
        self._sina = HttpClient("Sina's factor list", params)
        self._dividends = dividends

    def factors_and_actions(
        self, symbol: str, labels: np.ndarray, start: int, end: int
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return a stock's adjustment factor at each label, or NaN where it is unknown, and its actions in the span.

        Raise Unavailable unless one of the two sources covers the span, since the price drop of an unseen action would
        be booked as a loss.
        """
        factors = pd.Series(index=pd.Index([], dtype="i8"), dtype=float)
        with suppress(Unavailable, Blocked):
            factors = self._factors(symbol)
        steps = factors.index.to_numpy()
        try:
            listed = self._dividends.for_symbol(symbol)
        except (Unavailable, Blocked) as error:
            if factors.empty or ((steps >= start // DAY * DAY) & (steps <= end)).any():
                reason = "Sina has no factors for it either" if factors.empty else "its factor shows one"
                raise Unavailable(
                    f"The bars of {symbol} are held back until its corporate actions are known: {reason}. {error}"
                ) from None
            listed = []
        values = factors.reindex(labels, method="ffill").to_numpy()
        # Sina may be late with a step. Stored now, the old factor would make tomorrow's look like a second action.
        ex_dates = seconds_of(table_of(listed, symbol, 0, end)["date"])
        first_missing_step = ex_dates[ex_dates > steps.max(initial=0)].min(initial=end + 1)
        return np.where(labels < first_missing_step, values, np.nan), table_of(listed, symbol, start, end)

    @cached_daily
    def _factors(self, symbol: str) -> pd.Series:
        """Return Sina's adjustment factors by ex-date, oldest first. akshare would pass the reply to `eval`."""

        def read(reply: Any) -> pd.Series:
            steps = [] if reply.status_code == 404 else json_in_script(reply.text)["data"]
            dates = seconds_of(pd.to_datetime([step["d"] for step in steps]))
            return pd.Series(dict(zip(dates, (step["f"] for step in steps), strict=True)), dtype=float).sort_index()

        return self._sina.fetch(_SINA_FACTORS.format(prefixed(symbol)), read)
