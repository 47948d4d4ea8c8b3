"""The names that columns go by, and finding them in a header."""

import re
from collections.abc import Collection, Sequence

from paperdesk.errors import InputError

# Other names for each column, the best first, in lower case without spaces or punctuation.
OTHER_NAMES = {
    "symbol": "ticker tickersymbol tscode code stockcode stock instrument pair asset security sym symbols tickers",
    "date": "tradedate tradingdate tradeday exdate day",
    "time": "datetime timestamp opentime tradetime ts unix published publishedat",
    "open": "openprice opening o",
    "high": "highprice h",
    "low": "lowprice l",
    "close": "closeprice closing closelast last c",
    "volume": "vol v",
    "amount": "quotevolume money",
    "pre_close": "prevclose previousclose",
    "adj_factor": "adjustmentfactor adjustfactor",
    "adj_close": "adjustedclose closeadj",
    "limit_up": "uplimit highlimit",
    "limit_down": "downlimit lowlimit",
    "quantity": "qty shares units size",
    "weight": "targetweight",
    "side": "action direction buysell",
    "dividend": "dividends cashdividend",
    "split": "splits stocksplits splitratio",
    "pay_date": "paymentdate payabledate",
    "headline": "title",
    "body": "summary content",
    "industry": "sector",
    "listed": "listdate ipodate",
    "delisted": "delistdate",
    "joined": "added indate startdate start",
    "left": "removed outdate enddate end",
}

# Headings that give away a layout whose familiar names hold something else.
MISLEADING_LAYOUTS = {
    ("tscode", "vol"): "tushare counts vol in lots and amount in thousands. "
    "Multiply them by 100 and 1,000, and rename vol to volume.",
    ("tickvol", "vol"): "MetaTrader's VOL is often all zeros. Keep one of TICKVOL and VOL, and rename it to volume.",
}


def find_columns(header: Sequence[str], wanted: Collection[str], place: str) -> dict[str, int]:
    """The position in the header of each wanted column that it has."""
    headings = [_plain(heading) for heading in header]
    for telltales, fix in MISLEADING_LAYOUTS.items():
        if "volume" in wanted and set(telltales) <= set(headings):
            raise InputError(f"{place}: {fix}")
    found = _best_headings(headings, wanted)
    for name, heading in found.items():
        if headings.count(heading) > 1:
            raise InputError(f"{place}: more than one column is headed {name!r}. Remove or rename the rest.")
    return {name: headings.index(heading) for name, heading in found.items()}


def count_known(header: Sequence[str], wanted: Collection[str]) -> int:
    """How many of the wanted columns a line names, which tells the header from a title."""
    return len(_best_headings([_plain(heading) for heading in header], wanted))


def _best_headings(headings: Sequence[str], wanted: Collection[str]) -> dict[str, str]:
    return {
        name: heading
        for name in wanted
        for heading in reversed([_plain(name), *OTHER_NAMES.get(name, "").split()])
        if heading in headings
    }


def _plain(heading: str) -> str:
    # Only notes that leave the values' meaning alone are dropped: "Close ($)", but not "Volume (lots)".
    return re.sub(r"\((utc|usdt?|cny|rmb|shares)\)|[\W_]", "", heading.lower())
