"""Made-up bars for tests."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from paperdesk.files.dataset import Dataset
from paperdesk.market.build import build_panel


def bars_of(closes, start="2016-01-04", times=None, **columns):
    """Long bars from {symbol: closes}. Each opens at the close before, and NaN is a missing row."""
    frames = []
    for symbol, values in closes.items():
        close = pd.Series(values, dtype=float)
        open_ = close.ffill().shift().fillna(close)
        frame = pd.DataFrame({"symbol": symbol, "open": open_, "close": close, **columns})
        frame["time"] = (pd.bdate_range(start, periods=len(close)) if times is None else times).as_unit("s")
        frames.append(frame.assign(high=np.maximum(open_, close), low=np.minimum(open_, close))[close.notna()])
    return pd.concat(frames, ignore_index=True)


def panel_of(closes, market="us", start="2016-01-04", actions=None, **columns):
    if actions:
        actions = pd.DataFrame(actions).astype({"date": "datetime64[s]"})
    return build_panel(Dataset(bars_of(closes, start, **columns), actions=actions), market)


def series_of(late_days=0, **levels):
    """A table of series from their values by date. Each is released at 20:00 UTC, so many days after its date."""
    frames = [
        pd.DataFrame({"series": name, "date": each.index, "value": each.to_numpy()}) for name, each in levels.items()
    ]
    table = pd.concat(frames, ignore_index=True)
    return table.assign(known_at=(table["date"] + pd.Timedelta(days=late_days, hours=20)).dt.tz_localize("UTC"))


def walks(seed, count, symbols=("A", "B"), volatility=0.012):
    generator = np.random.default_rng(seed)
    # Less half the variance, so that holding earns nothing on average.
    steps = generator.normal(-(volatility**2) / 2, volatility, (len(symbols), count))
    return dict(zip(symbols, (50 * np.exp(steps.cumsum(axis=1))).round(2), strict=True))


def reverting_pair(seed, count, half_life=5):
    """Two prices, and the spread between their logarithms."""
    generator = np.random.default_rng(seed)
    common = generator.normal(0, 0.01, count).cumsum()
    spread = lfilter([1], [1, -(0.5 ** (1 / half_life))], generator.normal(0, 0.008, count))
    prices = (50 * np.exp([common + spread / 2, common - spread / 2])).round(2)
    return {"A": prices[0], "B": prices[1]}, spread
