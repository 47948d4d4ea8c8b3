"""One symbol's inputs for each bar: its quotes and 28 indicators."""

import numpy as np
import talib

from paperdesk.market.indicator_chunks import Prices

NAMES = (
    "open", "high", "low", "close", "SMA", "EMA", "WMA", "DEMA", "KAMA", "upper band", "lower band", "SAR", "MOM",
    "STDDEV", "ATR", "MACD", "MACD histogram", "ROC", "TRIX", "RSI", "WILLR", "CCI", "ADX", "+DI", "-DI", "AROONOSC",
    "K", "D", "ULTOSC", "volume", "MFI", "ADOSC", "OBV",
)  # fmt: skip
FROM_VOLUME = NAMES[-4:]
WARM_UP_BARS = 33  # MACD's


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
