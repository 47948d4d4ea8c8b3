"""One symbol's inputs for each bar: its quotes and 28 indicators."""

import numpy as np
import talib

from paperdesk.market.stretches import Prices, earlier

_LEVELS = ("open", "high", "low", "close", "SMA", "EMA", "WMA", "DEMA", "KAMA", "upper band", "lower band", "SAR")
_DISTANCES = ("MOM", "STDDEV", "ATR", "MACD", "MACD histogram")
_PERCENTS = ("ROC", "TRIX")
_OSCILLATORS = ("RSI", "WILLR", "CCI", "ADX", "+DI", "-DI", "AROONOSC", "K", "D", "ULTOSC")
FROM_VOLUME = ("volume", "MFI", "ADOSC", "OBV")
NAMES = (*_LEVELS, *_DISTANCES, *_PERCENTS, *_OSCILLATORS, *FROM_VOLUME)

USUAL_BARS = 60  # over which the usual move and volume are taken
_LEAST_MOVE = 1e-6


def indicators(prices: Prices) -> dict[str, np.ndarray]:
    _, high, low, close, volume = prices
    values = (
        *prices[:4],
        *(average(close, 10) for average in (talib.SMA, talib.EMA, talib.WMA, talib.DEMA, talib.KAMA)),
        *talib.BBANDS(close, 20, 2, 2)[::2],
        talib.SAR(high, low, 0.02, 0.2),
        talib.MOM(close, 10),
        talib.STDDEV(close, 10),
        talib.ATR(high, low, close, 14),
        *talib.MACD(close, 12, 26, 9)[::2],
        talib.ROC(close, 10),
        talib.TRIX(close, 10),
        talib.RSI(close, 14),
        *(study(high, low, close, 14) for study in (talib.WILLR, talib.CCI, talib.ADX, talib.PLUS_DI, talib.MINUS_DI)),
        talib.AROONOSC(high, low, 14),
        *talib.STOCH(high, low, close, fastk_period=5, slowk_period=3, slowd_period=3),
        talib.ULTOSC(high, low, close, 7, 14, 28),
        volume,
        talib.MFI(high, low, close, volume, 14),
        talib.ADOSC(high, low, close, volume, 3, 10),
        talib.OBV(close, volume),
    )
    return dict(zip(NAMES, values, strict=True))


def over_volatility(raw: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Free of the price's level and of the recent volatility, which becomes an input of its own.

    A window's z-scores lose the size of its move, and an oscillator's level, which are what a drift shows in.
    """
    close = raw["close"]
    move = talib.SMA(np.abs(close / earlier(close) - 1), USUAL_BARS).clip(_LEAST_MOVE)
    usual_volume = talib.SMA(raw["volume"], USUAL_BARS).clip(1e-9)
    return raw | {
        **{name: (raw[name] / close - 1) / move for name in _LEVELS},
        **{name: raw[name] / close / move for name in _DISTANCES},
        **{name: raw[name] / move for name in _PERCENTS},
        "close": (close / earlier(close) - 1) / move,
        "volume": np.log1p(raw["volume"] / usual_volume),
        "ADOSC": raw["ADOSC"] / usual_volume,
        "OBV": (raw["OBV"] - earlier(raw["OBV"], 10)) / usual_volume,
        "volatility": np.log(move),
    }
