"""A small summary of a whole source of bars, which goes with each span that is read from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..market.bars import interval_of, seconds_of
from ..market.times import DAY
from .bar_blocks import EARLIEST, LATEST, Quality
from .bar_index import BarIndex

LATEST_CLOSE = 2 * DAY  # no bar closes later than this after its label


@dataclass(frozen=True)
class Extent:
    """What a span of bars cannot show of its source. Times are labels in seconds since 1970."""

    times: np.ndarray  # of all the source's bars, sorted, so they tell whether and when data follows a span
    interval: int  # the usual gap between them
    symbols: pd.DataFrame  # indexed by each symbol that has a good close: the times of its `first` and its `last`
    listing_bars: pd.DataFrame  # symbol, time, open and close around each date on which a ticker may have been reused
    has_volume: bool  # false if every volume is zero, which says that the vendor has none


def find_relistings(bars: BarIndex, securities: pd.DataFrame | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the symbol's number and the time of each listing at which a ticker may have gone to another security."""
    if securities is None:
        return np.empty(0, int), np.empty(0, np.int64)
    table = securities.reindex(columns=["symbol", "listed"])
    first = bars.ends(Quality.CLOSE)["first"].reindex(table["symbol"]).to_numpy(float)
    listed = seconds_of(table["listed"]).clip(EARLIEST + 1, LATEST - 1)
    is_repeated = table["symbol"].duplicated(keep=False).to_numpy()
    rows = (first < listed) | (is_repeated & ~np.isnan(first))
    return bars.codes_of(table.loc[rows, "symbol"]), listed[rows]


def extent_of(
    bars: BarIndex, times: np.ndarray, interval: int | None, relistings: tuple[np.ndarray, np.ndarray]
) -> Extent:
    """Return the extent of a source with these bars and times. Without `interval`, the times give it."""
    codes, listed = relistings
    searches = [(np.full(len(codes), EARLIEST), True), (listed, False), (listed, True)]
    found = np.concatenate([bars.nearest(codes, since, Quality.CLOSE, later) for since, later in searches])
    around = bars.read(np.tile(codes, len(searches)), found).filter(["symbol", "time", "open", "close"])
    symbols = bars.ends(Quality.TRADE if bars.has_volume else Quality.CLOSE)
    return Extent(times, interval or interval_of(times), symbols, around.astype({"symbol": "str"}), bars.has_volume)
