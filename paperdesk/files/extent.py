"""A small summary of a whole source of bars, which goes with each span that is read from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..market.times import DAY

LATEST_CLOSE = 2 * DAY  # no bar closes later than this after its label


@dataclass(frozen=True)
class Extent:
    """What a span of bars cannot show of its source. Times are labels in seconds since 1970."""

    times: np.ndarray  # of all the source's bars, sorted, so they tell whether and when data follows a span
    interval: int  # the usual gap between them
    symbols: pd.DataFrame  # indexed by each symbol that has a good close: the times of its `first` and its `last`
    listing_bars: pd.DataFrame  # symbol, time, open and close around each date on which a ticker may have been reused
    has_volume: bool  # false if every volume is zero, which says that the vendor has none
