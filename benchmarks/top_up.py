"""The requests that a daily top-up of 5,000 A-shares takes from a new start, against the tests' loopback stand-ins."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from paperdesk.feeds.akshare.feed import AkshareFeed
from paperdesk.feeds.baostock.feed import BaostockFeed
from paperdesk.feeds.cn_common.caching import DiskCache

from paperdesk.fetching.remote import RemoteFeed
from paperdesk.files.dataset import Dataset
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, HOUR
from tests.feeds.standins import StandIns, wave

from .harness import finish, report

SYMBOLS = [f"{600_000 + number}.SH" for number in range(5_000)]
DAYS = calendar_of("cn").labels(19_877, 19_888, DAY).tolist()
ASKED_SESSIONS = 7  # the new one, the last stored one, and five more to notice revisions
EX_DATES_A_SESSION = 20  # a dividend a year for each stock
EX_DATES_TODAY = 600  # more than on the busiest days of the dividend season
SUSPENDED, RESUMING = SYMBOLS[-13:-3], SYMBOLS[-3:]


def fill(web: StandIns) -> None:
    web.bars = {(symbol, DAY): [wave(day, DAY) for day in DAYS] for symbol in SYMBOLS}
    for symbol in SUSPENDED + RESUMING:
        del web.bars[symbol, DAY][-4 : -1 if symbol in RESUMING else None]
    paying = iter(SYMBOLS[1:])
    web.dividends = {next(paying): {day: 1.0} for day in DAYS[1:-1] for _ in range(EX_DATES_A_SESSION)}
    web.dividends |= {next(paying): {DAYS[-1]: 1.0} for _ in range(EX_DATES_TODAY)}


@contextmanager
def started(feed_cls: type[RemoteFeed], cache: Path, day: int) -> Iterator[RemoteFeed]:
    """Yield a new feed, with the clock set to the evening of a day."""
    real = time.time
    shift = day + 12 * HOUR - real()
    with patch("time.time", lambda: real() + shift):
        yield feed_cls(feed_cls.Params(pause=0), cache)


def fetch_the_day_before(web: StandIns, feed_cls: type[RemoteFeed], cache: Path) -> None:
    """Leave the cache as yesterday's fetch would. Stocks without any event are alike, so one stands for them all."""
    plain, eventful = SYMBOLS[0], {*SUSPENDED, *RESUMING}
    eventful |= {symbol for symbol, paid in web.dividends.items() if DAYS[-1] not in paid}
    with started(feed_cls, cache, DAYS[-2]) as feed:
        for symbol in (plain, *eventful):
            feed.bars("cn", symbol, DAY, DAYS[0], DAYS[-2])
    recent = DiskCache(cache, "ashares/recent")
    if window := recent.get(plain):
        for symbol in set(SYMBOLS) - eventful:
            recent.put(symbol, window)


def check(web: StandIns, symbol: str, answer: Dataset) -> None:
    closes = [bar.close for bar in web.bars[symbol, DAY] if bar.time >= DAYS[-ASKED_SESSIONS]]
    assert answer.bars["close"].tolist() == closes
    if DAYS[-1] in web.dividends.get(symbol, {}):
        assert answer.actions is not None
        assert answer.actions["dividend"].tolist() == [1.0]


def main(scratch: Path) -> None:
    cases = {
        "baostock": (BaostockFeed, BaostockFeed),
        "akshare": (AkshareFeed, AkshareFeed),
        "akshare, on its first day as baostock's fallback": (BaostockFeed, AkshareFeed),
    }
    detail = f"{EX_DATES_TODAY} ex-dates, {len(SUSPENDED)} stocks suspended and {len(RESUMING)} resuming"
    with StandIns() as web:
        fill(web)
        for name, (yesterdays, todays) in cases.items():
            fetch_the_day_before(web, yesterdays, scratch / name)
            web.requests.clear()
            with started(todays, scratch / name, DAYS[-1]) as feed:
                assert feed.members("ALL") == SYMBOLS
                for symbol in SYMBOLS:
                    answer = feed.bars("cn", symbol, DAY, DAYS[-ASKED_SESSIONS], DAYS[-1])
                    check(web, symbol, answer)
            requests = web.requests["baostock"] + web.requests["akshare"]
            report(f"{name}: a top-up of {len(SYMBOLS):,} stocks", detail, requests, 99, True, " requests")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
