"""An example feed, installed under the name `waves`."""

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from paperdesk.feed import Feed, Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY


class Waves(Feed):
    """A feed of made-up prices that rise and fall like a sine wave."""

    class Params(Feed.Params):
        period: PositiveInt = 30  # days

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        labels = calendar_of(want.market).labels(start // DAY, end // DAY, want.interval)
        return Dataset(pd.concat([self._bars(symbol, labels, want.interval) for symbol in want.symbols or ["WAVE"]]))

    def _bars(self, symbol: str, labels: np.ndarray, interval: int) -> pd.DataFrame:
        turns = np.array([labels, labels + interval]) / (self.params.period * DAY)
        opens, closes = (100 + 5 * np.sin(2 * np.pi * turns + sum(symbol.encode()))).round(2)
        prices = {"open": opens, "high": np.maximum(opens, closes), "low": np.minimum(opens, closes), "close": closes}
        return pd.DataFrame({"symbol": symbol, "time": labels.astype("datetime64[s]"), **prices, "volume": 1e6})
