"""ISTG's features of each stock and of the economy, and their scaling."""

import threading
from collections.abc import Iterator, Sequence
from inspect import unwrap

import numpy as np
import talib

from paperdesk import InputError, Panel
from paperdesk.learning.model import WEIGHTS_MISMATCH, Model, require_tensors
from paperdesk.market.bars import MONTH
from paperdesk.market.feature_cache import cached
from paperdesk.market.indicator_chunks import Prices, chunk_prices, chunks, lagged, prices_by_symbol
from paperdesk.market.rolling import rolling_deviation, rolling_mean
from paperdesk.threads import in_threads

from . import anomalies
from .params import IstgParams, Scaling

ACCOUNT_FEATURES = ("cash", "in shares", "equity", "close over cost", "last filled", "last refused")
_LABELS = ("stock", "month")
_OHLCV = ("open", "high", "low", "close", "volume", "value traded", "20-day return")
_IN_PRICES = ("SMA 5", "SMA 10", "SMA 20", "SMA 60", "MACD", "MACD signal", "MACD histogram", "upper band",
              "lower band", "ATR")  # fmt: skip
_INDICATORS = (*_IN_PRICES, "K", "D", "RSI", "CCI", "MFI")
_CONTEXT = ("5-day return", "60-day return", "volatility", "overnight", "usual value", "recent volume", "volume today")
_MACRO = ("index return", "index 20-day return", "M1 growth", "M2 growth", "CPI growth", "loan rate", "USD/CNY")
_ANOMALIES = (*anomalies.FROM_PRICES, *anomalies.FROM_VOLUME)

_FROM_VOLUME = ("volume", "value traded", "MFI", "usual value", "recent volume", "volume today", *anomalies.FROM_VOLUME)
SERIES = ("SSE_COMPOSITE", "CN_M1_YOY", "CN_M2_YOY", "CN_CPI_YOY", "CN_LOAN_RATE_1Y", "CN_LPR_1Y", "USDCNY")
_LPR_SINCE = np.datetime64("2019-08-20").astype(int)  # when the prime rate replaced the benchmark rate
_LOOKBACK = 60  # days, of the features that are not recursive
_CELLS_AT_ONCE = 100_000
_MAX_DEVIATIONS = 4
_TAILS = 0.1, 99.9  # percentiles; a few wild prints must not squeeze all other values into one point

# TA-Lib's wrappers, which look for pandas objects, take as long as the indicators do.
_SMA, _MACD, _BBANDS, _ATR = map(unwrap, (talib.SMA, talib.MACD, talib.BBANDS, talib.ATR))
_STOCH, _RSI, _CCI, _MFI = map(unwrap, (talib.STOCH, talib.RSI, talib.CCI, talib.MFI))
# Each call releases the GIL for microseconds, so threads that took turns call by call would mostly wait to be woken.
_ta_lib_turn = threading.Lock()


def market_names(params: IstgParams, volume: bool) -> list[str]:
    parts = [
        (_LABELS, params.labels),
        (_OHLCV + _INDICATORS, True),
        (_CONTEXT, params.context),
        (_ANOMALIES, params.anomalies),
        (_MACRO, params.macro),
    ]
    names = [name for group, is_used in parts if is_used for name in group]
    return [name for name in names if volume or name not in _FROM_VOLUME]


def input_names(params: IstgParams, names: list[str]) -> list[str]:
    return [*ACCOUNT_FEATURES, *names] if params.account else names


def market_features(
    panel: Panel, names: Sequence[str], stocks: Sequence[str], first: int = 0, padding: int = 0
) -> np.ndarray:
    """Return days × symbols × names of features, after `padding` days of NaN. "stock" is the index in `stocks`.

    The panel's rows before `first` are left as zeros, which take no memory as long as nothing is written to them.
    """
    padded = np.zeros((padding + len(panel), len(panel.symbols), len(names)), np.float32)
    table = padded[padding:]
    padded[:padding] = np.nan
    daily = _daily_features(panel, names, stocks)
    per_stock = [index for index, name in enumerate(names) if name not in (*daily, "volume")]
    price_names = [names[index] for index in per_stock]

    def begin(rows: slice) -> None:
        table[rows] = np.nan
        for index, name in enumerate(names):
            if name in daily:
                table[rows, :, index] = np.broadcast_to(daily[name], table.shape[:2])[rows]
        if "volume" in names:
            bars = panel.bars[rows]
            table[rows, :, names.index("volume")] = np.log1p(np.where(bars["close"] > 0, bars["volume"], 0).clip(0))

    def add_price_features(chunk: tuple[slice, np.ndarray]) -> None:
        (rows, columns), prices = chunk, chunk_prices(panel, *chunk)
        days = table[max(rows.start, first) : rows.stop]
        cells = days.take(columns, axis=1)
        cells[..., per_stock] = _price_features(prices, price_names, len(days))
        days[:, columns] = cells

    in_threads(begin, row_blocks(panel, first))
    in_threads(add_price_features, chunks(panel, first))
    return padded


def is_complete(features: np.ndarray) -> np.ndarray:
    """Return a days × symbols mask of the cells in which no feature is missing."""
    return np.isfinite(features.sum(axis=2))


def row_blocks(panel: Panel, first: int) -> Iterator[slice]:
    """Yield the panel's rows from `first` on in slices, which are short enough for temporary arrays to be small."""
    length = _CELLS_AT_ONCE // len(panel.symbols) + 1
    for start in range(first, len(panel), length):
        yield slice(start, min(start + length, len(panel)))


def _daily_features(panel: Panel, names: Sequence[str], stocks: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the features that depend only on the day or only on the stock."""
    labels = {
        "stock": np.searchsorted(np.array(stocks, str), panel.symbols),
        "month": panel.clock["date"][:, None] // MONTH % 12 + 1,
    }
    return labels | (_macro(panel) if _MACRO[0] in names else {})


@cached
def _price_features(prices: Prices, names: Sequence[str], days: int) -> np.ndarray:
    """Return the features that come from prices and volume, for the last `days` days, as days × symbols × names."""
    features = _indicators(prices, days)
    prices = Prices(*(values[:, -days - _LOOKBACK :] for values in prices))
    previous_close = lagged(prices.close)
    features |= {name: getattr(prices, name) / previous_close for name in ("open", "high", "low", "close")}
    features["value traded"] = np.log1p(prices.volume * prices.close)
    features["20-day return"] = prices.close / lagged(prices.close, 20) - 1
    features |= _context(prices) if _CONTEXT[0] in names else {}
    features |= anomalies.anomalies(prices) if _ANOMALIES[0] in names else {}
    return np.array([features[name][:, -days:].T for name in names], np.float32).transpose(1, 2, 0)


def _indicators(prices: Prices, days: int) -> dict[str, np.ndarray]:
    """Return each indicator's values on the last `days` days, as symbols × days."""
    values = np.empty((len(_INDICATORS), *prices.close.shape))
    with _ta_lib_turn:
        for column, (_, high, low, close, volume) in enumerate(prices_by_symbol(prices)):
            values[:, column] = (
                *(_SMA(close, window) for window in (5, 10, 20, 60)),
                *_MACD(close, 12, 26, 9),
                *_BBANDS(close, 20, 2, 2)[::2],
                _ATR(high, low, close, 14),
                *_STOCH(high, low, close, fastk_period=9, slowk_period=3, slowd_period=3),
                _RSI(close, 14),
                _CCI(high, low, close, 14),
                _MFI(high, low, close, volume, 14),
            )
    values = values[..., -days:]
    values[: len(_IN_PRICES)] /= prices.close[:, -days:]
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
