"""Telling a failure from a merger or a change of code, since baostock gives no cause for a delisting."""

from functools import partial

from paperdesk.market.times import DAY

from ..ashares.caching import DailyAnswers
from ..ashares.days import beijing_day
from .listings import FUND, Listing
from .quotes import Quotes

_YEAR = 365 * DAY
# An exchange flags a stock as ST before it expels it, unless the cause is a price under one yuan.
_LOWEST_SOUND_PRICE = 2.0


class Endings:
    def __init__(self, quotes: Quotes) -> None:
        self._quotes, self._answers = quotes, DailyAnswers()

    def is_orderly(self, symbol: str, listing: Listing) -> bool:
        """Return whether a security has been delisted, and not as a failure. A fund that closes pays out its assets."""
        if listing.delisted is None or listing.delisted > beijing_day():
            return False
        return listing.kind == FUND or self._answers.get(symbol, partial(self._was_sound, symbol, listing.delisted))

    def _was_sound(self, symbol: str, delisted: int) -> bool:
        rows = self._quotes.from_history(symbol, delisted - _YEAR, delisted)
        closes = rows.loc[rows["volume"] > 0, "close"].tolist()
        return bool(closes) and closes[-1] >= _LOWEST_SOUND_PRICE and set(rows["is_st"]) == {0}
