"""The one-off download behind `data fetch`, which builds a dataset folder or brings one up to date."""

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
from ..files.fetched_layout import read_index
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
    """What `data fetch` is to download. Anything left out is taken from the existing dataset, if there is one."""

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
    folder: Path, feeds: Sequence[FeedAdapter], request: DownloadRequest, progress: Callable[[int, int, str], None]
) -> dict[str, Any]:
    """Fetch the requested data into `folder`, and return a dict of what was added. A failure keeps what came."""
    index = read_index(folder)
    if index is None and folder.is_dir() and any(not file.name.startswith(".") for file in folder.iterdir()):
        raise InputError(f"{folder} holds files that `data fetch` did not write. Name a new or empty folder.")
    store = Store(folder, request.market, parse_interval(request.interval or (index["interval"] if index else "1d")))
    if store.used_until:
        raise InputError(f"{folder} is a desk's own record, which its daemon tops up. Name another folder.")
    want = _want_of(store, request)
    adapters = FeedChains(tuple(feeds), tuple(feeds), tuple(feeds) if request.news else ())
    adapters.check(want)
    end = midnight(request.last + timedelta(days=1), request.market) if request.last else math.inf
    updater = StoreUpdater(store, want, adapters, _start_time(store, feeds, want, request, min(end, time.time())), end)

    def on_progress(done: int, total: int, symbol: str) -> bool:
        progress(done, total, symbol)
        return True

    try:
        with locked_folder(folder, f"Another `data fetch` is filling {folder}. Wait for it to finish.", _LOCK):
            if request.repair:
                store.forget(updater.symbols)
            report = updater.update(time.time, on_progress)
            if updater.trouble is None:
                updater.update_news(time.time(), is_only_poll=True)
    except Unavailable as error:
        raise InputError(f"The bars are complete, but no news came. {error} Try again later.") from None

    failure = updater.trouble or next(iter(updater.side_failures.values()), None)
    # A desk goes on without a symbol, but whoever typed this command can correct it at once.
    empty = [symbol for symbol in want.symbols if not store.last_label(symbol)]
    if empty and not failure:
        failure = report.failures.get(empty[0], no_bars_error(empty))
    if failure:
        failed = f" Not fetched: {join_names(report.failures)}." if len(report.failures) > 1 else ""
        advice = "" if isinstance(failure, InputError) else " What came is kept: run the command again to resume."
        raise InputError(f"{failure}{failed}{advice}")
    last_labels = {symbol: coverage.last for symbol, coverage in store.coverage.items() if coverage.last}
    if not last_labels:
        raise InputError("The feeds have no bars in this span. Check the symbols and dates.")
    return {
        "out": str(folder),
        "interval": interval_name(store.interval),
        "added": report.added,
        "symbols": list(last_labels),
        "last": label_text(max(last_labels.values()), store.interval),
        "notes": [
            *sorted(report.notes),
            *(f"{name}: {error}" for name, error in report.failures.items()),
            *filter(None, [updater.news_trouble]),
        ],
    }


def _want_of(store: Store, request: DownloadRequest) -> Want:
    if request.symbols and request.universe:
        raise InputError("Both --symbols and --universe were given. Give only one of them.")
    symbols = [canonical_symbol(symbol, request.market) for symbol in request.symbols]
    if not (symbols or request.universe):
        symbols = list(filter(store.last_label, store.coverage))
    series = dict.fromkeys([*(name.upper() for name in request.series), *store.series_coverage])
    return Want(request.market, store.interval, tuple(dict.fromkeys(symbols)), request.universe, tuple(series))


def _start_time(store: Store, feeds: Sequence[FeedAdapter], want: Want, request: DownloadRequest, end: float) -> float:
    oldest = min(feed.earliest_time(want, time.time()) for feed in feeds)
    stored = min((coverage.start for coverage in store.coverage.values()), default=math.inf)
    if request.first:
        start = day_number(request.first) * DAY
    elif store.coverage:
        start = stored
    else:
        start = max(end - DAY * (_DAILY_DAYS if want.interval == DAY else _INTRADAY_DAYS), oldest)
    if end < oldest or start < min(oldest - DAY, stored):
        raise InputError(
            f"{join_names(feed.name for feed in feeds)} keeps {interval_name(want.interval)} bars only from "
            f"{label_text(int(oldest), DAY)} on. Choose a later --from and --to, a longer interval or another feed."
        )
    if start > end:
        raise InputError(f"--from {request.first} lies in the future. Choose an earlier date.")
    return start
