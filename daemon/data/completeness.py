"""Holding back a local feed's newest bars while its writer has yet to write them for some symbols."""

import math

import numpy as np

from paperdesk.fetching.symbol_update import SILENT_BARS
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import FIRST_DAY, LAST_DAY, Calendar
from paperdesk.market.times import DAY

_GRACE = 30  # seconds that a writer gets to finish a bar, if it starts after the patience has run out


class CompletenessTracker:
    """Finds up to which bar a local feed is complete: every symbol has that bar, or the wait for it is over."""

    def __init__(self, calendar: Calendar, interval: int, patience: float) -> None:
        self._calendar, self._interval, self._patience = calendar, interval, patience
        self._labels = self._closes = self._last_labels = self._delisted_at = np.empty(0, np.int64)
        self._seen_at = np.empty(0)  # when each label first appeared
        self._last_by_symbol: dict[str, int] = {}  # also of those whose file has gone, since it may be being replaced

    def observe(self, dataset: Dataset, now: float, is_unfinished: bool) -> None:
        """Record which bars each symbol has so far. With `is_unfinished`, the newest bar counts as missing."""
        bars = dataset.bars[["symbol"]].assign(label=seconds_of(dataset.bars["time"]))
        bars = bars.loc[(bars["label"] > FIRST_DAY * DAY) & (bars["label"] < (LAST_DAY - 366) * DAY)]
        labels = np.unique(bars["label"].to_numpy())
        seen_at = np.full(len(labels), now if len(self._labels) else -math.inf)
        _, new_places, old_places = np.intersect1d(labels, self._labels, return_indices=True)
        seen_at[new_places] = self._seen_at[old_places]
        self._labels, self._seen_at = labels, seen_at
        self._closes = self._calendar.closes(labels, self._interval)

        last_by_symbol = self._last_by_symbol
        for symbol, label in bars.groupby("symbol", observed=True)["label"].max().items():
            last_by_symbol[str(symbol)] = label
        self._last_labels = np.array(list(last_by_symbol.values()), np.int64)
        if is_unfinished and len(labels) > 1:
            self._last_labels = np.minimum(self._last_labels, labels[-2])
        self._delisted_at = np.full(len(last_by_symbol), LAST_DAY * DAY)
        if dataset.securities is not None and "delisted" in dataset.securities:
            securities = dataset.securities.drop_duplicates("symbol", keep="last").set_index("symbol")
            delisted = securities.reindex(list(last_by_symbol))["delisted"]
            self._delisted_at = np.where(delisted.isna(), self._delisted_at, seconds_of(delisted))

    def last_label(self, now: float) -> int | None:
        """Return the label (opening time) of the newest bar that may be used, or None if all bars may."""
        given_up = (self._closes + self._patience <= now) & (self._seen_at + min(self._patience, _GRACE) <= now)
        for row in np.flatnonzero(~given_up & (self._closes <= now)).tolist():
            label, recent = self._labels[row], self._labels[max(row - SILENT_BARS, 0)]
            if ((self._last_labels < label) & (self._last_labels >= recent) & (self._delisted_at > label)).any():
                return int(self._labels[row - 1])
        # Bars of the future are checked once they have closed, since the feed is asked again then.
        return None
