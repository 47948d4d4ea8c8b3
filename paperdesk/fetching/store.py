"""A dataset that grows. Nothing that a decision has used is ever changed, and no version of a bar is lost."""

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
from ..files.fetched import FORMAT, INDEX, VALUES, part_path, read_index, read_parts
from ..files.tables import write_table
from ..market.bars import seconds_of
from ..market.calendar import calendar_of
from ..market.times import DAY, interval_name, moment
from ..market.venues import VENUES, Market
from .linking import linked
from .rescaling import MIN_INFERRED_SPLIT, rescaling
from .screening import CORRECTION_WAIT, HeldBack, Hold, has_usual_prices, refused_action, unlisted_split
from .side_tables import SideTables

_TRADED = ["open", "high", "low", "close", "volume"]
_SAVE_EVERY = 2  # seconds, during a round; the index of 1,000 symbols is too large to write for each
_SCREENED_SPAN = 40 * DAY  # of stored bars, in which the checks look for the true date of a split
_GAPS_WITHIN = 30  # bars; an older gap is taken for a time without trades


@dataclass
class Coverage:
    """What has been asked for, and what came."""

    start: int
    until: int
    last: int | None = None  # the newest label
    gap: int | None = None  # the first label that is missing among the newest bars
    used: int | None = None  # the newest label that a decision may have seen
    used_with_news: int | None = None  # and the newest that an agent which reads news may have


class Store:
    """Each file is replaced whole, and the index last, so a kill only loses work that is then done again."""

    def __init__(self, folder: Path, market: Market, interval: int, holidays: tuple[date, ...] = ()) -> None:
        self.folder, self.interval, self.calendar = folder, interval, calendar_of(market, holidays)
        self.market: Market = market
        self.lock = threading.RLock()
        self._saved_at, self._notes = -math.inf, set[str]()
        self.tables = SideTables(folder)
        wanted = {"format": FORMAT, "market": market, "interval": interval_name(interval)}
        index = read_index(folder) or wanted | {"bars": {}, "series": {}}
        if (index["market"], index["interval"]) != (market, wanted["interval"]):
            raise InputError(f"{folder} holds {index['interval']} {index['market']} bars. Choose another folder.")
        self._heading = wanted | {"holidays": [day.isoformat() for day in holidays]}
        self.spans = {symbol: Coverage(**span) for symbol, span in index["bars"].items()}
        self.series_spans = {name: Coverage(**span) for name, span in index["series"].items()}

    def save(self) -> None:
        with self.lock:
            spans = {"bars": self.spans, "series": self.series_spans}
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / INDEX, json.dumps(self._heading | spans, default=vars).encode())
            self._saved_at = time.monotonic()

    def take_notes(self) -> set[str]:
        """What the user should hear of, since the last call."""
        notes, self._notes = self._notes, set()
        return notes

    def close_of(self, label: int) -> int:
        return int(self.calendar.closes(np.array([label]), self.interval)[0])

    @property
    def used_until(self) -> int | None:
        """The close of the newest bar that a decision may have seen."""
        used = max((span.used for span in self.spans.values() if span.used), default=None)
        return used and self.close_of(used)

    def has_ended(self, symbol: str) -> bool:
        """Return whether a symbol is delisted, and its bars up to then have been asked for."""
        delisted, span = self.tables.delisted_at(symbol), self.spans.get(symbol)
        return bool(delisted and span and span.until >= delisted)

    def adjusted_closes(self, symbol: str, seconds: int) -> np.ndarray:
        """Return a symbol's daily closes from this long before its last bar, divided by the splits since."""
        last = self.spans[symbol].last or 0
        with self.lock:
            bars = read_parts([path for path in self._parts(symbol, last - seconds, last) if path.exists()])
            splits = self.tables.splits(symbol)
        bars = bars.loc[bars["time"] >= last - seconds]
        bars = bars.loc[~(bars["time"] // DAY).duplicated(keep="last")]
        closes = bars["close"].to_numpy()
        for _, booked_on, ratio in splits:
            closes = np.where((bars["time"] < booked_on) & (booked_on <= last), closes / ratio, closes)
        return closes

    def forget(self, symbols: list[str]) -> None:
        """Have all their bars asked for again. Those that are stored stay."""
        for symbol in symbols:
            if span := self.spans.get(symbol):
                span.until, span.last, span.gap = span.start, None, None

    def mark_used(self, symbols: list[str], label: int, news: bool = True) -> None:
        """`news` tells whether the decisions read it. Those that do not are no reason to hold any back."""
        spans = [self.spans[name] for name in symbols if name in self.spans]
        marks = [(span, mark, getattr(span, mark)) for span in spans for mark in ("used", *["used_with_news"] * news)]
        # A symbol without any bar may still bring its history, which agents need for their warm-up.
        behind = [
            (span, mark, used) for span, mark, used in marks if (used or 0) < label and (span.last or mark != "used")
        ]
        try:
            for span, mark, _ in behind:
                setattr(span, mark, label)
            if behind:
                self.save()
        except OSError:
            for span, mark, used in behind:
                setattr(span, mark, used)
            raise

    def add_bars(self, symbol: str, answer: Dataset, start: int, until: int, received_at: int) -> int:
        """Take in one symbol's finished bars for a span that touches what is there. Returns how many were new."""
        bars = answer.bars.drop_duplicates("time", keep="last").sort_values("time", ignore_index=True)
        new = (
            bars.reindex(columns=VALUES)
            .astype(float)
            .set_axis(seconds_of(bars["time"]))
            .assign(received_at=moment(received_at))
        )
        with self.lock:
            if not self.spans:
                self.save()  # marks the folder as ours before anything else is in it
            span, old = self.spans.get(symbol) or Coverage(start, until), self._stored(symbol, new, start, until)
            listed = self._with_inferred_split(symbol, answer.actions, new, old, span)
            listed, hold = self._screened(listed, new, old, span, received_at)
            actions = np.empty(0, np.int64) if listed is None else seconds_of(listed["date"])
            if span.used and VENUES[self.market].trades_shares:
                unseen = pd.concat([old.tail(1), new.loc[new.index > (span.last or 0)]])
                unseen = unseen.loc[unseen.index < hold.label] if hold else unseen
                hold = unlisted_split(symbol, unseen, actions, received_at) or hold
            if hold:
                new = new.loc[new.index < hold.label]
            if listed is not None:
                self._add_actions(symbol, listed, old, span, received_at)
            if answer.securities is not None:
                self.add_securities(symbol, answer.securities)
            passed = self._passed_over(symbol, new.index.difference(old.index), span, len(actions) > 0)
            if len(new):
                # A second source that revises a bar may not know these.
                new = new.fillna({name: old[name] for name in ("is_st", "pre_close")})
                new = linked(new, old) if self.interval == DAY else new
                self._merge(symbol, on_the_same_scale(new, old, actions), old, passed, span, received_at)
            self._cover(symbol, span, start, until)
        if hold:
            raise HeldBack(hold.cause)
        return len(new.index.difference(old.index)) - len(passed)

    def add_securities(self, symbol: str, facts: pd.DataFrame) -> None:
        """Store what is known of a symbol. A delisting that decisions went without is dated after them."""
        with self.lock:
            if "delisted" in facts and (span := self.spans.get(symbol)) and span.used:
                unseen = pd.Timestamp(span.used // DAY + 1, unit="D").as_unit("s")
                facts = facts.assign(delisted=facts["delisted"].astype("datetime64[s]").clip(lower=unseen))
            self.tables.add_securities(facts)

    def skip(self, symbol: str, start: int, until: int) -> None:
        """Note a span for which no feed has bars."""
        with self.lock:
            self._cover(symbol, self.spans.get(symbol) or Coverage(start, until), start, until)

    def add_series(self, name: str, releases: pd.DataFrame, start: int, received_at: int) -> None:
        with self.lock:
            known = self.series_spans.get(name)
            self.tables.add_series(releases, known and (known.start, self.used_until or 0), received_at)
            self.series_spans[name] = Coverage(min(start, known.start) if known else start, received_at)
            self.save()

    def add_news(self, items: pd.DataFrame, received_at: int) -> None:
        """An item that decisions have gone without counts as received after them, so that replay agrees."""
        if items.empty:
            return
        arrivals = seconds_of(items["received_at"]) if "received_at" in items else np.full(len(items), received_at)
        with self.lock:
            for symbol in items["symbol"].unique():
                if (span := self.spans.get(symbol)) and (used := span.used_with_news):
                    missed = (items["symbol"] == symbol).to_numpy() & (arrivals >= span.start)
                    arrivals = np.where(missed, np.maximum(arrivals, self.close_of(used) + 1), arrivals)
            self.tables.add_news(items.assign(received_at=pd.to_datetime(arrivals, unit="s", utc=True)), received_at)

    def _cover(self, symbol: str, span: Coverage, start: int, until: int) -> None:
        span.start, span.until = min(span.start, start), max(span.until, until)
        self.spans[symbol] = span
        if time.monotonic() > self._saved_at + _SAVE_EVERY:
            self.save()

    def _with_inferred_split(
        self, symbol: str, actions: pd.DataFrame | None, new: pd.DataFrame, old: pd.DataFrame, span: Coverage
    ) -> pd.DataFrame | None:
        """Return the actions, with a split if the source has rescaled bars that were used and lists no cause."""
        last = span.last or 0
        common, later = old.index.intersection(new.index), new.loc[new.index > last].index.tolist()
        if not (later and last in common and last <= (span.used or 0)):
            return actions
        ratio = rescaling(old.loc[common, "close"].to_numpy(), new.loc[common, "close"].to_numpy())
        is_listed = actions is not None and (seconds_of(actions["date"]) > last).any()
        day = later[0] // DAY
        if is_listed or max(ratio, 1 / ratio) < MIN_INFERRED_SPLIT or day == last // DAY:
            return actions
        self._notes.add(f"The source has divided the past prices of {symbol} by {ratio:g}. It is booked as a split.")
        ex_date = np.array([day * DAY], "datetime64[s]")
        split = pd.DataFrame({"symbol": symbol, "date": ex_date, "dividend": 0.0, "split": ratio})
        return split if actions is None else pd.concat([actions, split])

    def _screened(
        self, actions: pd.DataFrame | None, new: pd.DataFrame, old: pd.DataFrame, span: Coverage, now: int
    ) -> tuple[pd.DataFrame | None, Hold | None]:
        """Return the actions less the new ones that the data checks refuse, and the hold that those cause.

        A stored action is never changed, so a refused one would stay in every replay of the store.
        """
        if actions is None or actions.empty or new.empty or not (span.used and span.last):
            return actions, None
        actions, since = actions.reset_index(drop=True), span.last - _SCREENED_SPAN
        dates = seconds_of(actions["date"])
        is_new = (dates >= since) & self.tables.has_new(actions)
        if not is_new.any():
            return actions, None
        bars = new.combine_first(old.loc[old.index >= since, _TRADED])
        hold = refused_action(bars, actions.loc[is_new], self.market, self.interval)
        if hold is None:
            return actions, None
        if now >= hold.label + CORRECTION_WAIT and has_usual_prices(bars, hold.label):
            self._notes.add(f"An action is left out, since the prices do not show it. {hold.cause}")
            hold = None
        return actions.loc[~is_new], hold

    def _add_actions(
        self, symbol: str, actions: pd.DataFrame, old: pd.DataFrame, span: Coverage, received_at: int
    ) -> None:
        used = span.used or 0
        # One that the adjustment factor has already brought into the books must not come twice.
        factors = old["adj_factor"].dropna()
        stepped = factors.index.to_numpy()[1:][np.diff(factors) != 0]
        booked = np.isin(seconds_of(actions["date"]) // DAY, stepped[stepped <= used] // DAY)
        if self.tables.add_actions(actions.loc[~booked], (span.start, used), min(span.last or 0, used), received_at):
            self._notes.add(f"A split of {symbol} was listed too late. Reset the accounts that held it then.")

    def _passed_over(self, symbol: str, labels: pd.Index, span: Coverage, has_actions: bool) -> pd.Index:
        """Return the labels of new bars that cannot be used: decisions went without them, or without their split."""
        if not (span.used and span.last):
            return labels[:0]
        times = labels.to_numpy()
        passed = (times >= span.start) & (times <= span.used)
        for true_date, booked_on, _ in self.tables.splits(symbol) if has_actions else ():
            passed |= (times >= true_date) & (times < booked_on)
        return labels[passed]

    def _stored(self, symbol: str, like: pd.DataFrame, start: int, until: int) -> pd.DataFrame:
        """The whole of each part that the span or `like` touches, and of the one before."""
        labels = like.index.tolist()
        first, last = (labels[0], max(until, labels[-1])) if labels else (start, until)
        begun = self.spans[symbol].start if symbol in self.spans else start
        # Asked for by name, since listing the folder for each symbol would take time by the square of their number.
        touched = self._parts(symbol, first, last)
        earlier = (path for path in reversed(self._parts(symbol, min(begun, first), first)[:-1]) if path.exists())
        paths = [*islice(earlier, 1), *filter(Path.exists, touched)]
        return read_parts(paths).set_index("time").drop(columns="symbol") if paths else like.iloc[:0]

    def _merge(
        self, symbol: str, new: pd.DataFrame, old: pd.DataFrame, passed: pd.Index, span: Coverage, received_at: int
    ) -> None:
        """Write the new and the revised bars. Those that would change a decision's inputs go to the revisions."""
        common = new.index.intersection(old.index)
        same = np.isclose(new.loc[common, _TRADED], old.loc[common, _TRADED], rtol=1e-6, atol=0, equal_nan=True)
        revised = common[~same.all(axis=1)]
        frozen, open_to_change = revised[revised <= (span.used or 0)], revised[revised > (span.used or 0)]
        if len(revised) or len(passed):
            frozen = frozen.union(passed)
            beside = pd.concat([new.loc[frozen].assign(newer=True), old.loc[open_to_change].assign(newer=False)])
            self.tables.add_revisions(self._labelled(symbol, beside), received_at)
        taken = new.drop(common.difference(open_to_change).union(passed))
        if taken.empty and old.empty:
            return
        merged = pd.concat([old.drop(open_to_change), taken]).sort_index()

        months = _months(merged.index, self.interval)
        for month in np.unique(_months(taken.index, self.interval)):
            write_table(part_path(self.folder, symbol, month), self._labelled(symbol, merged.loc[months == month]))
        newest = merged.index.tolist()[-1]
        if newest >= (span.last or 0):
            recent = self.calendar.labels(
                newest // DAY - (45 if self.interval == DAY else 0), newest // DAY, self.interval
            )
            recent = recent[(recent <= newest) & (recent > max(merged.index.tolist()[0], span.used or 0))][
                -_GAPS_WITHIN:
            ]
            span.last, span.gap = newest, next(iter(np.setdiff1d(recent, merged.index).tolist()), None)

    def _parts(self, symbol: str, first: int, last: int) -> list[Path]:
        """Where the bars with these labels and those between belong."""
        since, until = np.array([first, last], "M8[s]").astype("M8[M]")
        months = [""] if self.interval == DAY else np.arange(since, until + 1).astype(str)
        return [part_path(self.folder, symbol, month) for month in months]

    def _labelled(self, symbol: str, bars: pd.DataFrame) -> pd.DataFrame:
        times = pd.to_datetime(bars.index, unit="s", utc=self.interval < DAY)
        label = {"date" if self.interval == DAY else "time": times}
        return pd.DataFrame({"symbol": symbol, **label}, bars.index).join(bars)


def _months(labels: pd.Index, interval: int) -> np.ndarray:
    """The name of each label's part."""
    if interval == DAY:
        return np.full(len(labels), "")
    months, which = np.unique(labels.to_numpy().astype("M8[s]").astype("M8[M]"), return_inverse=True)
    return months.astype(str)[which]
