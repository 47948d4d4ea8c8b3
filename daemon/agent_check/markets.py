"""The simulated markets on which an agent is checked, and the rewriting of a market's future to expose look-ahead."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from itertools import chain, repeat
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.formulas.names import is_built_in
from paperdesk.market.bars import derive_fields
from paperdesk.market.build import build_panel
from paperdesk.market.panel import Panel, copy_records
from paperdesk.market.scores import SCORE_FIELD, SCORE_TIME, ScoreFile, with_scores
from paperdesk.market.times import DAY, MINUTE, day_number, interval_name
from paperdesk.market.venues import VENUES, Market

from ...feeds.simulated import SimulatedFeed, plant_headlines

CHECKED_BARS = 120

# These markets and intervals are tried in order, until the agent trades on one.
_MARKETS: tuple[tuple[Market, int], ...] = tuple(
    (market, interval)
    for market, venue in VENUES.items()
    for interval in (DAY, 30 * MINUTE if venue.always_open else 15 * MINUTE)
)
_SYMBOL_FORMATS = {"ticker": "SIM{letter}", "code": "6000{number:02}.SH", "pair": "SIM{letter}/USDT"}
_SPARE_DAYS = 14  # after the last one, past any holiday
_DEFAULT_DAY = date(2024, 1, 2)
_EARLIER_BARS = 1_500
_INDUSTRY_SIZE = 4  # symbols
_PRICES = ["open", "high", "low", "close"]


@dataclass(frozen=True)
class CheckMarket:
    """The data on which an agent is checked: the bars from `first` to `last`, with earlier ones for training."""

    name: str
    load: Callable[[tuple[str, ...], bool, tuple[str, ...], tuple[str, ...]], Panel]  # takes the parts of a DataNeeds
    first: date | None = None
    last: date | None = None

    def rows(self, panel: Panel) -> range:
        rows = panel.rows(self.first, self.last)
        return rows if self.first else rows[-CHECKED_BARS:]

    def with_scores(self, panel: Panel, file: ScoreFile | None) -> Panel:
        """Return the panel with the scores of an agent's file, if it has one."""
        return with_scores(panel, file, self.rows(panel))


class _SimulatedMarket(CheckMarket):
    def with_scores(self, panel: Panel, file: ScoreFile | None) -> Panel:
        """Return the panel with made-up scores once the file has been read, since it has none for these symbols."""
        if file is None:
            return panel
        file.read(panel.market, panel.interval)
        fields = {**panel.fields, SCORE_FIELD: _random_field(SCORE_FIELD, panel)}
        return replace(panel, fields=fields, series={**panel.series, SCORE_TIME: panel.clock["time"].astype(float)})


def simulated_markets(
    market: Market | None, interval: int | None, symbols: Sequence[str], first: date | None, last: date | None
) -> list[CheckMarket]:
    """Return simulated markets to try in turn, varying whichever of `market`, `interval` and `symbols` is not given."""
    allowed: list[tuple[Market, int]] = [(market or code, interval or seconds) for code, seconds in _MARKETS]
    markets = []
    for code, seconds in dict.fromkeys(allowed):
        count = 12 if seconds == DAY else 3
        symbol_format = _SYMBOL_FORMATS[VENUES[code].symbol_style]
        names = [symbol_format.format(letter=chr(65 + n), number=n + 1) for n in range(count)]
        for chosen in [symbols] if symbols else [names, names[:2], names[:1]]:
            load = partial(_simulate, Want(code, seconds, tuple(chosen)), first, last)
            markets.append(_SimulatedMarket(f"simulated {interval_name(seconds)} {code} bars", load, first, last))
    return markets


@cache
def _simulate(
    want: Want,
    first: date | None,
    last: date | None,
    series: tuple[str, ...],
    news: bool,
    fields: tuple[str, ...],
    optional_fields: tuple[str, ...],
) -> Panel:
    """Return a simulated panel with patterns to trade: a pair and trends in daily bars, short drifts in intraday."""
    is_daily = want.interval == DAY
    open_share = 2 / 3 if is_daily else 1 / 6
    pace = want.interval if VENUES[want.market].always_open else int(want.interval / open_share)  # seconds for each bar
    start = _seconds(first or last or _DEFAULT_DAY) - max(_EARLIER_BARS * pace, 10 * DAY)
    end = _seconds(last) if last else _seconds(first or _DEFAULT_DAY) + CHECKED_BARS * pace
    start, end = (start // DAY - 1) * DAY, (end // DAY + _SPARE_DAYS + 1) * DAY - 1
    pair = {"pattern": "pairs", "half_life": 4}
    trends = {"pattern": "trends", "half_life": 40, "strength": 0.6}
    drifts = {"pattern": "drifts", "half_life": 4, "strength": 1}
    patterns: Iterable[Any] = chain([pair, pair], repeat(trends)) if is_daily else repeat(drifts)
    parts = [
        SimulatedFeed(SimulatedFeed.Params(**pattern)).fetch(replace(want, symbols=(symbol,)), start, end)
        for symbol, pattern in zip(want.symbols, patterns, strict=False)
    ]
    frames = [part.bars for part in parts]
    securities = pd.concat([part.securities for part in parts if part.securities is not None])
    securities["industry"] = [f"industry {column // _INDUSTRY_SIZE + 1}" for column in range(len(securities))]
    headlines = plant_headlines(pd.concat(frames), want.market, want.interval, 0, 0.9) if news else None
    actions = _add_events(frames, want.symbols)
    dataset = Dataset(pd.concat(frames, ignore_index=True), actions=actions, securities=securities, news=headlines)
    panel = build_panel(dataset, want.market, interval=want.interval, news=news)
    # A column named like `cap` or `adv20` would hide what that name means in a formula.
    names = (*fields, *(name for name in optional_fields if not is_built_in(name)))
    values = {name: _random_field(name, panel) for name in names}
    return replace(panel, series={name: _random_walk(name, len(panel)) for name in series}, fields=values)


def _seconds(day: date) -> int:
    return day_number(date(day.year, day.month, day.day)) * DAY


def _add_events(frames: list[pd.DataFrame], symbols: Sequence[str]) -> pd.DataFrame:
    """Return a table of a split and a dividend. Edit into `frames` the split and, with enough symbols, missing bars."""
    split, paid = (frames[0]["time"].iloc[-CHECKED_BARS // part].normalize() for part in (2, 3))
    frames[0].loc[frames[0]["time"] < split, _PRICES] *= 2
    if len(frames) > 2:
        frames[2] = frames[2].drop(frames[2].index[-50:-47])
    if len(frames) > 3:
        frames[-1] = frames[-1].tail(CHECKED_BARS * 3 // 4)
    actions = {"symbol": symbols[0], "date": [split, paid], "split": [2.0, 1.0], "dividend": [0, 0.1]}
    return pd.DataFrame(actions)


def _random_field(name: str, panel: Panel) -> np.ndarray:
    return np.column_stack([_random_walk(name + symbol, len(panel)) for symbol in panel.symbols])


def _random_walk(name: str, count: int) -> np.ndarray:
    return 100 * np.exp(np.random.default_rng(crc32(name.encode())).normal(0, 0.01, count).cumsum())


def with_other_future(panel: Panel, row: int) -> Panel:
    """Return a copy of the panel in which, after `row`, prices move the opposite way and the other data is altered."""
    generator = np.random.default_rng(row)
    later = slice(row + 1, None)
    today = int(panel.clock["day"][row])
    bars = copy_records(panel.bars)
    adjusted = panel.adjusted()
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
        resampled = [news.rows[other] for other in generator.integers(0, len(panel), len(future))]
        news = replace(news, rows=[*news.rows[: row + 1], *resampled])
    return replace(panel, securities=securities, bars=bars, series=series, news=news, fields=fields)
