"""Made-up markets to check an agent on, and another future for any market."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import derive_fields
from paperdesk.market.build import build_panel
from paperdesk.market.panel import Panel
from paperdesk.market.times import DAY, MINUTE, day_number, interval_name
from paperdesk.market.venues import VENUES, Market

from ...feeds.simulated import SimulatedFeed, plant_headlines

CHECKED_BARS = 120

# In the order in which they are offered, until the agent trades on one.
_KINDS: tuple[tuple[Market, int], ...] = (
    ("us", DAY),
    ("us", 15 * MINUTE),
    ("cn", DAY),
    ("cn", 15 * MINUTE),
    ("crypto", DAY),
    ("crypto", 30 * MINUTE),
)
_SPELLINGS = {"us": "SIM{letter}", "cn": "6000{number:02}.SH", "crypto": "SIM{letter}/USDT"}
_LAST, _EARLIER_BARS = date(2024, 1, 2), 1_500
_PRICES = ["open", "high", "low", "close"]


@dataclass(frozen=True)
class CheckMarket:
    """Where an agent is checked: on the bars from `first` to `last`, after training on earlier ones."""

    name: str
    load: Callable[[tuple[str, ...], bool, tuple[str, ...]], Panel]  # takes the parts of a DataNeeds
    first: date | None = None
    last: date | None = None

    def rows(self, panel: Panel) -> range:
        rows = panel.rows(self.first, self.last)
        return rows if self.first else rows[-CHECKED_BARS:]


def simulated_markets(
    market: Market | None, interval: int | None, symbols: Sequence[str], first: date | None, last: date | None
) -> list[CheckMarket]:
    """What is not given is tried in turn, each market with many symbols, with a pair, and with one."""
    kinds = dict.fromkeys((market or each, interval or its_interval) for each, its_interval in _KINDS)
    offers: list[tuple[Any, int, int]] = [
        (*kind, count) for kind in kinds for count in ([0] if symbols else [12 if kind[1] == DAY else 3, 2, 1])
    ]
    grounds = []
    for each, its_interval, count in offers:
        names = symbols or [_SPELLINGS[each].format(letter=chr(65 + n), number=n + 1) for n in range(count)]
        load = partial(_simulate, Want(each, its_interval, tuple(names)), first, last)
        grounds.append(CheckMarket(f"simulated {interval_name(its_interval)} {each} bars", load, first, last))
    return grounds


@cache
def _simulate(
    want: Want, first: date | None, last: date | None, series: tuple[str, ...], news: bool, fields: tuple[str, ...]
) -> Panel:
    """A pair that reverts and symbols that trend, so that most agents find something to trade."""
    is_daily = want.interval == DAY
    open_share = 1 if VENUES[want.market].always_open else 2 / 3 if is_daily else 1 / 6
    pace = int(want.interval / open_share)  # seconds on the calendar for each bar
    start, end = (
        day_number(date(day.year, day.month, day.day)) * DAY for day in (first or last or _LAST, last or first or _LAST)
    )
    start, end = start - max(_EARLIER_BARS * pace, 10 * DAY), end if last else end + CHECKED_BARS * pace
    trends = {"pattern": "trends", "half_life": 40, "strength": 0.6}
    drifts = {"pattern": "drifts", "half_life": 4, "strength": 1}
    patterns = (
        [{"pattern": "pairs", "half_life": 4}] * 2 + [trends] * len(want.symbols)
        if is_daily
        else [drifts] * len(want.symbols)
    )
    parts = [
        SimulatedFeed(SimulatedFeed.Params(**pattern)).fetch(replace(want, symbols=(symbol,)), start, end)
        for symbol, pattern in zip(want.symbols, patterns, strict=False)
    ]
    frames = [part.bars for part in parts]
    securities = pd.concat([part.securities for part in parts if part.securities is not None])
    headlines = plant_headlines(pd.concat(frames), want.market, want.interval, 0, 0.9) if news else None
    actions = _roughen(frames, want.symbols)
    dataset = Dataset(pd.concat(frames, ignore_index=True), actions=actions, securities=securities, news=headlines)
    panel = build_panel(dataset, want.market, interval=want.interval, news=news)
    values = {name: np.column_stack([_series(name + each, len(panel)) for each in panel.symbols]) for name in fields}
    return replace(panel, series={name: _series(name, len(panel)) for name in series}, fields=values)


def _roughen(frames: list[pd.DataFrame], symbols: Sequence[str]) -> pd.DataFrame:
    """Put a split, a dividend, a suspension and a new listing among the checked bars. Returns the actions."""
    split, paid = (frames[0]["time"].iloc[-CHECKED_BARS // part].normalize() for part in (2, 3))
    frames[0].loc[frames[0]["time"] < split, _PRICES] *= 2
    if len(frames) > 2:
        frames[2] = frames[2].drop(frames[2].index[-50:-47])
    if len(frames) > 3:
        frames[-1] = frames[-1].tail(CHECKED_BARS * 3 // 4)
    actions = {"symbol": symbols[0], "date": [split, paid], "split": [2.0, 1.0], "dividend": [0, 0.1]}
    return pd.DataFrame(actions)


def _series(name: str, count: int) -> np.ndarray:
    return 100 * np.exp(np.random.default_rng(crc32(name.encode())).normal(0, 0.01, count).cumsum())


def with_other_future(panel: Panel, row: int) -> Panel:
    """The same up to `row`. After it prices move the opposite way, and all else that can differ does."""
    generator, later, today = np.random.default_rng(row), slice(row + 1, None), int(panel.clock["day"][row])
    bars, adjusted = panel.bars.copy(), panel.adjusted()
    future = bars[later]
    mirror = np.nan_to_num((adjusted[row] / adjusted[later]) ** 2, nan=2.0)
    mirror *= np.exp(generator.normal(0, 0.002, future.shape).cumsum(axis=0))
    for name in (*_PRICES, "limit_up", "limit_down"):
        future[name] *= mirror
    for name in ("volume", "amount", "half_spread", "volatility", "daily_value"):
        future[name] *= generator.lognormal(0, 1, future.shape)
    future["reference"] = np.nan
    future["dividend"][:1] = np.nan_to_num(bars["mark"][row]) / 1_000
    future["member"][:, ::3] = False
    derive_fields(bars, panel.clock, row + 1)

    securities = tuple(
        security
        if security.delisted is not None and security.delisted <= today
        else replace(security.before_delisting(), delisted=None if column % 3 else today + 1)
        for column, security in enumerate(panel.securities)
    )
    series = {name: values.copy() for name, values in panel.series.items()}
    for values in series.values():
        values[later] = 2 * values[row] - values[later] + generator.normal(0, 0.01, len(future)) * values[row]
    fields = {name: values.copy() for name, values in panel.fields.items()}
    for values in fields.values():
        values[later] = generator.permuted(values[later], axis=1) * generator.lognormal(0, 1, future.shape)
    news = panel.news
    if news:
        retold = [news.rows[other] for other in generator.integers(0, len(panel), len(future))]
        news = replace(news, rows=[*news.rows[: row + 1], *retold])
    return replace(panel, securities=securities, bars=bars, series=series, news=news, fields=fields)
