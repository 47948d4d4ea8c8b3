"""The tables beside a store's bars. Each row keeps the time at which it arrived.

A dividend or a release that arrives too late for a decision is dated after that decision, so that replay agrees.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..files.tables import write_table
from ..market.bars import seconds_of
from ..market.times import DAY, moment

_MOVED_DAYS = 5

Decided = tuple[int, int]  # the span in which decisions may have been made without a row that is new now


class SideTables:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add_actions(self, actions: pd.DataFrame, decided: Decided, last_traded: int, received_at: int) -> bool:
        """Store the new actions of one symbol, and return whether a split came too late to be booked.

        That is so if decisions have seen a bar from after the split: a later date would double shares bought since.
        """
        new = self._unknown(_one_row_for_each_kind(actions))
        days, is_split = seconds_of(new["date"]), (new["split"] != 1).to_numpy()
        late = (days >= decided[0]) & (days <= decided[1])
        missed = late & is_split & (days <= last_traded)
        new["date"] = np.where(late & ~missed, (decided[1] // DAY + 1) * DAY, days).astype("datetime64[s]")
        self._append("actions.parquet", new, ["symbol", "vendor_day", "dividend", "split"], received_at)
        return bool(missed.any())

    def has_new(self, actions: pd.DataFrame) -> np.ndarray:
        """Return for each row of actions whether it holds a dividend or a split that is not stored yet."""
        return actions["date"].isin(self._unknown(_one_row_for_each_kind(actions))["date"]).to_numpy()

    def splits(self, symbol: str) -> list[tuple[int, int, float]]:
        """Return each stored split of a symbol as its true date, the date on which it is booked, and its ratio."""
        path = self._folder / "actions.parquet"
        if not path.exists():
            return []
        rows = pd.read_parquet(path, filters=[("symbol", "==", symbol), ("split", "!=", 1.0)])
        dates = seconds_of(rows["vendor_day"]).tolist(), seconds_of(rows["date"]).tolist()
        return list(zip(*dates, rows["split"].tolist(), strict=True))

    def _unknown(self, actions: pd.DataFrame) -> pd.DataFrame:
        """Less those that are stored, also if the vendor has since corrected the amount or moved the date."""
        path = self._folder / "actions.parquet"
        if actions.empty or not path.exists():
            return actions
        pairs = actions.reset_index().merge(pd.read_parquet(path), on="symbol", suffixes=("", "_stored"))
        apart = (pairs["vendor_day"] - pairs["vendor_day_stored"]).abs().dt.days
        same_kind = (pairs["split"] != 1) == (pairs["split_stored"] != 1)
        same_size = np.isclose(pairs[["dividend", "split"]], pairs[["dividend_stored", "split_stored"]]).all(axis=1)
        return actions.drop(pairs.loc[(same_kind & (apart == 0)) | (same_size & (apart <= _MOVED_DAYS)), "index"])

    def add_series(self, releases: pd.DataFrame, decided: Decided | None, received_at: int) -> None:
        known_at = seconds_of(releases["known_at"])
        if decided:
            known_at = np.where((known_at >= decided[0]) & (known_at <= decided[1]), decided[1] + 1, known_at)
        releases = releases.assign(known_at=pd.to_datetime(known_at, unit="s", utc=True))
        self._append("series.parquet", releases, ["series", "date", "value"], received_at)

    def add_news(self, items: pd.DataFrame, received_at: int) -> None:
        items = items.assign(time=items["time"].dt.tz_localize("UTC"))
        for month, rows in items.groupby(items["time"].dt.strftime("%Y-%m")):
            self._append(f"news.parquet/{month}.parquet", rows, ["symbol", "time", "headline"], received_at)

    def add_revisions(self, bars: pd.DataFrame, received_at: int) -> None:
        """The versions that `bars.parquet` does not have. `newer` tells which came second."""
        month = np.datetime64(received_at, "s").astype("M8[M]")
        keys = [*bars.columns[:2], "open", "high", "low", "close", "volume"]
        self._append(f"revisions.parquet/{month}.parquet", bars, keys, received_at)

    def add_securities(self, facts: pd.DataFrame) -> None:
        """What is known stays, since a changed lot size would change how the past replays."""
        offered = _facts_by_symbol(facts)
        merged = {symbol: known | self.security(symbol) for symbol, known in offered.items()}
        if any(len(known) > len(self.security(symbol)) for symbol, known in merged.items()):
            securities = self._securities | merged
            write_table(self._folder / "securities.parquet", pd.DataFrame(list(securities.values())))
            self._securities = securities

    def security(self, symbol: str) -> dict[str, Any]:
        """Return what is known of a symbol, by the names of the columns of `securities`."""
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
        """Today's list. The first one also stands for the past, of which the sources know nothing."""
        table, date = self._members(), np.datetime64(day, "D")
        current = (table["index"] == index) & table["left"].isna()
        joiners = sorted(set(symbols) - set(table.loc[current, "symbol"]))
        table.loc[current & ~table["symbol"].isin(symbols), "left"] = date
        joined = pd.DataFrame(
            {"index": index, "symbol": joiners, "joined": date if current.to_numpy().any() else None, "left": None}
        )
        self.set_members(pd.concat([table, joined.astype(table.dtypes)]))

    def set_members(self, table: pd.DataFrame) -> None:
        others = self._members()
        write_table(
            self._folder / "members.parquet", pd.concat([others.loc[~others["index"].isin(table["index"])], table])
        )

    def _members(self) -> pd.DataFrame:
        path = self._folder / "members.parquet"
        types = {"index": "str", "symbol": "str", "joined": "datetime64[s]", "left": "datetime64[s]"}
        return (pd.read_parquet(path) if path.exists() else pd.DataFrame(columns=list(types))).astype(types)

    def _append(self, name: str, rows: pd.DataFrame, keys: list[str], received_at: int) -> None:
        """Rows whose keys are there already keep their first form."""
        if rows.empty:
            return
        path = self._folder / name
        rows = rows if "received_at" in rows else rows.assign(received_at=moment(received_at))
        old = pd.read_parquet(path) if path.exists() else rows.iloc[:0]
        merged = pd.concat([old, rows], ignore_index=True).drop_duplicates(keys)
        if len(merged) > len(old):
            write_table(path, merged)


def _one_row_for_each_kind(actions: pd.DataFrame) -> pd.DataFrame:
    """Return dividends and splits apart, since a vendor may list a dividend days after the split of the same date."""
    actions = actions.reindex(columns=["symbol", "date", "dividend", "split", "pay_date"])
    actions = actions.astype({"pay_date": "datetime64[s]"}).assign(vendor_day=actions["date"])
    dividends = actions.loc[actions["dividend"] > 0].assign(split=1.0)
    splits = actions.loc[(actions["split"] > 0) & (actions["split"] != 1)].assign(dividend=0.0)
    return pd.concat([dividends, splits], ignore_index=True)


def _facts_by_symbol(securities: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the cells of each row that are not empty."""
    rows = securities.to_dict("records")
    return {row["symbol"]: {str(name): value for name, value in row.items() if pd.notna(value)} for row in rows}
