"""Building or topping up a dataset in one go."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from ..errors import InputError, join_names
from ..feed import Want
from ..fileio import locked_folder
from ..files.fetched import read_index
from ..market.symbols import canonical_symbol
from ..market.times import DAY, day_number, interval_name, label_text, midnight, parse_interval
from ..market.venues import Market
from .adapter import FeedAdapter, FeedChains
from .remote import Unavailable
from .store import Store
from .updater import StoreUpdater, no_bars_error

_DAILY_DAYS, _INTRADAY_DAYS = 10 * 365, 30
_LOCK = ".fetch.lock"


@dataclass(frozen=True)
class DownloadRequest:
    """What is left out is taken from the dataset, if there is one already."""

    market: Market
    interval: str | None = None
    symbols: Sequence[str] = ()
    universe: str | None = None
    series: Sequence[str] = ()
    news: bool = False
    first: date | None = None
    last: date | None = None
    repair: bool = False


def download(
    folder: Path, feeds: Sequence[FeedAdapter], order: DownloadRequest, progress: Callable[[int, int, str], None]
) -> dict[str, Any]:
    """Returns a summary. What has come is kept even if the rest fails."""
    index = read_index(folder)
    if index is None and folder.is_dir() and any(not file.name.startswith(".") for file in folder.iterdir()):
        raise InputError(f"{folder} holds files that `data fetch` did not write. Name a new or empty folder.")
    store = Store(folder, order.market, parse_interval(order.interval or (index["interval"] if index else "1d")))
    if store.used_until:
        raise InputError(f"{folder} is a desk's own record, which its daemon tops up. Name another folder.")
    want = _want(store, order)
    adapters = FeedChains(tuple(feeds), tuple(feeds), tuple(feeds) if order.news else ())
    adapters.check(want)
    end = midnight(order.last + timedelta(days=1), order.market) if order.last else math.inf
    updater = StoreUpdater(store, want, adapters, _start(store, feeds, want, order, min(end, time.time())), end)

    def report(done: int, total: int, symbol: str) -> bool:
        progress(done, total, symbol)
        return True

    try:
        with locked_folder(folder, f"Another `data fetch` is filling {folder}. Wait for it to finish.", _LOCK):
            if order.repair:
                store.forget(updater.symbols)
            outcome = updater.collect(time.time, report)
            if updater.trouble is None:
                updater.collect_news(time.time(), is_only_poll=True)
    except Unavailable as error:
        raise InputError(f"The bars are complete, but no news came. {error} Try again later.") from None

    failure = updater.trouble or next(iter(updater.side_failures.values()), None)
    # A desk goes on without a symbol, but whoever typed this command can correct it at once.
    if not failure and (empty := [symbol for symbol in want.symbols if not store.spans[symbol].last]):
        failure = outcome.failures.get(empty[0], no_bars_error(empty))
    if failure:
        failed = f" Not fetched: {join_names(outcome.failures)}." if len(outcome.failures) > 1 else ""
        again = "" if isinstance(failure, InputError) else " What came is kept: run the command again to resume."
        raise InputError(f"{failure}{failed}{again}")
    lasts = {symbol: span.last for symbol, span in store.spans.items() if span.last}
    if not lasts:
        raise InputError("The feeds have no bars in this span. Check the symbols and dates.")
    return {
        "out": str(folder),
        "interval": interval_name(store.interval),
        "added": outcome.added,
        "symbols": list(lasts),
        "last": label_text(max(lasts.values()), store.interval),
        "notes": [
            *sorted(outcome.notes),
            *(f"{name}: {error}" for name, error in outcome.failures.items()),
            *filter(None, [updater.news_trouble]),
        ],
    }


def _want(store: Store, order: DownloadRequest) -> Want:
    if order.symbols and order.universe:
        raise InputError("Both --symbols and --universe were given. Give only one of them.")
    symbols = [canonical_symbol(symbol, order.market) for symbol in order.symbols]
    symbols = symbols or ([] if order.universe else [symbol for symbol, span in store.spans.items() if span.last])
    series = dict.fromkeys([*(name.upper() for name in order.series), *store.series_spans])
    return Want(order.market, store.interval, tuple(dict.fromkeys(symbols)), order.universe, tuple(series))


def _start(store: Store, feeds: Sequence[FeedAdapter], want: Want, order: DownloadRequest, end: float) -> float:
    oldest = min(feed.oldest(want, time.time()) for feed in feeds)
    stored = min((span.start for span in store.spans.values()), default=math.inf)
    usual = end - DAY * (_DAILY_DAYS if want.interval == DAY else _INTRADAY_DAYS)
    start = day_number(order.first) * DAY if order.first else stored if store.spans else max(usual, oldest)
    if end < oldest or start < min(oldest - DAY, stored):
        raise InputError(
            f"{join_names(feed.name for feed in feeds)} keeps {interval_name(want.interval)} bars only from "
            f"{label_text(int(oldest), DAY)} on. Choose a later --from and --to, a longer interval or another feed."
        )
    if start > end:
        raise InputError(f"--from {order.first} lies in the future. Choose an earlier date.")
    return start
