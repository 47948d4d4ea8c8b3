"""The folder of fetched data. Nothing that a decision has used is ever changed, and no version of a bar is lost."""

import json
import math
import threading
import time
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..fileio import write_atomically
from ..files.combining import on_the_same_scale
from ..files.dataset import Dataset
from ..files.fetched_layout import FORMAT, INDEX, VALUES, part_path, read_index, read_parts
from ..files.tables import write_table
from ..market.bars import seconds_of
from ..market.calendar import calendar_of
from ..market.times import DAY, interval_name, utc_datetime
from ..market.venues import VENUES, Market
from . import screening
from .recent_bars import RecentBars
from .screening import BarsQuarantined, Quarantine
from .side_tables import DecisionSpan, SideTables

_TRADED = ["open", "high", "low", "close", "volume"]
_SAVE_EVERY = 2  # seconds, during a round; the index of 1,000 symbols is too large to write for each
_SCREENED_SPAN = 40 * DAY  # of stored bars, in which the checks look for the true date of a split
_GAPS_WITHIN = 30  # bars; an older gap is taken for a time without trades


@dataclass
class Coverage:
    """The span of one symbol or series that has been requested, and what of it has arrived and been used.

    The field names are keys of the store's index file.
    """

    start: int
    until: int
    last: int | None = None  # the newest label
    gap: int | None = None  # the first label that is missing among the newest bars
    used: int | None = None  # the newest label that a decision may have seen
    used_with_news: int | None = None  # the same, for the decisions of agents that read news


class Store:
    """A growing folder of one market's fetched bars at one interval, with their side tables and an index of coverage.

    Each file is replaced atomically, and the index last, so a killed process only loses work that is then done again.
    """

    def __init__(self, folder: Path, market: Market, interval: int, holidays: tuple[date, ...] = ()) -> None:
        self.folder = folder
        self.interval = interval
        self.calendar = calendar_of(market, holidays)
        self.market: Market = market
        self.lock = threading.RLock()
        self._saved_at = -math.inf
        self._notes: set[str] = set()
        self.tables = SideTables(folder)
        self.recent = RecentBars()
        wanted = {"format": FORMAT, "market": market, "interval": interval_name(interval)}
        index = read_index(folder) or wanted | {"bars": {}, "series": {}}
        if (index["market"], index["interval"]) != (market, wanted["interval"]):
            raise InputError(f"{folder} holds {index['interval']} {index['market']} bars. Choose another folder.")
        self._header = wanted | {"holidays": [day.isoformat() for day in holidays]}
        self.coverage = {symbol: Coverage(**coverage) for symbol, coverage in index["bars"].items()}
        self.series_coverage = {name: Coverage(**coverage) for name, coverage in index["series"].items()}

    def save(self) -> None:
        with self.lock:
            index = self._header | {"bars": self.coverage, "series": self.series_coverage}
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / INDEX, json.dumps(index, default=vars).encode())
            self._saved_at = time.monotonic()

    def take_notes(self) -> set[str]:
        notes, self._notes = self._notes, set()
        return notes

    def last_label(self, symbol: str) -> int | None:
        coverage = self.coverage.get(symbol)
        return coverage and coverage.last

    def close_of(self, label: int) -> int:
        return int(self.calendar.closes(np.array([label]), self.interval)[0])

    @property
    def used_until(self) -> int | None:
        """The close time of the newest bar that a decision may have seen, or None if there has been no decision."""
        used = max((coverage.used for coverage in self.coverage.values() if coverage.used), default=None)
        return used and self.close_of(used)

    def has_ended(self, symbol: str) -> bool:
        """Return whether a symbol is delisted, and its bars up to then have been asked for."""
        delisted = self.tables.delisted_at(symbol)
        coverage = self.coverage.get(symbol)
        return bool(delisted and coverage and coverage.until >= delisted)

    def adjusted_closes(self, symbol: str, seconds: int) -> np.ndarray:
        """Return an array of a symbol's daily closes over the `seconds` up to its last bar, adjusted for splits."""
        last = self.last_label(symbol) or 0
        with self.lock:
            bars = read_parts([path for path in self._part_paths(symbol, last - seconds, last) if path.exists()])
            splits = self.tables.splits(symbol)
        bars = bars.loc[bars["time"] >= last - seconds]
        bars = bars.loc[~(bars["time"] // DAY).duplicated(keep="last")]
        closes = bars["close"].to_numpy()
        for _, booked_on, ratio in splits:
            closes = np.where((bars["time"] < booked_on) & (booked_on <= last), closes / ratio, closes)
        return closes

    def forget(self, symbols: list[str]) -> None:
        """Reset these symbols' coverage, so that all their bars are fetched again. The stored bars stay."""
        for symbol in symbols:
            if coverage := self.coverage.get(symbol):
                coverage.until, coverage.last, coverage.gap = coverage.start, None, None

    def mark_used(self, symbols: list[str], label: int, news: bool = True) -> None:
        """Freeze these symbols' bars up to `label`, and their news if `news`, since decisions may have seen them."""
        changes = []
        for coverage in filter(None, map(self.coverage.get, symbols)):
            # A symbol without any bar may still bring its history, which agents need for their warm-up.
            if coverage.last and (coverage.used or 0) < label:
                changes.append((coverage, "used", coverage.used))
            if news and (coverage.used_with_news or 0) < label:
                changes.append((coverage, "used_with_news", coverage.used_with_news))
        try:
            for coverage, field, _ in changes:
                setattr(coverage, field, label)
            if changes:
                self.save()
        except OSError:
            for coverage, field, previous in changes:
                setattr(coverage, field, previous)
            raise

    def add_bars(self, symbol: str, dataset: Dataset, start: int, until: int, received_at: int) -> int:
        """Store a symbol's finished bars for a span that adjoins its coverage, and return how many were new.

        Raise BarsQuarantined, after storing the bars before it, if a suspect split or action must first be confirmed.
        """
        bars = dataset.bars.drop_duplicates("time", keep="last").sort_values("time", ignore_index=True)
        new = bars.reindex(columns=VALUES).astype(float).set_axis(seconds_of(bars["time"]))
        new = new.assign(received_at=utc_datetime(received_at))
        with self.lock:
            if not self.coverage:
                self.save()  # marks the folder as ours before anything else is in it
            coverage = self.coverage.get(symbol) or Coverage(start, until)
            old = self._read_around(symbol, new, start, until)
            listed = self._with_inferred_split(symbol, dataset.actions, new, old, coverage)
            listed, hold = self._screen_actions(listed, new, old, coverage, received_at)
            actions = np.empty(0, np.int64) if listed is None else seconds_of(listed["date"])
            if coverage.used and VENUES[self.market].trades_shares:
                unseen = pd.concat([old.tail(1), new.loc[new.index > (coverage.last or 0)]])
                unseen = unseen.loc[unseen.index < hold.label] if hold else unseen
                hold = screening.unlisted_split(symbol, unseen, actions, received_at) or hold
            if hold:
                new = new.loc[new.index < hold.label]
            if listed is not None:
                self._add_actions(symbol, listed, old, coverage, received_at)
            if dataset.securities is not None:
                self.add_securities(symbol, dataset.securities)
            unusable = self._unusable_labels(symbol, new.index.difference(old.index), coverage, len(actions) > 0)
            if len(new):
                # A second source that revises a bar may not know these.
                new = new.fillna({name: old[name] for name in ("is_st", "pre_close")})
                new = screening.link_factors(new, old) if self.interval == DAY else new
                self._merge(symbol, on_the_same_scale(new, old, actions), old, unusable, coverage, received_at)
            self._extend_coverage(symbol, coverage, start, until)
        if hold:
            raise BarsQuarantined(hold.cause)
        return len(new.index.difference(old.index)) - len(unusable)

    def add_securities(self, symbol: str, facts: pd.DataFrame) -> None:
        """Store facts about a symbol. A delisting that arrives after decisions were made is dated after them."""
        with self.lock:
            coverage = self.coverage.get(symbol)
            if "delisted" in facts and coverage and coverage.used:
                unseen = pd.Timestamp(coverage.used // DAY + 1, unit="D").as_unit("s")
                facts = facts.assign(delisted=facts["delisted"].astype("datetime64[s]").clip(lower=unseen))
            self.tables.add_securities(facts)

    def skip(self, symbol: str, start: int, until: int) -> None:
        """Record a span as requested, though no feed has bars of the symbol in it."""
        with self.lock:
            self._extend_coverage(symbol, self.coverage.get(symbol) or Coverage(start, until), start, until)

    def add_series(self, name: str, releases: pd.DataFrame, start: int, received_at: int) -> None:
        with self.lock:
            known = self.series_coverage.get(name)
            self.tables.add_series(releases, known and DecisionSpan(known.start, self.used_until or 0), received_at)
            self.series_coverage[name] = Coverage(min(start, known.start) if known else start, received_at)
            self.save()

    def add_news(self, items: pd.DataFrame, received_at: int) -> None:
        """Store news items. One that decisions went without counts as received after them, so that replay agrees."""
        if items.empty:
            return
        arrivals = seconds_of(items["received_at"]) if "received_at" in items else np.full(len(items), received_at)
        with self.lock:
            for symbol in items["symbol"].unique():
                coverage = self.coverage.get(symbol)
                if coverage and (used := coverage.used_with_news):
                    missed = (items["symbol"] == symbol).to_numpy() & (arrivals >= coverage.start)
                    arrivals = np.where(missed, np.maximum(arrivals, self.close_of(used) + 1), arrivals)
            self.tables.add_news(items.assign(received_at=pd.to_datetime(arrivals, unit="s", utc=True)), received_at)

    def _extend_coverage(self, symbol: str, coverage: Coverage, start: int, until: int) -> None:
        coverage.start, coverage.until = min(coverage.start, start), max(coverage.until, until)
        self.coverage[symbol] = coverage
        if time.monotonic() > self._saved_at + _SAVE_EVERY:
            self.save()

    def _with_inferred_split(
        self, symbol: str, actions: pd.DataFrame | None, new: pd.DataFrame, old: pd.DataFrame, coverage: Coverage
    ) -> pd.DataFrame | None:
        """Return the actions, plus a split if the source rescaled used bars by 1.2 or more and lists no cause."""
        last = coverage.last or 0
        common = old.index.intersection(new.index)
        later = new.loc[new.index > last].index.tolist()
        if not (later and last in common and last <= (coverage.used or 0)):
            return actions
        ratio = screening.rescaling_ratio(old.loc[common, "close"].to_numpy(), new.loc[common, "close"].to_numpy())
        is_listed = actions is not None and (seconds_of(actions["date"]) > last).any()
        day = later[0] // DAY
        if is_listed or max(ratio, 1 / ratio) < screening.MIN_INFERRED_SPLIT or day == last // DAY:
            return actions
        self._notes.add(f"The source has divided the past prices of {symbol} by {ratio:g}. It is booked as a split.")
        ex_date = np.array([day * DAY], "datetime64[s]")
        split = pd.DataFrame({"symbol": symbol, "date": ex_date, "dividend": 0.0, "split": ratio})
        return split if actions is None else pd.concat([actions, split])

    def _screen_actions(
        self, actions: pd.DataFrame | None, new: pd.DataFrame, old: pd.DataFrame, coverage: Coverage, now: int
    ) -> tuple[pd.DataFrame | None, Quarantine | None]:
        """Return the actions and None, or if the data checks refuse the new ones, the rest and any Quarantine.

        A stored action is never changed, so a refused one would stay in every replay of the store.
        """
        if actions is None or actions.empty or new.empty or not (coverage.used and coverage.last):
            return actions, None
        actions = actions.reset_index(drop=True)
        since = coverage.last - _SCREENED_SPAN
        dates = seconds_of(actions["date"])
        is_new = (dates >= since) & self.tables.has_new(actions)
        if not is_new.any():
            return actions, None
        bars = new.combine_first(old.loc[old.index >= since, _TRADED])
        hold = screening.refused_action(bars, actions.loc[is_new], self.market, self.interval)
        if hold is None:
            return actions, None
        if now >= hold.label + screening.CORRECTION_WAIT and screening.has_usual_prices(bars, hold.label):
            self._notes.add(f"An action is left out, since the prices do not show it. {hold.cause}")
            hold = None
        return actions.loc[~is_new], hold

    def _add_actions(
        self, symbol: str, actions: pd.DataFrame, old: pd.DataFrame, coverage: Coverage, received_at: int
    ) -> None:
        used = coverage.used or 0
        # An action that the adjustment factor has already brought into the books must not come twice.
        factors = old["adj_factor"].dropna()
        stepped = factors.index.to_numpy()[1:][np.diff(factors) != 0]
        booked = np.isin(seconds_of(actions["date"]) // DAY, stepped[stepped <= used] // DAY)
        decided = DecisionSpan(coverage.start, used)
        if self.tables.add_actions(actions.loc[~booked], decided, min(coverage.last or 0, used), received_at):
            self._notes.add(f"A split of {symbol} was listed too late. Reset the accounts that held it then.")

    def _unusable_labels(self, symbol: str, labels: pd.Index, coverage: Coverage, has_actions: bool) -> pd.Index:
        """Return those `labels` whose bars came after their decision, or lie between a split and its late booking."""
        if not (coverage.used and coverage.last):
            return labels[:0]
        times = labels.to_numpy()
        unusable = (times >= coverage.start) & (times <= coverage.used)
        if has_actions:
            for split in self.tables.splits(symbol):
                unusable |= (times >= split.ex_date) & (times < split.booked_on)
        return labels[unusable]

    def _read_around(self, symbol: str, template: pd.DataFrame, start: int, until: int) -> pd.DataFrame:
        """Return the stored bars in the files that cover `template`, or else the span, and in the file before."""
        labels = template.index.tolist()
        first, last = (labels[0], max(until, labels[-1])) if labels else (start, until)
        begun = self.coverage[symbol].start if symbol in self.coverage else start
        # Files are looked up by name, since listing the folder for each symbol would take quadratic time.
        touched = self._part_paths(symbol, first, last)
        earlier = (path for path in reversed(self._part_paths(symbol, min(begun, first), first)[:-1]) if path.exists())
        paths = [*islice(earlier, 1), *filter(Path.exists, touched)]
        return read_parts(paths).set_index("time").drop(columns="symbol") if paths else template.iloc[:0]

    def _merge(
        self,
        symbol: str,
        new: pd.DataFrame,
        old: pd.DataFrame,
        unusable: pd.Index,
        coverage: Coverage,
        received_at: int,
    ) -> None:
        """Write new and revised bars. The `unusable` ones, and changes to used bars, go to the revisions table."""
        common = new.index.intersection(old.index)
        same = np.isclose(new.loc[common, _TRADED], old.loc[common, _TRADED], rtol=1e-6, atol=0, equal_nan=True)
        revised = common[~same.all(axis=1)]
        used = coverage.used or 0
        frozen, replaceable = revised[revised <= used], revised[revised > used]
        if len(revised) or len(unusable):
            frozen = frozen.union(unusable)
            revisions = pd.concat([new.loc[frozen].assign(newer=True), old.loc[replaceable].assign(newer=False)])
            self.tables.add_revisions(self._as_table(symbol, revisions), received_at)
        accepted = new.drop(common.difference(replaceable).union(unusable))
        if accepted.empty and old.empty:
            return
        merged = pd.concat([old.drop(replaceable), accepted]).sort_index()

        self.recent.forget(symbol)  # until the files are written
        months = _months(merged.index, self.interval)
        for month in np.unique(_months(accepted.index, self.interval)):
            write_table(part_path(self.folder, symbol, month), self._as_table(symbol, merged.loc[months == month]))
        labels = merged.index.tolist()
        newest = labels[-1]
        if newest >= (coverage.last or 0):
            days_back = 45 if self.interval == DAY else 0  # enough calendar days for _GAPS_WITHIN sessions
            recent = self.calendar.labels(newest // DAY - days_back, newest // DAY, self.interval)
            recent = recent[(recent <= newest) & (recent > max(labels[0], used))][-_GAPS_WITHIN:]
            coverage.last = newest
            self.recent.remember(symbol, merged, len(self.coverage))
            coverage.gap = min(np.setdiff1d(recent, merged.index).tolist(), default=None)

    def _part_paths(self, symbol: str, first: int, last: int) -> list[Path]:
        since, until = np.array([first, last], "M8[s]").astype("M8[M]")
        months = [""] if self.interval == DAY else np.arange(since, until + 1).astype(str)
        return [part_path(self.folder, symbol, month) for month in months]

    def _as_table(self, symbol: str, bars: pd.DataFrame) -> pd.DataFrame:
        times = pd.to_datetime(bars.index, unit="s", utc=self.interval < DAY)
        label = {"date" if self.interval == DAY else "time": times}
        return pd.DataFrame({"symbol": symbol, **label}, bars.index).join(bars)


def _months(labels: pd.Index, interval: int) -> np.ndarray:
    """Return an array of each label's month, which names its file, or of "" for daily bars, which share one."""
    if interval == DAY:
        return np.full(len(labels), "")
    months, which = np.unique(labels.to_numpy().astype("M8[s]").astype("M8[M]"), return_inverse=True)
    return months.astype(str)[which]
