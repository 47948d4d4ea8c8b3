"""The network's features of each stock and of the economy, and their scaling, which is fitted on the training span."""

from collections.abc import Sequence

import numpy as np
import talib

from paperdesk import Panel
from paperdesk.market.bars import MONTH
from paperdesk.market.feature_cache import cached
from paperdesk.market.indicator_chunks import Prices, lagged, price_chunks, prices_by_symbol
from paperdesk.market.rolling import rolling_deviation, rolling_mean

from .params import IstgParams, Scaling

ACCOUNT = ("cash", "in shares", "equity", "close over cost", "last filled", "last refused")
_LABELS = ("stock", "month")
_QUOTES = ("open", "high", "low", "close", "volume", "value traded", "20-day return")
_IN_PRICES = ("SMA 5", "SMA 10", "SMA 20", "SMA 60", "MACD", "MACD signal", "MACD histogram", "upper band",
              "lower band", "ATR")  # fmt: skip
_INDICATORS = (*_IN_PRICES, "K", "D", "RSI", "CCI", "MFI")
_CONTEXT = ("5-day return", "60-day return", "volatility", "overnight", "usual value", "recent volume", "volume today")
_MACRO = ("index return", "index 20-day return", "M1 growth", "M2 growth", "CPI growth", "loan rate", "USD/CNY")

FROM_VOLUME = ("volume", "value traded", "MFI", "usual value", "recent volume", "volume today")
SERIES = ("SSE_COMPOSITE", "CN_M1_YOY", "CN_M2_YOY", "CN_CPI_YOY", "CN_LOAN_RATE_1Y", "CN_LPR_1Y", "USDCNY")
_LPR_SINCE = np.datetime64("2019-08-20").astype(int)  # when the prime rate replaced the benchmark rate
_MAX_DEVIATIONS = 4
_TAILS = 0.1, 99.9  # percentiles; a few wild prints must not squeeze all other values into one point


def market_names(params: IstgParams, volume: bool) -> list[str]:
    names = (*_LABELS * params.labels, *_QUOTES, *_INDICATORS, *_CONTEXT * params.context, *_MACRO * params.macro)
    return [name for name in names if volume or name not in FROM_VOLUME]


def market_features(panel: Panel, names: Sequence[str], stocks: Sequence[str], first: int = 0) -> np.ndarray:
    """Days × symbols × names, from the row `first` on. `stocks` are the training's, which number the others too."""
    table = np.full((len(panel), len(panel.symbols), len(names)), np.nan, np.float32)
    daily = {
        "stock": np.searchsorted(np.array(stocks, str), panel.symbols),
        "month": panel.clock["date"][:, None] // MONTH % 12 + 1,
        "volume": np.log1p(np.where(panel.bars["close"] > 0, panel.bars["volume"], 0).clip(0)),
    } | (_macro(panel) if _MACRO[0] in names else {})
    daily = {name: np.broadcast_to(values, table.shape[:2]) for name, values in daily.items()}
    own = [index for index, name in enumerate(names) if name not in daily]
    for rows, prices in price_chunks(panel, first):
        # Only those that have begun to trade, so that what is remembered also serves a span with later listings.
        listed = np.flatnonzero(prices.close[:, -1] > 0)
        begun = Prices(*(values[listed] for values in prices))
        table[rows, listed[:, None], own] = _of_prices(begun, [names[index] for index in own], rows.stop - rows.start)
        for index, name in enumerate(names):
            if name in daily:
                table[rows, :, index] = daily[name][rows]
    return table


@cached
def _of_prices(prices: Prices, names: Sequence[str], days: int) -> np.ndarray:
    """The last days × symbols × names."""
    own = _quotes(prices) | _indicators(prices) | (_context(prices) if _CONTEXT[0] in names else {})
    return np.array([own[name][:, -days:].T for name in names], np.float32).transpose(1, 2, 0)


def _quotes(prices: Prices) -> dict[str, np.ndarray]:
    before = lagged(prices.close)
    return {name: getattr(prices, name) / before for name in ("open", "high", "low", "close")} | {
        "value traded": np.log1p(prices.volume * prices.close),
        "20-day return": prices.close / lagged(prices.close, 20) - 1,
    }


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
    """Each column's centre, width, floor and ceiling. A column that never varied will always be zero."""
    if scaling == "range":
        centre, width, bounds = rows.min(axis=0), np.ptp(rows, axis=0), (0, 1)
    else:
        tame = rows.clip(*np.percentile(rows, _TAILS, axis=0))
        centre, width, bounds = tame.mean(axis=0), tame.std(axis=0), (-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    width = np.where(width > 1e-6 * np.abs(centre) + 1e-12, width, np.inf)
    return np.array([centre, width, *np.broadcast_to(np.array(bounds)[:, None], (2, len(centre)))], np.float32)


def rescale(features: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """In place. What is missing stays missing."""
    centre, width, floor, ceiling = scale
    features -= centre
    features /= width
    return features.clip(floor, ceiling, out=features)
