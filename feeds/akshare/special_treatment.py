"""The stocks under special treatment (ST), from whichever source has them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, label_text

from ..ashares.caching import DailyAnswers, Saved
from ..ashares.days import beijing_day
from ..service import Service
from .client import library
from .market import WholeMarket


class SpecialTreatment:
    def __init__(self, params: Any, market: WholeMarket, cache: Path | None) -> None:
        self._eastmoney, self._market = Service("Eastmoney's ST list", params), market
        self._answers, self._saved = DailyAnswers(), Saved(cache, "akshare")

    def flag(self, symbol: str) -> tuple[float, tuple[str, ...]]:
        """Return 1 or 0, or NaN if no list was ever had, with a note for the user unless the list is today's."""
        with suppress(Unavailable, Blocked):
            return float(symbol in self.today()), ()
        failed = "Neither Eastmoney nor Tencent gave today's ST list"
        if (saved := self._saved.get("st")) is None:
            return float("nan"), (f"{failed}, so today's bars have no ST flag, and agents take them for not ST.",)
        day, symbols = saved
        return float(symbol in symbols), (f"{failed}, so that of {label_text(day, DAY)} is used.",)

    def today(self) -> frozenset[str]:
        """Return today's list from Eastmoney, or else the stocks that have ST in their name at Tencent."""
        return self._answers.get("st", self._from_any_source)

    def _from_any_source(self) -> frozenset[str]:
        try:
            symbols = self._eastmoney.ask(
                lambda: frozenset(canonical_symbol(code, "cn") for code in library().stock_zh_a_st_em()["代码"])
            )
        except (Unavailable, Blocked):
            symbols = frozenset(symbol for symbol, name in self._market.names().items() if "ST" in name)
        if not symbols:  # there are always dozens
            raise Unavailable("The list of ST stocks is empty.")
        self._saved.put("st", (beijing_day(), sorted(symbols)))
        return symbols
