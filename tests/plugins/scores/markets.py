"""A made-up market with all the events that could make the daemon's books differ from a replay's."""

import numpy as np
import pandas as pd

from tests.daemon.helpers import save
from tests.markets import bars_of, walks

SYMBOLS = [f"S{number:02}" for number in range(24)]
DAYS = pd.bdate_range("2015-10-01", "2016-03-31", freq="C", holidays=["2015-11-26", "2015-12-25", "2016-01-01"])
DAYS = DAYS.drop(pd.to_datetime(["2016-01-18", "2016-02-15", "2016-03-25"]))


def save_market():
    """Save it in the folder `data`, and return its bars. The events fall in February 2016."""
    closes, february = walks(0, len(DAYS), SYMBOLS, 0.02), DAYS.searchsorted("2016-02-01")
    closes["S01"][february + 2 : february + 6] = np.nan
    closes["S02"][: february + 3] = np.nan
    closes["S03"][february + 8 :] = np.nan
    bars = bars_of(closes, times=DAYS)
    generator = np.random.default_rng(1)
    bars["volume"] = generator.integers(500_000, 2_000_000, len(bars)).astype(float)
    bars["total_shares"] = 1e6 * (1 + bars["symbol"].map(SYMBOLS.index) % 7)
    bars["mood"] = generator.normal(size=len(bars))
    bars.loc[(bars["symbol"] == "S04") & (bars["time"] < "2016-02-04"), ["open", "high", "low", "close"]] *= 2
    actions = pd.DataFrame(
        {
            "symbol": ["S04", *SYMBOLS[5:15]],
            "date": pd.to_datetime(["2016-02-04", *DAYS[february : february + 10]]),
            "split": [2.0, *[1.0] * 10],
            "dividend": [0, *[0.05] * 10],
        }
    )
    securities = pd.DataFrame({"symbol": SYMBOLS, "industry": ["oil", "gas", "coal", None] * 6})
    securities["delisted"] = pd.Series({3: DAYS[february + 8]})
    index = 1_000 * np.exp(generator.normal(0, 0.01, len(DAYS)).cumsum())
    series = pd.DataFrame({"series": "INDEX500", "date": DAYS, "value": index, "known_at": DAYS + pd.Timedelta("20h")})
    save(bars, actions=actions, securities=securities, series=series)
    return bars


def random_scores(days, seed=0):
    index = pd.MultiIndex.from_product([pd.DatetimeIndex(days), SYMBOLS], names=["date", "symbol"])
    return pd.Series(np.random.default_rng(seed).normal(size=len(index)).round(4), index, name="score").reset_index()
