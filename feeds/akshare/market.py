"""The whole market's names and closing quotes, in a few dozen requests."""

import re
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, moment

from ..ashares.caching import DailyAnswers, Saved
from ..ashares.conventions import coarsened
from ..ashares.days import final_session, opened_session
from ..ashares.windows import Quote
from ..service import Service
from .client import library, prefixed

_LINE = re.compile(r'_((?:sh|sz|bj)\d{6})="([^"]*)"')
_CLOSE = "150000"


class _Layout(NamedTuple):
    url: str
    codes_a_request: int
    separator: str
    stamp: slice  # the fields with the quote's date and time
    places: tuple[int, ...]  # of the fields of Quote
    referer: str


_SINA = _Layout(
    "https://hq.sinajs.cn/list=", 800, ",", slice(30, 32), (1, 4, 5, 3, 8, 9, 2), "https://finance.sina.com.cn/"
)
_TENCENT = _Layout("https://qt.gtimg.cn/q=", 200, "~", slice(30, 31), (5, 33, 34, 3, 6, 35, 4), "https://gu.qq.com/")
QUOTE_SOURCES = {"Sina's quote list": _SINA, "Tencent's quote list": _TENCENT}


class WholeMarket:
    """Reads quotes directly, since akshare's whole-market tables lack either the date or the open, high and low."""

    def __init__(self, params: Any, cache: Path | None) -> None:
        self._list, self._answers = Service("Tencent's stock list", params), DailyAnswers()
        self._services = {source: Service(source, params) for source in QUOTE_SOURCES}
        self._saved = Saved(cache, "akshare")

    def names(self) -> dict[str, str]:
        """Return today's name of every listed stock."""

        def read() -> dict[str, str]:
            table = library().stock_zh_a_spot_tx()
            return {canonical_symbol(code, "cn"): name for code, name in zip(table["code"], table["name"], strict=True)}

        return self._answers.get("names", partial(self._list.ask, read))

    def quotes(self, session: int) -> dict[str, Quote]:
        """Return the closing quotes of the newest session, from the first source that has them."""
        return self._answers.get(session, partial(self._from_any_source, session))

    def sample(self, source: str, symbol: str, session: int) -> Quote | None:
        """Return one symbol's closing quote from one of QUOTE_SOURCES."""
        return _page(self._services[source], QUOTE_SOURCES[source], [symbol], session).get(symbol)

    def _symbols(self) -> list[str]:
        """Return today's stocks, or else the last known ones. A stock that is not among them is asked for by itself."""
        try:
            self._saved.put("stocks", symbols := sorted(self.names()))
        except (Unavailable, Blocked):
            if (symbols := self._saved.get("stocks")) is None:
                raise
        return symbols

    def _from_any_source(self, session: int) -> dict[str, Quote]:
        symbols, failures = self._symbols(), []
        for source, layout in QUOTE_SOURCES.items():
            service, size = self._services[source], layout.codes_a_request
            pages = (_page(service, layout, symbols[n : n + size], session) for n in range(0, len(symbols), size))
            try:
                return {symbol: quote for page in pages for symbol, quote in page.items()}
            except (Unavailable, Blocked) as error:
                failures.append(str(error))
        raise Unavailable(" ".join(failures))


def has_closing_quotes() -> bool:
    """Return whether quotes are now those of the newest final session, as they are until the next opening auction."""
    return opened_session() == final_session()


def _page(service: Service, layout: _Layout, symbols: list[str], session: int) -> dict[str, Quote]:
    url = layout.url + ",".join(map(prefixed, symbols))
    return service.fetch(url, partial(_read, service.name, layout, session), headers={"Referer": layout.referer})


def _read(source: str, layout: _Layout, session: int, reply: Any) -> dict[str, Quote]:
    """Return the quotes that were made after the session's close and on its day."""
    closed, next_day = f"{moment(session):%Y%m%d}{_CLOSE}", f"{moment(session + DAY):%Y%m%d}"
    rows = {}
    for code, line in _LINE.findall(reply.content.decode("gbk", "replace")):
        fields = line.split(layout.separator)
        if closed <= re.sub(r"\D", "", "".join(fields[layout.stamp])) < next_day:
            # Tencent's exact amount ends a field of the form price/volume/amount.
            rows[canonical_symbol(code, "cn")] = [float(fields[n].rpartition("/")[2] or 0) for n in layout.places]
    if not rows:
        raise Unavailable(f"{source} has no closing quotes of {moment(session):%Y-%m-%d}.")
    table = pd.DataFrame.from_dict(rows, "index", columns=list(Quote._fields))
    # Tencent counts shares on the STAR Market and lots elsewhere, so each row's unit is found by itself.
    in_lots = table["amount"] > 10 * table["volume"] * table["high"]
    table = coarsened(table.assign(volume=table["volume"].mask(in_lots, table["volume"] * 100)))
    traded = table.loc[table["volume"] > 0]
    if 2 * (traded["amount"] / traded["volume"]).between(traded["low"] * 0.99, traded["high"] * 1.01).sum() < len(
        traded
    ):
        raise Unavailable(f"{source} sent volumes that fit its amounts neither as shares nor as lots.")
    return {symbol: Quote(*values) for symbol, *values in table.itertuples()}
