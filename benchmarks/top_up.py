"""The requests that a daily top-up of 5,000 A-shares takes from a new start, against the tests' loopback stand-ins."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from paperdesk.feeds.akshare.feed import AkshareFeed
from paperdesk.feeds.ashares.caching import Saved
from paperdesk.feeds.baostock.feed import BaostockFeed

from paperdesk.fetching.remote import RemoteFeed
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR
from tests.feeds.standins import StandIns, wave

from .harness import finish, report

SYMBOLS = [f"{600_000 + number}.SH" for number in range(5_000)]
DAYS = calendar_of("cn").labels(19_877, 19_888, DAY).tolist()
ASKED_SESSIONS = 7  # the new one, the last stored one, and five more to notice revisions
EX_DATES_A_SESSION = 20  # a dividend a year for each stock
SUSPENDED, RESUMING = SYMBOLS[-13:-3], SYMBOLS[-3:]


def fill(web: StandIns) -> None:
    web.bars = {(symbol, DAY): [wave(day, DAY) for day in DAYS] for symbol in SYMBOLS}
    for symbol in SUSPENDED + RESUMING:
        del web.bars[symbol, DAY][-4 : -1 if symbol in RESUMING else None]
    paying = iter(SYMBOLS[1:])
    web.dividends = {next(paying): {day: 1.0} for day in DAYS[1:] for _ in range(EX_DATES_A_SESSION)}


@contextmanager
def started(feed_cls: type[RemoteFeed], cache: Path, day: int) -> Iterator[RemoteFeed]:
    """Yield a new feed, with the clock set to the evening of a day."""
    real = time.time
    shift = day + 12 * HOUR - real()
    with patch("time.time", lambda: real() + shift):
        yield feed_cls(feed_cls.Params(pause=0), cache)


def fetch_the_day_before(web: StandIns, feed_cls: type[RemoteFeed], cache: Path) -> None:
    """Leave the cache as yesterday's fetch would. Stocks without any event are alike, so one stands for them all."""
    plain, eventful = SYMBOLS[0], {*web.dividends, *SUSPENDED, *RESUMING}
    with started(feed_cls, cache, DAYS[-2]) as feed:
        for symbol in (plain, *eventful):
            feed.bars("cn", symbol, DAY, DAYS[0], DAYS[-2])
    recent = Saved(cache, "akshare/recent")
    if window := recent.get(plain):
        for symbol in set(SYMBOLS) - eventful:
            recent.put(symbol, window)


def main(cache: Path) -> None:
    with StandIns() as web:
        fill(web)
        for name, feed_cls in (("baostock", BaostockFeed), ("akshare", AkshareFeed)):
            fetch_the_day_before(web, feed_cls, cache)
            web.requests.clear()
            with started(feed_cls, cache, DAYS[-1]) as feed:
                for symbol in feed.members("ALL"):
                    closes = feed.bars("cn", symbol, DAY, DAYS[-ASKED_SESSIONS], DAYS[-1]).bars["close"].tolist()
                    assert closes == [bar.close for bar in web.bars[symbol, DAY] if bar.time >= DAYS[-ASKED_SESSIONS]]
                assert len(feed.members("ALL")) == len(SYMBOLS)
            detail = f"{EX_DATES_A_SESSION} ex-dates, {len(SUSPENDED)} stocks suspended and {len(RESUMING)} resuming"
            report(f"{name}: a top-up of {len(SYMBOLS):,} stocks", detail, web.requests[name], 99, True, " requests")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
