"""ISTG's features of each stock and of the economy, their scaling, and which stocks can be traded each day."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import talib

from paperdesk import InputError, Panel
from paperdesk.broker.instruments import smallest_purchases
from paperdesk.learning.model import WEIGHTS_MISMATCH, Model, require_tensors
from paperdesk.market.bars import MONTH
from paperdesk.market.feature_cache import cached
from paperdesk.market.indicator_chunks import Prices, lagged, price_chunks, prices_by_symbol
from paperdesk.market.rolling import rolling_deviation, rolling_mean

from .params import IstgParams, Scaling

ACCOUNT_FEATURES = ("cash", "in shares", "equity", "close over cost", "last filled", "last refused")
_LABELS = ("stock", "month")
_OHLCV = ("open", "high", "low", "close", "volume", "value traded", "20-day return")
_IN_PRICES = ("SMA 5", "SMA 10", "SMA 20", "SMA 60", "MACD", "MACD signal", "MACD histogram", "upper band",
              "lower band", "ATR")  # fmt: skip
_INDICATORS = (*_IN_PRICES, "K", "D", "RSI", "CCI", "MFI")
_CONTEXT = ("5-day return", "60-day return", "volatility", "overnight", "usual value", "recent volume", "volume today")
_MACRO = ("index return", "index 20-day return", "M1 growth", "M2 growth", "CPI growth", "loan rate", "USD/CNY")

_FROM_VOLUME = ("volume", "value traded", "MFI", "usual value", "recent volume", "volume today")
SERIES = ("SSE_COMPOSITE", "CN_M1_YOY", "CN_M2_YOY", "CN_CPI_YOY", "CN_LOAN_RATE_1Y", "CN_LPR_1Y", "USDCNY")
_LPR_SINCE = np.datetime64("2019-08-20").astype(int)  # when the prime rate replaced the benchmark rate
_MAX_DEVIATIONS = 4
_TAILS = 0.1, 99.9  # percentiles; a few wild prints must not squeeze all other values into one point


def market_names(params: IstgParams, volume: bool) -> list[str]:
    parts = [(_LABELS, params.labels), (_OHLCV + _INDICATORS, True), (_CONTEXT, params.context), (_MACRO, params.macro)]
    names = [name for group, is_used in parts if is_used for name in group]
    return [name for name in names if volume or name not in _FROM_VOLUME]


def input_names(params: IstgParams, names: list[str]) -> list[str]:
    return [*ACCOUNT_FEATURES, *names] if params.account else names


def market_features(panel: Panel, names: Sequence[str], stocks: Sequence[str], first: int = 0) -> np.ndarray:
    """Return days × symbols × names of features, computed from row `first`. "stock" is the index in `stocks`."""
    table = np.full((len(panel), len(panel.symbols), len(names)), np.nan, np.float32)
    daily = {
        "stock": np.searchsorted(np.array(stocks, str), panel.symbols),
        "month": panel.clock["date"][:, None] // MONTH % 12 + 1,
        "volume": np.log1p(np.where(panel.bars["close"] > 0, panel.bars["volume"], 0).clip(0)),
    } | (_macro(panel) if _MACRO[0] in names else {})
    daily = {name: np.broadcast_to(values, table.shape[:2]) for name, values in daily.items()}
    per_stock = [index for index, name in enumerate(names) if name not in daily]
    price_names = [names[index] for index in per_stock]
    for rows, prices in price_chunks(panel, first):
        # Unlisted stocks are left out, so that a cached result also serves a span with later listings.
        listed = np.flatnonzero(prices.close[:, -1] > 0)
        listed_prices = Prices(*(values[listed] for values in prices))
        table[rows, listed[:, None], per_stock] = _price_features(listed_prices, price_names, rows.stop - rows.start)
        for index, name in enumerate(names):
            if name in daily:
                table[rows, :, index] = daily[name][rows]
    return table


@cached
def _price_features(prices: Prices, names: Sequence[str], days: int) -> np.ndarray:
    """Return the features that come from prices and volume, for the last `days` days, as days × symbols × names."""
    features = {name: getattr(prices, name) / lagged(prices.close) for name in ("open", "high", "low", "close")}
    features["value traded"] = np.log1p(prices.volume * prices.close)
    features["20-day return"] = prices.close / lagged(prices.close, 20) - 1
    features |= _indicators(prices) | (_context(prices) if _CONTEXT[0] in names else {})
    return np.array([features[name][:, -days:].T for name in names], np.float32).transpose(1, 2, 0)


def _indicators(prices: Prices) -> dict[str, np.ndarray]:
    values = np.full((len(_INDICATORS), *prices.close.shape), np.nan)
    for column, (_, high, low, close, volume) in prices_by_symbol(prices):
        values[:, column] = (
            *(talib.SMA(close, days) for days in (5, 10, 20, 60)),
            *talib.MACD(close, 12, 26, 9),
            *talib.BBANDS(close, 20, 2, 2)[::2],
            talib.ATR(high, low, close, 14),
            *talib.STOCH(high, low, close, fastk_period=9, slowk_period=3, slowd_period=3),
            talib.RSI(close, 14),
            talib.CCI(high, low, close, 14),
            talib.MFI(high, low, close, volume, 14),
        )
    values[: len(_IN_PRICES)] /= prices.close
    return dict(zip(_INDICATORS, values, strict=True))


def _context(prices: Prices) -> dict[str, np.ndarray]:
    close, value = prices.close, prices.volume * prices.close
    week, month, quarter = (np.log1p(rolling_mean(value.T, days).T) for days in (5, 20, 60))
    values = (
        close / lagged(close, 5) - 1,
        close / lagged(close, 59) - 1,  # ready on the same day as SMA 60
        rolling_deviation((close / lagged(close)).T, 20).T,
        rolling_mean((prices.open / lagged(close)).T, 20).T - 1,
        month,
        week - quarter,
        np.log1p(value) - month,
    )
    return dict(zip(_CONTEXT, values, strict=True))


def _macro(panel: Panel) -> dict[str, np.ndarray]:
    index, m1, m2, cpi, benchmark, prime, dollar = (panel.series[name] for name in SERIES)
    rate = np.where(panel.clock["day"] < _LPR_SINCE, benchmark, prime)
    values = index / lagged(index) - 1, index / lagged(index, 20) - 1, m1, m2, cpi, rate, dollar
    return {name: series[:, None] for name, series in zip(_MACRO, values, strict=True)}


def fit_scale(rows: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Return a 4 × features array of each column's centre, width, floor and ceiling, for `rescale`."""
    if scaling == "range":
        centre, width, bounds = rows.min(axis=0), np.ptp(rows, axis=0), (0, 1)
    else:
        clipped = rows.clip(*np.percentile(rows, _TAILS, axis=0))
        centre, width, bounds = clipped.mean(axis=0), clipped.std(axis=0), (-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    width = np.where(width > 1e-6 * np.abs(centre) + 1e-12, width, np.inf)
    return np.array([centre, width, *np.broadcast_to(np.array(bounds)[:, None], (2, len(centre)))], np.float32)


def load_scale(model: Model, columns: int) -> np.ndarray:
    """Return a model's 4 × `columns` array for `rescale`, or raise InputError if it is misshapen or extreme."""
    require_tensors(model, {"scale": (4, columns)}, limit=np.inf)
    centre, width, *bounds = model.tensors["scale"]
    if not ((np.abs([centre, *bounds]) < 1e20).all() and (width > 1e-15).all()):
        raise InputError(WEIGHTS_MISMATCH)
    return model.tensors["scale"]


def rescale(features: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardise and clip the features in place, and return them. Missing values stay missing."""
    centre, width, floor, ceiling = scale
    features -= centre
    features /= width
    return features.clip(floor, ceiling, out=features)


class Tradability(NamedTuple):
    """Each stock's price, value traded and whether it can be bought, as days × symbols arrays. `at` selects a part."""

    close: np.ndarray  # the last valid close
    split: np.ndarray  # new shares for each old one, since the previous decision
    traded: np.ndarray  # the day's value traded; zero in a suspension, and infinite where the data has no volume
    smallest: np.ndarray  # what the smallest purchase costs
    member: np.ndarray  # of the universe
    buyable: np.ndarray
    known_days: np.ndarray  # consecutive days with no missing feature, up to the span of the frames

    @classmethod
    def of(cls, panel: Panel, features: np.ndarray, params: IstgParams) -> Self:
        bars = panel.bars
        close, member = bars["mark"].copy(), bars["member"].copy()
        traded = np.where(bars["close"] > 0, np.nan_to_num(bars["volume"] * close, nan=np.inf), 0)

        rows = np.arange(len(panel), dtype=np.int32)[:, None]
        last_gap = np.maximum.accumulate(np.where(np.isfinite(features.sum(axis=2)), -1, rows))
        known_days = np.minimum(rows - last_gap, params.span)

        buyable = (traded > 0) & member & (known_days > 0)
        if params.max_rise:
            buyable &= ~(close > bars["reference"] * (1 + params.max_rise))
        if params.skip_st:
            buyable &= bars["is_st"] != 1
        return cls(close, bars["split"].copy(), traded, smallest_purchases(panel), member, buyable, known_days)

    def at(self, index: Any) -> "Tradability":
        return Tradability(*(values[index] for values in self))
