"""Bars from Eastmoney, Sina and Tencent, brought to one form so that it does not matter which answered."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from paperdesk.errors import InputError
from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.combining import merge_bars
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR, MINUTE, moment

from ..ashares.conventions import coarsened
from ..ashares.days import BEIJING
from ..frames import OHLCV, bar_table, labels_between, no_bars
from ..service import Service
from .client import json_in_script, library, prefixed

SINA_MOST_BARS = 1970
_SINA_MINUTES = "https://quotes.sina.cn/cn/api/jsonp_v2.php/=/CN_MarketDataService.getKLineData"
_NUMBERS = [*OHLCV, "amount"]
_HEADINGS = {"date": "time", "day": "time", "日期": "time", "时间": "time"} | dict(
    zip(["开盘", "最高", "最低", "收盘", "成交量", "成交额"], _NUMBERS, strict=True)
)
_LOT = 100
# A minute without trades has no bar, so a shorter wait would send most polls on to the next source.
_OUT_AFTER = 3 * MINUTE
_LONGEST_LAG = 14 * DAY  # longer than the longest holiday
_OPENING = 9 * HOUR + 30 * MINUTE - BEIJING

# Given a symbol, an interval and a span, the site's own table, or None if it does not know the symbol.
Reader = Callable[[Service, str, int, int, int], pd.DataFrame | None]


class Quotes:
    def __init__(self, params: Any) -> None:
        self.eastmoney, self.sina, self.tencent = (Service(name, params) for name in ("Eastmoney", "Sina", "Tencent"))

    def bars(self, symbol: str, interval: int, start: int, end: int, suspended: Callable[[], bool]) -> pd.DataFrame:
        """Ask one source after another until the bar that is due has come, each for what is still missing."""
        # Sina leads for minutes: it reaches further and has every open.
        sources: list[tuple[Service, Reader]] = (
            [(self.eastmoney, _eastmoney_days), (self.sina, _sina_days), (self.tencent, _tencent_days)]
            if interval == DAY
            else [(self.sina, _sina_minutes), (self.eastmoney, _eastmoney_minutes)]
        )
        found, strangers, failures = None, [], []
        for service, reader in sources:
            try:
                bars = service.ask(partial(_read, service, reader, symbol, interval, start, end))
            except (Unavailable, Blocked) as error:
                failures.append(error)
                continue
            if bars is None:
                strangers.append(service.name)
                if len(strangers) == 2 and found is None:  # one alone may be a ban in disguise
                    raise InputError(f"Neither {' nor '.join(strangers)} knows {symbol}. Check the code.")
                continue
            found = bars if found is None else pd.concat([found, bars], ignore_index=True)
            if len(found):
                start = int(seconds_of(found["time"]).max()) + interval
            missing = _is_due(interval, start, end) if len(found) else len(labels_between("cn", interval, start, end))
            if not missing or suspended():
                return found
        if found is not None:
            return found
        reasons = [*map(str, failures), *(f"{name} does not know it." for name in strangers)]
        blocked = sum(isinstance(error, Blocked) for error in failures) == len(sources)
        raise (Blocked if blocked else Unavailable)(f"No source has bars of {symbol}. {' '.join(reasons)}")


def _is_due(interval: int, start: int, end: int) -> bool:
    """Return whether a bar of the span should be out, and the span began so lately that a source may only be late."""
    now, calendar = time.time(), calendar_of("cn")
    if start < now - _LONGEST_LAG:
        return False
    closes = calendar.closes(labels_between("cn", interval, start, end), interval)
    return bool((closes <= now - _OUT_AFTER).any())


def _read(service: Service, reader: Reader, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    table = reader(service, symbol, interval, start, end)
    if table is None:
        return None
    rows = no_bars("amount") if table.empty else _normalised(service.name, table, interval)
    return bar_table(rows, "cn", symbol, interval, start, end)


def _normalised(source: str, table: pd.DataFrame, interval: int) -> pd.DataFrame:
    table = table.rename(columns=_HEADINGS)
    rows = table.loc[:, _NUMBERS].astype(float).assign(time=pd.to_datetime(table["time"]))
    if rows["close"].isna().all():
        raise Unavailable(f"{source} sent rows without prices.")
    # Only some sources list idle bars, and Eastmoney has no opens for the minutes of earlier days.
    rows = rows.loc[(rows["volume"] > 0) & (rows["open"] > 0)].drop_duplicates("time", keep="last")
    rows = rows.assign(volume=rows["volume"] * _unit(source, rows))
    if interval != DAY:
        # They are stamped with their end. The opening auction's own row belongs to the first bar.
        ends = seconds_of(rows["time"]) - BEIJING
        opens = np.where(ends % DAY == _OPENING, ends, ends - interval).astype("datetime64[s]")
        rows = merge_bars(rows.assign(time=opens), ["time"]).sort_values("time", ignore_index=True)
    rows = coarsened(rows).filter(["time", *_NUMBERS])
    return rows.loc[rows["volume"] > 0]


def _unit(source: str, rows: pd.DataFrame) -> int:
    """Shares or lots, whichever puts the average price within low..high. It differs by source and board."""
    for unit in (1, _LOT):
        least, most = (rows["volume"] - 0.5) * unit * rows["low"], (rows["volume"] + 0.5) * unit * rows["high"]
        if 2 * rows["amount"].between(least * 0.99, most * 1.01).sum() >= len(rows):
            return unit
    raise Unavailable(f"{source} sent volumes that fit its amounts neither as shares nor as lots.")


def _eastmoney_days(service: Service, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    first, last = (f"{moment(edge):%Y%m%d}" for edge in (start, end))
    table = library().stock_zh_a_hist(symbol[:6], start_date=first, end_date=last, adjust="")
    return table if service.replies[-1].json()["data"] else None


def _eastmoney_minutes(service: Service, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    with suppress(TypeError, ValueError):  # akshare's way of saying that there are none
        return library().stock_zh_a_hist_min_em(symbol[:6], period=str(interval // MINUTE), adjust="")
    data = service.replies[-1].json()["data"]
    if data and (data.get("trends") or data.get("klines")):
        raise ValueError("rows of another shape")
    return pd.DataFrame() if data else None


def _sina_days(service: Service, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    try:
        # The whole history comes anyway, and akshare would invent a bar at the start of a shorter window.
        return library().stock_zh_a_daily(prefixed(symbol), adjust="")
    except Exception:
        if service.replies and service.replies[0].status_code == 404:
            return None
        raise


def _sina_minutes(service: Service, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    """Not through akshare, which also downloads all daily bars each time and passes a reply to `eval`."""
    import requests

    count = min(len(labels_between("cn", interval, start, int(time.time()))) + 2, SINA_MOST_BARS)
    query = {"symbol": prefixed(symbol), "scale": interval // MINUTE, "ma": "no", "datalen": count}
    rows = json_in_script(requests.get(_SINA_MINUTES, params=query).text)
    return None if rows is None else pd.DataFrame(rows)


def _tencent_days(service: Service, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame | None:
    try:
        # Only with dashes does akshare read the end's year; else it asks for every year until today.
        return library().stock_zh_a_hist_tx(prefixed(symbol), f"{moment(start):%Y%m%d}", f"{moment(end):%Y-%m-%d}")
    except IndexError:  # no rows; the first reply is the stock's listing date
        return pd.DataFrame() if json_in_script(service.replies[0].text)["data"] else None
