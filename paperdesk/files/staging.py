"""Bars that wait on disk, so that an import holds only one file or one symbol in memory."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

import numpy as np
import pandas as pd

Origin = TypeVar("Origin")


class Staging(Generic[Origin]):
    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._pieces: dict[str, list[tuple[Origin, int, list[str]]]] = defaultdict(list)
        self.columns = set[str]()

    @property
    def symbols(self) -> list[str]:
        return sorted(self._pieces)

    def add(self, bars: pd.DataFrame, origin: Origin) -> None:
        names = [name for name in bars.columns if name not in ("symbol", "time")]
        self.columns.update(names)
        times, values = bars["time"].to_numpy("M8[s]"), bars[names].to_numpy(float)
        for symbol, rows in bars.groupby("symbol", observed=True).indices.items():
            self._pieces[str(symbol)].append((origin, self._scratch.tell(), names))
            for array in (times[rows], values[rows]):
                np.save(self._scratch, array, allow_pickle=False)

    def pieces(self, symbol: str) -> Iterator[tuple[Origin, pd.DataFrame]]:
        """In the order in which they were added, each indexed by time. Nothing is added after this."""
        for origin, offset, names in self._pieces[symbol]:
            self._scratch.seek(offset)
            times, values = np.load(self._scratch), np.load(self._scratch)
            yield origin, pd.DataFrame(values, pd.Index(times, name="time"), names)
