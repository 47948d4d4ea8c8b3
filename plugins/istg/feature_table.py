"""The table from which ISTG's environments read the features of a whole span."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from paperdesk import Panel
from paperdesk.learning.device import upload
from paperdesk.market.indicator_chunks import chunk_rows

from .features import is_complete, market_features


class FeatureTable:
    """The features of a panel from row `first` on, stored stock after stock without the days before each one's listing.

    `table[rows, columns]` reads it as an array of days × symbols × names, with NaN for what is not stored.
    """

    def __init__(self, panel: Panel, names: Sequence[str], stocks: Sequence[str], first: int) -> None:
        is_listed = panel.bars["mark"][first:] > 0
        self._first_rows = np.where(is_listed.any(axis=0), first + is_listed.argmax(axis=0), len(panel))
        ends = np.cumsum(len(panel) - self._first_rows)
        self.values = np.empty((ends[-1], len(names)), np.float32)
        self.offsets = ends - len(panel)  # a stock's day is `values[offsets[column] + row]`
        self.complete = np.zeros(panel.bars.shape, bool)
        self._uploaded: dict[torch.device, tuple[Tensor, Tensor]] = {}
        for chunk in chunk_rows(panel, first):
            rows = slice(max(chunk.start, first), chunk.stop)
            self._store(rows, market_features(panel[: rows.stop], names, stocks, rows.start))

    def __getitem__(self, cells: tuple[Any, Any]) -> np.ndarray:
        rows, columns = cells
        is_stored = np.asarray(rows >= self._first_rows[columns])
        features = np.full((*is_stored.shape, self.values.shape[1]), np.nan, np.float32)
        features[is_stored] = self.values[np.asarray(self.offsets[columns] + rows)[is_stored]]
        return features

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return `values` and `offsets` on the device. All callers share one copy, so the values must be final."""
        if device not in self._uploaded:
            self._uploaded[device] = upload(self.values, device), upload(self.offsets, device)
        return self._uploaded[device]

    def _store(self, rows: slice, features: np.ndarray) -> None:
        self.complete[rows] = is_complete(features[rows])
        for column in np.flatnonzero(self._first_rows < rows.stop):
            start, offset = max(rows.start, self._first_rows[column]), self.offsets[column]
            self.values[offset + start : offset + rows.stop] = features[start : rows.stop, column]
