"""Adding the user's own fields to an account's bars, where the bars come without them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from paperdesk.errors import InputError, join_names
from paperdesk.feed import Feed, Want
from paperdesk.fetching.remote import Unavailable
from paperdesk.fetching.resample import at_interval
from paperdesk.files.dataset import Dataset
from paperdesk.files.fields import read_fields_table
from paperdesk.files.prices import BARS

from ...feeds.files import HalfLineGuard
from .panel_cache import BarReader, Pending


class FieldReader(BarReader):
    """Wraps a bar reader, and adds the user's fields from the account's table or from the local feed behind a store.

    A store keeps only the standard columns of bars. The ledger records each value that the account saw.
    """

    def __init__(self, reader: BarReader, want: Want, table_path: Path | None, local_feed: Feed | None) -> None:
        self._reader, self._want = reader, want
        self._table_path, self._local_feed = table_path, local_feed
        self._delivered = False
        self._line_guard = HalfLineGuard()
        self.name, self.patience = reader.name, reader.patience

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        # A failure below must not leave the wrapped reader believing that its bars were delivered.
        dataset = self._reader.fetch(start, now, if_changed and self._delivered)
        if dataset is None:
            return None
        self._delivered = False
        try:
            if self._local_feed:
                dataset = self._with_feed_fields(dataset, self._local_feed, start)
            if self._table_path:
                dataset = self._with_table_fields(dataset, self._table_path)
        except Unavailable as error:
            raise Pending(str(error)) from None
        self._delivered = True
        return dataset

    def trouble(self) -> str | None:
        return self._reader.trouble()

    def absences(self) -> Mapping[str, str] | None:
        return self._reader.absences()

    def _with_table_fields(self, dataset: Dataset, path: Path) -> Dataset:
        self._line_guard.check([path])
        table = read_fields_table(path, self._want.market, self._want.fields)
        tables = [table.rows] if dataset.fields is None else [dataset.fields, table.rows]
        headings = (*dataset.extra_headings, *table.headings)
        return replace(dataset, fields=pd.concat(tables, ignore_index=True), extra_headings=headings)

    def _with_feed_fields(self, dataset: Dataset, feed: Feed, start: int) -> Dataset:
        want = replace(self._want, series=(), news=False)
        keys = ["symbol", "time"]
        end = int(dataset.bars["time"].max().timestamp()) + want.interval if len(dataset.bars) else start
        offered = at_interval(feed.fetch(want, start, end), want.market, want.interval)
        extras = offered.bars.drop(columns=[name for name in BARS.kinds if name not in keys], errors="ignore")
        extras = extras.drop_duplicates(keys, keep="last").set_index(keys)
        values = extras.reindex(pd.MultiIndex.from_frame(dataset.bars.filter(keys))).set_axis(dataset.bars.index)
        bars = pd.concat([dataset.bars, values], axis=1)
        return replace(dataset, bars=bars, fields=offered.fields, extra_headings=offered.extra_headings)


def require_fields(table_path: Path | None, want: Want) -> None:
    """Raise InputError unless the account's `fields` table exists and has every field that the agent reads."""
    if table_path is None:
        raise InputError(
            f"The agent reads the fields {join_names(want.fields)}, which its feed lacks. "
            'Name a table that has them, as in fields = "fundamentals.csv".'
        )
    table = read_fields_table(table_path, want.market, want.fields)
    if lacking := [name for name in want.fields if name not in table.rows]:
        available = join_names(table.headings, 12)
        raise InputError(f"{table_path} has no column for {join_names(lacking)}. It has {available}.")
