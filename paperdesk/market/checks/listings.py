"""Checks symbols against their listing dates, and tells apart the securities that have shared a ticker."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import pairwise

import numpy as np
import pandas as pd

from ...errors import SymbolError, join_names
from ...files.dataset import Dataset
from ...files.extent import Extent
from ..bars import day_numbers, seconds_of
from ..symbols import LISTING_DATE, ticker_of
from ..times import DAY, day_number
from ..venues import VENUES, Market

# Bars from before a listing are another security's if they end this long before it, or this far from its price.
_BREAK_DAYS, _BREAK_RATIO = pd.Timedelta(days=30), 2


def ticker_successors(symbols: Iterable[str]) -> dict[str, list[tuple[int, str]]]:
    """Return for each reused ticker the (listing time, symbol) of the securities that took it over, newest first."""
    holders = defaultdict(list)
    for symbol in sorted(symbols, reverse=True):
        if match := LISTING_DATE.search(symbol):
            with suppress(ValueError):  # a symbol of the user's own may only look like one
                holders[ticker_of(symbol)].append((day_number(date.fromisoformat(match[1])) * DAY, symbol))
    return dict(holders)


def trading_spans(extent: Extent, symbols: Sequence[str]) -> np.ndarray:
    """Return the times of each symbol's first and last good close in a whole source as two rows, NaN if it has none.

    The securities that have shared a ticker are told apart.
    """
    spans = extent.symbols.reindex(list(map(ticker_of, symbols))).set_axis(list(symbols)).astype(float)
    for ticker, successors in ticker_successors(symbols).items():
        around = seconds_of(extent.listing_bars.loc[extent.listing_bars["symbol"] == ticker, "time"])
        times = np.append(around, spans.loc[successors[0][1]].dropna())
        for listed, symbol in [*successors, (-np.inf, ticker)]:
            own, times = times[times >= listed], times[times < listed]
            if symbol in spans.index:
                spans.loc[symbol] = [own.min(), own.max()] if len(own) else np.nan
    return spans.to_numpy().T


def check_listings(dataset: Dataset, market: Market) -> tuple[Dataset, list[str]]:
    """Give each security that reused a ticker its own symbol, and return the dataset and a list of warnings.

    The first security keeps the ticker, so that its name says nothing of what came later.
    """
    dataset, spelling_lines = _with_spelling_of_bars(dataset, market)
    dataset, date_lines = _check_dates(dataset, market)
    return dataset, spelling_lines + date_lines


def _with_spelling_of_bars(dataset: Dataset, market: Market) -> tuple[Dataset, list[str]]:
    """Return the dataset with its actions' and securities' symbols spelled as in the bars (BRK-B), and warnings."""
    tables = {name: table for name in ("actions", "securities") if (table := getattr(dataset, name)) is not None}
    if not tables or VENUES[market].symbol_style != "ticker":
        return dataset, []
    symbols = set(dataset.bars["symbol"].astype("category").cat.categories)
    spellings = {_plain_ticker(symbol): symbol for symbol in sorted(symbols)}
    lines = []
    for name, table in tables.items():
        in_table = set(table["symbol"].unique())
        matches = {old: spellings.get(_plain_ticker(old)) for old in sorted(in_table - symbols)}
        if fixes := {old: new for old, new in matches.items() if new and new not in in_table}:
            dataset = replace(dataset, **{name: table.assign(symbol=table["symbol"].astype("str").replace(fixes))})
            lines += [f"{new}: it is spelled {old} in {name}, and those rows are used." for old, new in fixes.items()]
    return dataset, lines


def _plain_ticker(symbol: str) -> str:
    return re.sub(r"[-_/ ]", ".", re.sub(r"^[A-Z]+:|\.US$", "", symbol))


def _check_dates(dataset: Dataset, market: Market) -> tuple[Dataset, list[str]]:
    """Return the dataset with a symbol for each holder of a ticker, and warnings, as of bars outside a listing."""
    if dataset.securities is None or not dataset.securities.columns.isin(["listed", "delisted"]).any():
        return dataset, []
    table = dataset.securities.reindex(columns=dataset.securities.columns.union(["listed", "delisted"], sort=False))
    table = table.astype({"listed": "M8[s]", "delisted": "M8[s]"})
    # With these, every span of a source tells its securities apart alike.
    deciding = dataset.bars.head(0) if dataset.extent is None else dataset.extent.listing_bars
    spans = _spans(dataset.bars)
    if len(deciding):
        spans = pd.concat([spans, _spans(deciding)]).groupby(level=0).agg({"first": "min", "last": "max"})
    traded = table.loc[table["symbol"].isin(list(spans.index))]
    first, last = (spans[end].reindex(traded["symbol"]).to_numpy() for end in ("first", "last"))
    is_odd = (first < traded["listed"]) | (last >= traded["delisted"] + pd.Timedelta(days=1))
    tickers = traded.loc[is_odd | traded["symbol"].duplicated(), "symbol"].unique()
    if not len(tickers):
        return dataset, []

    bars = dataset.bars.loc[dataset.bars["symbol"].isin(tickers), ["symbol", "time", "open", "close"]]
    if len(deciding):
        bars = pd.concat([bars.astype({"symbol": "str"}), deciding.loc[deciding["symbol"].isin(tickers)]])
        bars = bars.drop_duplicates()
    lines, starts = [], {}
    rows = [table.loc[~table["symbol"].isin(tickers)]]
    for ticker, history in bars.loc[bars["close"] > 0].sort_values("time").groupby("symbol", observed=True):
        ticker = str(ticker)
        listings = _listings(table.loc[table["symbol"] == ticker], history)
        starts[ticker] = list(listings["listed"].iloc[1:])
        names = [ticker, *(_later_name(ticker, start) for start in starts[ticker])]
        rows.append(_named(listings, names, market))
        lines += _describe(listings, names, history)
    starts = {ticker: dates for ticker, dates in starts.items() if dates}
    return replace(_renamed(dataset, starts), securities=pd.concat(rows, ignore_index=True)), lines


def describe_coverage(members: pd.DataFrame | None, symbols: pd.Index, days: np.ndarray) -> list[str]:
    """Return a warning, in a list, if the data lacks symbols that were in the universe during its span."""
    if members is None:
        return []
    joined, left = membership_days(members)
    due = pd.Index(members.loc[(joined <= days[-1]) & (left > days[0]), "symbol"].unique())
    if not len(absent := due.difference(symbols)):
        return []
    return [
        f"The data has bars for {len(due) - len(absent):,} of the {len(due):,} symbols that were in the universe "
        f"during its span. It lacks {join_names(absent, 3)}."
    ]


def membership_days(members: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of day numbers: when each index member joined (or 1900), and when it was out (or 2200)."""
    joined, left = members["joined"].fillna(pd.Timestamp("1900")), members["left"].fillna(pd.Timestamp("2200"))
    return day_numbers(joined), day_numbers(left)


def _spans(bars: pd.DataFrame) -> pd.DataFrame:
    names = bars["symbol"].astype("category").cat
    times = bars["time"].to_numpy("M8[s]").view("i8")
    codes = names.codes.to_numpy()
    # Rows mostly come by symbol, so each run of them is reduced first.
    runs = np.flatnonzero(np.diff(codes, prepend=codes[:1] - 1))
    ends = {"first": np.minimum.reduceat(times, runs), "last": np.maximum.reduceat(times, runs)}
    spans = pd.DataFrame(ends).groupby(codes[runs]).agg({"first": "min", "last": "max"})
    return spans.astype("M8[s]").set_axis(names.categories[spans.index])


def _listings(rows: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each of a ticker's securities that has bars, the oldest first."""
    rows = rows.sort_values(["listed", "delisted"], kind="stable", na_position="first").reset_index(drop=True)
    has_ended = rows["delisted"] <= rows["listed"].shift(-1)
    if "name" in rows:  # a company that moves to another exchange has two rows too
        has_ended &= (rows["name"] != rows["name"].shift(-1)) | (rows["name"].fillna("") == "")
    first_listed = rows["listed"].groupby(has_ended.shift(fill_value=False).cumsum()).transform("min")
    rows = rows.assign(listed=first_listed).loc[has_ended | (rows.index == len(rows) - 1)]
    for _, row in rows.loc[rows["delisted"] < rows["listed"]].iterrows():
        if not _begins_anew(history, row["listed"]):
            raise SymbolError(
                f"securities, {row['symbol']}: it is delisted on {row['delisted']:%Y-%m-%d}, before it is listed on "
                f"{row['listed']:%Y-%m-%d}. Correct the dates, or give each security a row of its own.",
                [row["symbol"]],
            )
    listed = rows["listed"].iloc[0]
    if _begins_anew(history, listed):
        rows = rows.assign(delisted=rows["delisted"].mask(rows["delisted"] < rows["listed"]))
        earlier = pd.DataFrame({"symbol": rows["symbol"].iloc[:1], "delisted": listed})
        rows = pd.concat([earlier, rows], ignore_index=True)
    owners = rows["listed"].iloc[1:].searchsorted(history["time"], "right")
    return rows.iloc[np.unique(owners)]


def _begins_anew(history: pd.DataFrame, listed: pd.Timestamp) -> bool:
    """Return whether the bars before and after a listing date are too far apart in time or price to be one stock's."""
    before, after = history.loc[history["time"] < listed], history.loc[history["time"] >= listed]
    if before.empty or after.empty:
        return False
    ratio = after["open"].iloc[0] / before["close"].iloc[-1]
    is_far = ratio > _BREAK_RATIO or 0 < ratio < 1 / _BREAK_RATIO
    return bool(is_far or listed - before["time"].iloc[-1] > _BREAK_DAYS)


def _later_name(ticker: str, listed: pd.Timestamp) -> str:
    """Return the symbol of a security that reused a ticker, such as RE~20240312. A quote currency stays at the end."""
    base, slash, quote = ticker.partition("/")
    return f"{base}~{listed:%Y%m%d}{slash}{quote}"


def _named(listings: pd.DataFrame, names: list[str], market: Market) -> pd.DataFrame:
    """Return a ticker's listings with `names` as their symbols, and with the ticker's board in the later `rules`."""
    if len(names) > 1 and (board := VENUES[market].board_of(names[0])):
        rules = listings["rules"].fillna("") if "rules" in listings else pd.Series("", listings.index)
        listings = listings.assign(rules=rules.mask(rules == "", [None, *[board.name] * (len(names) - 1)]))
    return listings.assign(symbol=names)


def _describe(listings: pd.DataFrame, names: list[str], history: pd.DataFrame) -> Iterable[str]:
    for (_, later), listed in zip(pairwise(names), listings["listed"].iloc[1:], strict=True):
        yield f"{names[0]}: another security has the ticker from {listed:%Y-%m-%d}. It is named {later}."
    listed, delisted = listings["listed"].iloc[0], listings["delisted"].iloc[-1]
    if early := (history["time"] < listed).sum():
        yield f"{names[0]}: {early:,} of its bars are before its listing on {listed:%Y-%m-%d}. They are used."
    if late := (history["time"] >= delisted + pd.Timedelta(days=1)).sum():
        yield f"{names[-1]}: {late:,} of its bars are after its delisting on {delisted:%Y-%m-%d}. They fill no orders."


def _renamed(dataset: Dataset, starts: dict[str, list[pd.Timestamp]]) -> Dataset:
    if not starts:
        return dataset
    later = [(ticker, start, _later_name(ticker, start)) for ticker, dates in starts.items() for start in dates]

    def by_date(table: pd.DataFrame, when: str) -> pd.DataFrame:
        tickers = table["symbol"].astype("category")
        symbols = tickers.cat.add_categories([name for _, _, name in later])
        for ticker, start, name in later:
            symbols = symbols.mask((tickers == ticker) & (table[when] >= start), name)
        return table.assign(symbol=symbols if table["symbol"].dtype == "category" else symbols.astype("str"))

    actions, news, members = dataset.actions, dataset.news, dataset.members
    if members is not None:
        copies = [
            members.loc[(members["symbol"] == ticker) & ~(members["left"] <= start)].assign(symbol=name)
            for ticker, start, name in later
        ]
        members = pd.concat([members, *copies], ignore_index=True)
    bars = by_date(dataset.bars, "time")
    actions = None if actions is None else by_date(actions, "date")
    news = None if news is None else by_date(news, "time")
    return replace(dataset, bars=bars, actions=actions, news=news, members=members)
