"""ISTG's features of known anomalies in stock returns: reversal, volatility, lottery-like moves and illiquidity."""

import numpy as np

from paperdesk.market.indicator_chunks import Prices, lagged
from paperdesk.market.rolling import rolling_deviation, rolling_max, rolling_mean

FROM_PRICES = (
    "5-day intraday return", "20-day intraday return", "5-day overnight return", "overnight move", "daily range",
    "upper shadow", "best day", "close over 60-day high", "60-day volatility",
)  # fmt: skip
FROM_VOLUME = (
    "10-day price-volume correlation", "20-day price-volume correlation", "20-day value variation",
    "60-day value variation", "illiquidity",
)  # fmt: skip


def anomalies(prices: Prices) -> dict[str, np.ndarray]:
    """Return each feature by name, as symbols × days. All are known once a stock has 60 days of prices."""
    open_, high, low, close, volume, previous_close = (values.T for values in (*prices, lagged(prices.close)))
    returns, overnight, intraday = close / previous_close - 1, open_ / previous_close - 1, close / open_ - 1
    value = close * volume
    usual_value = rolling_mean(value, 20) + 1
    features = (
        rolling_mean(intraday, 5),
        rolling_mean(intraday, 20),
        rolling_mean(overnight, 5),
        rolling_mean(np.abs(overnight), 20),
        rolling_mean(high / low - 1, 20),
        rolling_mean(high / np.maximum(open_, close) - 1, 20),
        rolling_max(returns, 20),
        close / rolling_max(high, 60),
        rolling_deviation(returns, 59),
        _correlation(high, volume, 10),
        _correlation(high, volume, 20),
        rolling_deviation(value, 20) / usual_value,
        rolling_deviation(value, 60) / (rolling_mean(value, 60) + 1),
        np.log((rolling_mean(np.abs(returns), 20) + 1e-4) / usual_value),  # Amihud's measure
    )
    return {name: values.T for name, values in zip((*FROM_PRICES, *FROM_VOLUME), features, strict=True)}


def _correlation(first: np.ndarray, second: np.ndarray, window: int) -> np.ndarray:
    """Return the rolling correlation of two positive series, which is about zero where one of them is constant."""
    means = rolling_mean(first, window) * rolling_mean(second, window)
    covariance = (rolling_mean(first * second, window) - means) * window / (window - 1)
    return covariance / (rolling_deviation(first, window) * rolling_deviation(second, window) + 1e-9 * means + 1e-12)
