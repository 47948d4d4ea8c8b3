"""A store's tables other than its bars. Each row keeps the time at which it arrived.

A dividend or a release that arrives too late for a decision is dated after that decision, so that replay agrees.
"""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..files.tables import write_table
from ..market.bars import seconds_of
from ..market.times import DAY, utc_datetime

_MOVED_DAYS = 5


class DecisionSpan(NamedTuple):
    """The times between which decisions may have been made without a row that arrives only now."""

    start: int
    end: int


class StoredSplit(NamedTuple):
    """A stored split. It is booked later than its ex-date if it arrived after decisions were made."""

    ex_date: int
    booked_on: int
    ratio: float


class SideTables:
    """Reads and extends a store's Parquet tables of actions, series, news, revisions, securities and index members."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add_actions(self, actions: pd.DataFrame, decided: DecisionSpan, last_traded: int, received_at: int) -> bool:
        """Store the new actions of one symbol, and return whether a split came too late to be booked.

        An action within `decided` is moved to the day after it, unless it is a split up to the bar `last_traded`. That
        one is too late: decisions have seen its prices, and a later date would double shares bought since.
        """
        new = self._not_yet_stored(_one_row_for_each_kind(actions))
        days = seconds_of(new["date"])
        is_split = (new["split"] != 1).to_numpy()
        late = (days >= decided.start) & (days <= decided.end)
        missed = late & is_split & (days <= last_traded)
        new["date"] = np.where(late & ~missed, (decided.end // DAY + 1) * DAY, days).astype("datetime64[s]")
        self._append("actions.parquet", new, ["symbol", "vendor_day", "dividend", "split"], received_at)
        return bool(missed.any())

    def has_new(self, actions: pd.DataFrame) -> np.ndarray:
        """Return for each row of actions whether it holds a dividend or a split that is not stored yet."""
        return actions["date"].isin(self._not_yet_stored(_one_row_for_each_kind(actions))["date"]).to_numpy()

    def splits(self, symbol: str) -> list[StoredSplit]:
        path = self._folder / "actions.parquet"
        if not path.exists():
            return []
        rows = pd.read_parquet(path, filters=[("symbol", "==", symbol), ("split", "!=", 1.0)])
        ex_dates, booked_on = (seconds_of(rows[name]).tolist() for name in ("vendor_day", "date"))
        return list(map(StoredSplit, ex_dates, booked_on, rows["split"].tolist()))

    def _not_yet_stored(self, actions: pd.DataFrame) -> pd.DataFrame:
        """Return the actions less those stored, matched by kind and date, or by size and a date within 5 days."""
        path = self._folder / "actions.parquet"
        if actions.empty or not path.exists():
            return actions
        pairs = actions.reset_index().merge(pd.read_parquet(path), on="symbol", suffixes=("", "_stored"))
        apart = (pairs["vendor_day"] - pairs["vendor_day_stored"]).abs().dt.days
        same_kind = (pairs["split"] != 1) == (pairs["split_stored"] != 1)
        same_size = np.isclose(pairs[["dividend", "split"]], pairs[["dividend_stored", "split_stored"]]).all(axis=1)
        return actions.drop(pairs.loc[(same_kind & (apart == 0)) | (same_size & (apart <= _MOVED_DAYS)), "index"])

    def add_series(self, releases: pd.DataFrame, decided: DecisionSpan | None, received_at: int) -> None:
        known_at = seconds_of(releases["known_at"])
        if decided:
            known_at = np.where((known_at >= decided.start) & (known_at <= decided.end), decided.end + 1, known_at)
        releases = releases.assign(known_at=pd.to_datetime(known_at, unit="s", utc=True))
        self._append("series.parquet", releases, ["series", "date", "value"], received_at)

    def add_news(self, items: pd.DataFrame, received_at: int) -> None:
        items = items.assign(time=items["time"].dt.tz_localize("UTC"))
        for month, rows in items.groupby(items["time"].dt.strftime("%Y-%m")):
            self._append(f"news.parquet/{month}.parquet", rows, ["symbol", "time", "headline"], received_at)

    def add_revisions(self, bars: pd.DataFrame, received_at: int) -> None:
        """Store the versions of bars that the bar files do not hold. `newer` is true for one that came after theirs."""
        month = np.datetime64(received_at, "s").astype("M8[M]")
        keys = [*bars.columns[:2], "open", "high", "low", "close", "volume"]
        self._append(f"revisions.parquet/{month}.parquet", bars, keys, received_at)

    def add_securities(self, facts: pd.DataFrame) -> None:
        """Store new facts about securities. Stored ones stay, since a changed lot size would change past replays."""
        incoming = _facts_by_symbol(facts)
        merged = {symbol: known | self.security(symbol) for symbol, known in incoming.items()}
        if any(len(known) > len(self.security(symbol)) for symbol, known in merged.items()):
            securities = self._securities | merged
            write_table(self._folder / "securities.parquet", pd.DataFrame(list(securities.values())))
            self._securities = securities

    def security(self, symbol: str) -> dict[str, Any]:
        return self._securities.get(symbol, {})

    def delisted_at(self, symbol: str) -> int | None:
        """Return the date of a symbol's delisting in seconds, or None."""
        date = self.security(symbol).get("delisted")
        return None if date is None else seconds_of([date]).item()

    @cached_property
    def _securities(self) -> dict[str, dict[str, Any]]:
        path = self._folder / "securities.parquet"
        return _facts_by_symbol(pd.read_parquet(path)) if path.exists() else {}

    def members(self, index: str) -> pd.DataFrame:
        table = self._members()
        return table.loc[table["index"] == index]

    def add_members(self, index: str, symbols: list[str], day: int) -> None:
        """Record an index's members from `day` on. The first list that is recorded also stands for the whole past."""
        table = self._members()
        date = np.datetime64(day, "D")
        current = (table["index"] == index) & table["left"].isna()
        joiners = sorted(set(symbols) - set(table.loc[current, "symbol"]))
        table.loc[current & ~table["symbol"].isin(symbols), "left"] = date
        joined = pd.DataFrame(
            {"index": index, "symbol": joiners, "joined": date if current.to_numpy().any() else None, "left": None}
        )
        self.set_members(pd.concat([table, joined.astype(table.dtypes)]))

    def set_members(self, table: pd.DataFrame) -> None:
        others = self._members()
        kept = others.loc[~others["index"].isin(table["index"])]
        write_table(self._folder / "members.parquet", pd.concat([kept, table]))

    def _members(self) -> pd.DataFrame:
        path = self._folder / "members.parquet"
        types = {"index": "str", "symbol": "str", "joined": "datetime64[s]", "left": "datetime64[s]"}
        return (pd.read_parquet(path) if path.exists() else pd.DataFrame(columns=list(types))).astype(types)

    def _append(self, name: str, rows: pd.DataFrame, keys: list[str], received_at: int) -> None:
        """Append rows to a table, except those whose `keys` match a stored row."""
        if rows.empty:
            return
        path = self._folder / name
        rows = rows if "received_at" in rows else rows.assign(received_at=utc_datetime(received_at))
        old = pd.read_parquet(path) if path.exists() else rows.iloc[:0]
        merged = pd.concat([old, rows], ignore_index=True).drop_duplicates(keys)
        if len(merged) > len(old):
            write_table(path, merged)


def _one_row_for_each_kind(actions: pd.DataFrame) -> pd.DataFrame:
    """Return the actions with dividends and splits in separate rows, since a vendor may list them days apart."""
    actions = actions.reindex(columns=["symbol", "date", "dividend", "split", "pay_date"])
    actions = actions.astype({"pay_date": "datetime64[s]"}).assign(vendor_day=actions["date"])
    dividends = actions.loc[actions["dividend"] > 0].assign(split=1.0)
    splits = actions.loc[(actions["split"] > 0) & (actions["split"] != 1)].assign(dividend=0.0)
    return pd.concat([dividends, splits], ignore_index=True)


def _facts_by_symbol(securities: pd.DataFrame) -> dict[str, dict[str, Any]]:
    rows = securities.to_dict("records")
    return {row["symbol"]: {str(name): value for name, value in row.items() if pd.notna(value)} for row in rows}
