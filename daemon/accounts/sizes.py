"""The market values of an account's symbols, by which the size tilt is taken out of its edge.

An account records only the fields that its agent reads. So these come from its data on disk, when it is judged.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from paperdesk.agent import DataNeeds
from paperdesk.errors import InputError
from paperdesk.files.columns import match_field
from paperdesk.files.fields import read_fields_table
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.panel import Panel
from paperdesk.market.point_in_time import field_as_known
from paperdesk.market.sizes import SIZE_FIELDS
from paperdesk.market.symbols import ticker_of

from ...storage.accounts import settings_versions
from ...storage.ledger import OrmSession
from ...storage.tables import Account
from ..data.bar_reader import FeedUnavailable
from ..data.market_data import adapter_of
from ..data.readers import LocalReader
from ..settings import Config
from .spec import AccountSpec


class SizeReader:
    """Reads the SIZE_FIELDS from an account's first `files` feed, or from its `fields` table."""

    def __init__(self, config: Config, spec: AccountSpec) -> None:
        self._config, self._spec = config, spec
        self._may_have_sizes = True

    @classmethod
    def of(cls, config: Config, db: OrmSession, account: Account) -> "SizeReader":
        version, configured = settings_versions(db, account.id)[-1], config.settings.accounts.get(account.name)
        return cls(config, AccountSpec.from_ledger(version, configured, config.folder, None))

    def add_sizes(self, row: Panel) -> Panel:
        """Return a panel of one row with the sizes that were known at its close, or as it is if there are none."""
        if self._may_have_sizes:
            with suppress(InputError, FeedUnavailable):  # a record can be judged even if its data is gone
                if fields := self._fields_at(row):
                    return replace(row, fields=fields)
            self._may_have_sizes = False
        return row

    def _fields_at(self, row: Panel) -> dict[str, np.ndarray]:
        label, symbols = row.clock["time"].item(0), pd.Index(row.symbols)
        dataset = self._feed and self._feed.fetch(label, label, math.inf).dataset
        tables = [table for table in (dataset and dataset.fields, self._table) if table is not None]
        fields = {}
        for name in SIZE_FIELDS:
            if dataset and (heading := match_field(name, list(dataset.bars.columns))):
                bars = dataset.bars.loc[seconds_of(dataset.bars["time"]) == label]
                values = dict(zip(bars["symbol"], bars[heading].to_numpy(float, na_value=np.nan), strict=True))
                fields[name] = np.array([[values.get(ticker_of(symbol), np.nan) for symbol in symbols]])
            for table in tables:
                if heading := match_field(name, list(table.columns)):
                    closes = calendar_of(row.market).closes(row.clock["time"], row.interval)
                    fields.setdefault(name, field_as_known(table, heading, symbols, closes, row.market))
        return fields

    @cached_property
    def _feed(self) -> LocalReader | None:
        feeds = self._config.settings.feeds
        names = [name for name in self._spec.settings.feed if name in feeds and feeds[name].plugin == "files"]
        want = self._spec.want(DataNeeds(optional_fields=SIZE_FIELDS))
        return LocalReader([adapter_of(self._config, names[0])], want) if names else None

    @cached_property
    def _table(self) -> pd.DataFrame | None:
        settings = self._spec.settings
        if settings.fields is None:
            return None
        return read_fields_table(self._config.folder / settings.fields.expanduser(), settings.market, SIZE_FIELDS).rows
