"""The checks with which `doctor` tests what the whole-market top-up assumes of its sources."""

from collections.abc import Callable
from functools import partial

import numpy as np

from paperdesk.market.times import DAY, label_text

from ..ashares.conventions import final_session, require
from ..frames import OHLCV
from .bars import Quotes
from .market import QUOTE_SOURCES, WholeMarket, has_closing_quotes

STOCK = "600519.SH"


class Assumptions:
    """Checks Tencent's stock list, the ST list and the closing quotes against the live sources."""

    def __init__(
        self,
        quotes: Quotes,
        market: WholeMarket,
    ) -> None:
        self._quotes, self._market = quotes, market

    def checks(self) -> dict[str, Callable[[], str]]:
        quotes = {source: partial(self._closing_quote, source) for source in QUOTE_SOURCES}
        return {"stock list": self._stock_list, "ST list": self._st_list, **quotes}

    def _stock_list(self) -> str:
        names = self._market.names()
        require(STOCK in names, f"Tencent's stock list lacks {STOCK}.")
        return f"{len(names):,} stocks"

    def _st_list(self) -> str:
        symbols = self._market.st_stocks()
        require(symbols and STOCK not in symbols, f"The ST list is empty, or has {STOCK}.")
        return f"{len(symbols):,} stocks"

    def _closing_quote(self, source: str) -> str:
        if not has_closing_quotes():
            return "not checked while the market is open"
        session = final_session()
        quote = self._market.sample(source, STOCK, session)
        bars = self._quotes.bars(STOCK, DAY, session, session, lambda: False)
        same = (
            quote
            and len(bars)
            and np.allclose([getattr(quote, name) for name in OHLCV], bars[OHLCV], rtol=1e-3, atol=0)
        )
        require(same, f"Its quote of {STOCK} is not the daily bar of {label_text(session, DAY)}.")
        return f"its quote of {STOCK} is the daily bar of {label_text(session, DAY)}"
