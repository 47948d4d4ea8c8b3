"""A copy in memory of each symbol's newest stored bars, so that reading a new bar opens no file for most symbols."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..files.fetched_layout import VALUES

_BARS_IN_ALL = 100_000
_MIN_BARS = 16  # of one symbol


class RecentBars:
    """Holds the newest bars of each symbol whose files a store has written."""

    def __init__(self) -> None:
        self._bars: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # the labels, and a row of VALUES for each

    def remember(self, symbol: str, bars: pd.DataFrame, symbols: int) -> None:
        """Keep the last of a symbol's stored bars, which are indexed by label. The store has this many `symbols`."""
        newest = bars.tail(max(_BARS_IN_ALL // max(symbols, 1), _MIN_BARS))
        self._bars[symbol] = newest.index.to_numpy(np.int64, copy=True), newest[VALUES].to_numpy(float, copy=True)

    def forget(self, symbol: str) -> None:
        self._bars.pop(symbol, None)

    def read(self, symbols: Iterable[str], start: int, end: int) -> tuple[pd.DataFrame, list[str]]:
        """Return the bars from `start` to `end` with each symbol's last earlier one, and the symbols that it lacks."""
        found, lacking = [], []
        labels, values = [np.empty(0, np.int64)], [np.empty((0, len(VALUES)))]
        for symbol in symbols:
            own_labels, own_values = self._bars.get(symbol, (labels[0], values[0]))
            if first := int(own_labels.searchsorted(start)):
                rows = slice(first - 1, own_labels.searchsorted(end, "right"))
                found.append(symbol)
                labels.append(own_labels[rows])
                values.append(own_values[rows])
            else:
                lacking.append(symbol)
        codes = np.arange(len(found)).repeat([len(each) for each in labels[1:]])
        bars = pd.DataFrame(np.concatenate(values), columns=VALUES)
        bars = bars.drop(columns=[name for name in VALUES[4:] if bars[name].isna().to_numpy().all()])
        names = pd.Categorical.from_codes(codes, pd.Index(found, "str"))
        return bars.assign(symbol=names, time=np.concatenate(labels).astype("M8[s]")), lacking
