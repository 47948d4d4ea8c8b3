"""The benchmark that runs beside an account: finding what its name means, and taking it through each bar."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pandas as pd

from paperdesk.broker.terms import BENCHMARK_CASH
from paperdesk.errors import InputError, UnknownSymbolError
from paperdesk.feed import Want
from paperdesk.fetching.adapter import FeedAdapter, FeedChains
from paperdesk.files.dataset import read_dataset
from paperdesk.history import History
from paperdesk.loading import make_benchmark
from paperdesk.market.indices import (
    BENCHMARK_DAY,
    BENCHMARK_LEVEL,
    EQUAL,
    describe_unknown_benchmark,
    find_series,
    includes_dividends,
    is_equal,
    is_rate,
    total_return_series,
)
from paperdesk.market.panel import Panel
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY
from paperdesk.metrics.equal_weights import EqualWeights
from paperdesk.step import Trader

from ...feeds.files import FilesFeed
from ...storage.benchmarks import ChosenBenchmark
from ...storage.books import Bookkeeper, to_json
from ...storage.ledger import RawConnection
from ..data.feed_pool import Outage
from ..runtime.guard import describe_failure
from ..settings import AccountSettings
from .spec import AccountSpec

_LOOK_BACK = 10 * DAY  # in which an index has a value, even across a holiday
_MAX_BAD_VALUES = 0.01  # of a series; so few that are not positive are a vendor's mistakes, and count as gaps


def guess_benchmark(settings: AccountSettings) -> ChosenBenchmark | None:
    """Return what an account's `benchmark` means going by its name alone, which stands while its feed is unreadable."""
    name = (settings.benchmark or "").strip().upper()
    return _chosen(settings, [name] if includes_dividends(name) is not None else [], is_symbol=False) if name else None


def choose_benchmark(spec: AccountSpec, feeds: FeedChains, time: int) -> ChosenBenchmark:
    """Return what an account's `benchmark` means: a symbol of its feed, or else a series, or equal weights.

    Raise InputError if it is none of these. Only files can show that, since other feeds do not list their symbols.
    """
    settings = spec.settings
    name = settings.benchmark or ""
    if canonical_symbol(name, settings.market) in settings.chosen_symbols:  # even if its bars are still to come
        return _chosen(settings, (), is_symbol=True)
    want = Want(settings.market, spec.interval, settings.chosen_symbols, settings.universe, (name.strip().upper(),))
    try:
        table = pd.concat([_offered_series(adapter, want, time) for adapter in feeds.series])
        names = set(table["series"])
        files = [adapter.feed for adapter in feeds.bars if isinstance(adapter.feed, FilesFeed)]
        other_symbols = [_symbols_without(feed, want, name) for feed in files]
    except Exception as error:  # what a feed returns is not to be trusted
        raise Outage(describe_failure(error)) from None
    is_other_kind = find_series(name, names) or is_equal(name)
    if not is_other_kind and None not in other_symbols and len(files) == len(feeds.bars):
        symbols = {symbol for listed in other_symbols for symbol in listed or ()}
        raise InputError(f"benchmark: {describe_unknown_benchmark(name, symbols, names)}")
    chosen = _chosen(settings, names, is_symbol=not is_other_kind or None in other_symbols)
    values = table.loc[table["series"] == chosen.name, "value"]
    if chosen.kind == "series" and (is_rate(chosen.name) or (values <= 0).mean() > _MAX_BAD_VALUES):
        raise InputError(f"benchmark = {name!r} is no index, but a rate or the like. Choose an index's daily levels.")
    return chosen


def _chosen(settings: AccountSettings, series: Collection[str], is_symbol: bool) -> ChosenBenchmark:
    name = settings.benchmark or ""
    symbol = canonical_symbol(name, settings.market)
    if not is_symbol and symbol not in settings.chosen_symbols:
        if found := find_series(name, series):
            dividends = includes_dividends(found, series), total_return_series(found, series)
            return ChosenBenchmark("series", found, *dividends)
        if is_equal(name):
            return ChosenBenchmark(EQUAL, EQUAL, includes_dividends=True)
    return ChosenBenchmark("hold", symbol)


def _offered_series(adapter: FeedAdapter, want: Want, time: int) -> pd.DataFrame:
    """Return the names of a feed's series, with the values of those that can be had without asking a service."""
    table = None
    if isinstance(adapter.feed, FilesFeed):
        table = History(adapter.feed.params.path, want.market).series_table().reindex(columns=["series", "value"])
    elif adapter.remote is None:
        with suppress(InputError):  # the feed has no such series
            table = adapter.feed.fetch(want, time - _LOOK_BACK, time).series
    names = adapter.remote.series_names if adapter.remote else ()
    return pd.DataFrame({"series": list(names), "value": math.nan}) if table is None else table


def _symbols_without(feed: FilesFeed, want: Want, name: str) -> tuple[str, ...] | None:
    """Return the symbols of a feed's files if `name` is not among them, and None if it is."""
    try:
        read_dataset(feed.params.path, want.market, [name], since=0, until=0)
    except UnknownSymbolError as error:
        return error.available
    return None


class RunningBenchmark:
    """What an account's opening cash would be worth in its benchmark, from one bar to the next.

    Buy-and-hold has books of its own. It also runs beside an index, whose state is stored with those books.
    """

    def __init__(self, ledger: RawConnection, account_id: int, spec: AccountSpec, window: Panel) -> None:
        self._trader = Trader(make_benchmark(spec.benchmark_symbol), window, spec.settings.for_benchmark(window))
        self._bookkeeper = Bookkeeper(ledger, account_id, True, self._trader)
        state, chosen = self._trader.agent.state, spec.benchmark
        self._index_name = chosen.name if chosen and chosen.kind != "hold" else None
        self._symbol = chosen.name if chosen and chosen.kind == "hold" else None
        if state.pop("symbol", None) != self._symbol and list(self._trader.account.positions) != [self._symbol]:
            state.pop("bought", None)  # the config has named another benchmark, which is now bought
        index = state.pop("index", {})
        # Another index goes on from the value that the earlier one had reached.
        self._index: dict[str, Any] = index if index.get("name") == self._index_name else {"value": index.get("value")}
        is_equal_weights = chosen and chosen.kind == EQUAL
        self._portfolio = (
            EqualWeights(window, spec.settings, self._index.get("portfolio")) if is_equal_weights else None
        )

    def move_to(self, window: Panel, row: int) -> None:
        self._trader.move_to(window, row)

    def step(self, window: Panel, row: int, opening_cash: float) -> float:
        """Advance through this row of the window, and return the benchmark's value at its close."""
        self._trader.step()
        held = self._trader.account.equity / BENCHMARK_CASH * opening_cash
        if not self._index_name:
            return held
        index = self._index
        if "name" not in index:
            value = index["value"] or held
            index.update(name=self._index_name, since=int(window.clock["day"][row]), opening=value, value=value)
        if self._portfolio:
            index["value"] = self._portfolio.advance(window, range(row, row + 1)).item() * index["opening"]
        elif window.series[BENCHMARK_DAY][row] >= index["since"]:
            level = window.series[BENCHMARK_LEVEL].item(row)
            if 0 < level < math.inf:
                index["value"] = level / index.setdefault("first_level", level) * index["opening"]
        return index["value"]

    def save(self, next_close: int) -> None:
        state = self._trader.agent.state | ({"symbol": self._symbol} if self._symbol else {})
        if self._index_name:
            state["index"] = self._index | ({"portfolio": self._portfolio.state} if self._portfolio else {})
        self._bookkeeper.save(next_close, (to_json(state), None))
