"""Dividends and bonus shares from Eastmoney's list, for one stock or for one ex-date."""

from collections import defaultdict
from typing import Any

import pandas as pd

from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import utc_datetime

from ..http_client import HttpClient
from .caching import cached_daily
from .conventions import ExDateAction, actions_in

Plan = dict[str, Any]

_DATA_CENTRE = "https://datacenter-web.eastmoney.com/api/data/v1/get"
_NO_ROWS = 9201  # the data centre's code; any other reply without a result is a fault
_PAGE_SIZE, _MAX_PAGES = 500, 12


class DividendList:
    """Fetches Eastmoney's dividend list, and caches it for the day.

    It does not use akshare, which makes two requests and names thirty columns by their position.
    """

    def __init__(self, params: Any) -> None:
        self._http = HttpClient("Eastmoney's dividend list", params)

    @cached_daily
    def for_symbol(self, symbol: str) -> list[ExDateAction]:
        return self._http.call(lambda: _actions(_plans(f'(SECURITY_CODE="{symbol[:6]}")')))

    @cached_daily
    def for_day(self, day: int) -> dict[str, list[ExDateAction]]:
        """Return, by symbol, the dividends and bonus shares whose ex-date is `day`."""
        return self._http.call(lambda: _by_symbol(_plans(f"(EX_DIVIDEND_DATE='{utc_datetime(day):%Y-%m-%d}')")))


def report_rows(reply: Any) -> list[dict[str, Any]]:
    body = reply.json()
    return [] if body.get("code") == _NO_ROWS else body["result"]["data"]


def _actions(plans: list[Plan]) -> list[ExDateAction]:
    rows = [
        (plan["EX_DIVIDEND_DATE"], plan["PRETAX_BONUS_RMB"], plan["BONUS_IT_RATIO"])
        for plan in plans
        if plan["EX_DIVIDEND_DATE"]
        and not any(word in (plan["ASSIGN_PROGRESS"] or "") for word in ("取消", "停止", "终止"))
    ]
    types = {"date": "datetime64[s]", "dividend": float, "split": float}
    per_ten = pd.DataFrame(pd.DataFrame(rows, columns=list(types)).astype(types).groupby("date").sum())
    per_share = per_ten.assign(dividend=per_ten["dividend"] / 10, split=1 + per_ten["split"] / 10)
    return actions_in(per_share.round(8).reset_index())


def _plans(condition: str) -> list[Plan]:
    import requests

    query = {"reportName": "RPT_SHAREBONUS_DET", "columns": "ALL", "filter": condition, "pageSize": _PAGE_SIZE}
    # Without an order, a row could be on two pages.
    query |= {"sortColumns": "SECURITY_CODE", "sortTypes": 1, "source": "WEB", "client": "WEB"}
    plans = []
    for page in range(1, _MAX_PAGES + 1):
        reply = requests.get(_DATA_CENTRE, params=query | {"pageNumber": page})
        rows = report_rows(reply)
        plans += rows
        if len(rows) < _PAGE_SIZE or page >= reply.json()["result"]["pages"]:
            break
    return plans


def _by_symbol(plans: list[Plan]) -> dict[str, list[ExDateAction]]:
    grouped = defaultdict(list)
    for plan in plans:
        grouped[canonical_symbol(plan["SECURITY_CODE"], "cn")].append(plan)
    return {symbol: _actions(group) for symbol, group in grouped.items()}
