"""A remote feed that needs no network."""

from typing import ClassVar

from paperdesk.feeds.simulated import SimulatedFeed

from paperdesk.feed import Want
from paperdesk.fetching.remote import RemoteFeed
from paperdesk.files.dataset import Dataset
from paperdesk.market.times import MINUTE
from paperdesk.market.venues import Market

_bars = SimulatedFeed()


class MadeUpService(RemoteFeed):
    """Answers for one symbol at a time as a data service does, with simulated minutes."""

    markets = ("us",)
    intervals: ClassVar = {MINUTE: None}

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        return Dataset(_bars.fetch(Want(market, interval, (symbol,)), start, end).bars)
