"""Reading a want's bars in slices of bounded size, which accounts at the same point of the data share."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakSet

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, describe_exception
from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.files.extent import Extent
from paperdesk.market.bars import seconds_of
from paperdesk.market.build import find_hindsight
from paperdesk.market.calendar import Calendar
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.panel import Panel, join_panels
from paperdesk.market.times import DAY
from paperdesk.memory import release_memory

from .bar_reader import BarReader, FeedUnavailable, Span
from .continuation import Continuation, Rows, bars_up_to, build_rows, labels_of
from .refusals import Refusal

# A cell is one symbol's bar at one time.
_CELLS_AT_ONCE = 110_000  # in one read
_WHOLE_READ_MULTIPLE = 3  # a panel that is read whole is large anyway, and large parts of it are freed cleanly
_OPEN_CELLS = 32_000  # of the newest rows, which are built anew at each read since a late bar may still change them
_MIN_OPEN_ROWS = 2
_OVERLAP_ROWS = 2  # settled rows that are read again, to notice that the past has changed
_MIN_EARLIER_ROWS = 8  # kept before an account's next row, for comparison with those that it recorded
_REHEARSAL_BARS_AHEAD, _LIVE_BARS_AHEAD = 20_000, 16
_FEW_SYMBOLS = 16  # a want that names no more is read without first finding out how large its rows are
_GUESSED_WIDTH = 1_000


@dataclass(eq=False)
class Slice:
    """Some consecutive rows of a want's panel. Once it is in use, only `asked_at` changes."""

    panel: Panel
    closes: np.ndarray  # the closing time of each row
    start: float  # it has the bars that close after this time
    end: float  # and whose labels are up to this one
    refused: Mapping[str, str]  # the cause for each symbol that is suspended for a fault in its data
    extent: Extent | None
    continuation: Continuation | None
    version: object | None  # the reader's, just before the read
    asked_at: float  # when the reader was last asked for anything newer

    def closing_after(self, time: float) -> int:
        return int(self.closes.searchsorted(math.floor(time), "right"))

    def goes_past(self, time: float) -> bool:
        return self.closes.item(-1) > time

    def continues_from(self, lead_start: int) -> bool:
        """Return whether its settled rows can stand for the bars from `lead_start` on."""
        settled = self.continuation
        return bool(settled and (settled.refused_at if settled.refused else settled.label) >= lead_start)

    @property
    def is_large(self) -> bool:
        return self.panel.bars.size > 3 * _OPEN_CELLS


@dataclass
class SharedSlices:
    """What all of a desk's sources have in common."""

    inconsistencies: set[tuple[str, ...]] = field(default_factory=set)  # the data checks' findings, until reported
    # A slice lives as long as an account uses it. These are kept a little longer, for the next account that starts.
    newest: dict["SliceSource", Slice] = field(default_factory=dict)


class _PastChanged(Exception):
    """Raised when a feed no longer has the settled bars, so that they must be built again."""


class SliceSource:
    """Makes the slices of one want. `rehearsal_end` is the time up to which a rehearsal needs bars, or else None."""

    def __init__(
        self, reader: BarReader, want: Want, calendar: Calendar, shared: SharedSlices, rehearsal_end: float | None
    ) -> None:
        self.reader, self.want, self.calendar = reader, want, calendar
        self._shared, self._rehearsal_end = shared, rehearsal_end
        self._slices: WeakSet[Slice] = WeakSet()
        is_narrow = 0 < len(want.symbols) <= _FEW_SYMBOLS and not want.universe
        self._width = len(want.symbols) if is_narrow else None  # how many of the feed's bars make one row
        self._widest = 0  # the most that a read has shown
        self._cells = _CELLS_AT_ONCE
        self._surveyed: Extent | None = None
        self.warm_up = 0  # the most bars that an account has needed

    def slice_for(self, start: float, position: float, now: float, is_live: bool) -> Slice:
        """Return a slice with the bars that close after `start`, and on to one after `position` if there is any."""
        covering = [each for each in self._slices if each.start <= start]
        if current := [each for each in covering if self.is_current(each, position, now, is_live)]:
            return min(current, key=lambda each: (-each.asked_at, len(each.closes)))
        version = self.reader.version(now)
        for each in sorted(covering, key=lambda each: len(each.closes)):
            is_enough = each.goes_past(position) or self.is_complete(each, now)
            if is_enough and version is not None and version == each.version:
                each.asked_at = now
                return each
        base = max(covering, key=lambda each: (each.end, each.asked_at), default=None)
        try:
            return self._new_slice(base, start, position, now, version)
        except FeedUnavailable:
            if base is None or self._rehearsal_end is not None or not self.is_complete(base, base.asked_at):
                raise
            return base  # the user hears of it only if a bar becomes overdue

    def is_current(self, slice_: Slice, position: float, now: float, is_live: bool) -> bool:
        """Return whether a slice serves an account that has come to `position`, without the reader being asked."""
        if slice_.goes_past(position):
            # A file may have held a bar that was still running when it was read.
            return not (is_live and slice_.closing_after(slice_.asked_at) < slice_.closing_after(now))
        return slice_.asked_at == now and self.is_complete(slice_, now)

    def is_complete(self, slice_: Slice, now: float) -> bool:
        """Return whether a slice was read up to `now`, or in a rehearsal up to its end."""
        return slice_.end >= int(self._rehearsal_end or now)

    def fits_a_slice(self, rows: int, position: float, now: float) -> bool:
        """Return whether this many rows may be in memory at once."""
        self._probe(position, now)
        return rows <= self._rows_at_once

    def _new_slice(
        self, base: Slice | None, start: float, position: float, now: float, version: object | None
    ) -> Slice:
        """Return a new slice like that of `slice_for`. The settled rows of `base` are not built again."""
        newest = self._shared.newest
        for source in [source for source, slice_ in newest.items() if slice_.is_large]:
            del newest[source]
        try:
            slice_ = self._read(base, start, position, now, is_last_attempt=False)
        except _PastChanged:
            slice_ = self._read(None, start, position, now, is_last_attempt=True)
        slice_.version = version
        self._slices.add(slice_)
        newest[self] = slice_
        if slice_.is_large:
            release_memory()
        return slice_

    def _read(self, base: Slice | None, start: float, position: float, now: float, is_last_attempt: bool) -> Slice:
        """Read and build span after span, from the settled rows of `base` or the lead-in, to a row after `position`."""
        interval, calendar = self.want.interval, self.calendar
        # A restart reads the warm-up, so a refusal lasts while its cause is within the warm-up.
        first = calendar.back(start, self.warm_up, interval) if base and base.refused else start
        lead_start = estimation_start(first, interval)
        growing = _GrowingPanel(calendar, start, base if base and base.continues_from(lead_start) else None)
        end = growing.continuation.label if growing.continuation else lead_start - 1
        while True:
            before = growing.continuation
            span_start = calendar.label_before(before.label, _OVERLAP_ROWS, interval) if before else lead_start
            span, end = self._fetch(span_start, end, position, now)
            dataset, end = span.dataset, max(end, span.next_label - 1)
            if before and not is_last_attempt and not before.agrees_with(dataset, span_start):
                raise _PastChanged
            for piece in self._pieces(dataset, before):
                self._build(growing, piece, now)
            # Without any bar so far, a later one is still read, so that an error can tell when the data begins.
            has_later = not growing.parts and dataset.extent is not None and end < math.inf
            if growing.goes_past(position) or (end >= int(self._rehearsal_end or now) and not has_later):
                break
        if not growing.has_grown:  # nothing follows the settled rows, or the build will say that there are no bars
            self._build(growing, dataset, now)

        panel, closes = growing.finish(self._earlier_rows)
        refused = {symbol: refusal.cause for symbol, refusal in growing.refused.items()} | dict(dataset.unreadable)
        slice_ = Slice(panel, closes, start, end, refused, dataset.extent, growing.continuation, None, now)
        if self._rehearsal_end is not None:  # a live account trades only after its symbols were chosen
            extent = dataset.extent
            if extent is None and interval == DAY and (slice_.continuation or not self.is_complete(slice_, now)):
                extent = self._surveyed = self._surveyed or self._survey(lead_start, int(self._rehearsal_end), now)
            slice_.panel = replace(panel, hindsight=find_hindsight(panel, dataset.members, extent))
        return slice_

    def _survey(self, start: int, last: int, now: float) -> Extent:
        """Return the extent of the bars from `start` to `last`, for a feed that does not tell it."""
        ends, times = [], []
        while start <= last:
            end = self.calendar.ahead(start, self._rows_at_once, self.want.interval, last)
            dataset, next_label, _ = self.reader.fetch(start, end, now)
            bars = dataset.bars.loc[dataset.bars["close"] > 0]
            labels = pd.Series(seconds_of(bars["time"]), bars["symbol"].astype("str"))
            ends += [labels.groupby(level=0).agg(which) for which in ("min", "max")]
            times.append(labels_of(dataset))
            start = int(min(next_label, last + 1))
        symbols = pd.concat(ends).groupby(level=0).agg(first="min", last="max")
        no_bars = pd.DataFrame(columns=["symbol", "time", "open", "close"])
        return Extent(np.unique(np.concatenate(times)), self.want.interval, symbols, no_bars, has_volume=True)

    def _fetch(self, start: int, read_to: float, position: float, now: float) -> tuple[Span, int]:
        """Return the bars from `start` on to as far past `read_to` as may be read at once, and where they end."""
        interval, calendar = self.want.interval, self.calendar
        self._probe(position, now)
        after = int(read_to)
        self._cells = _CELLS_AT_ONCE * (_WHOLE_READ_MULTIPLE if position == math.inf else 1)
        if self._rehearsal_end is not None:
            horizon = calendar.ahead(
                max(after, int(position)), _REHEARSAL_BARS_AHEAD, interval, int(self._rehearsal_end)
            )
        elif position == math.inf:
            horizon = int(now)
        else:
            horizon = calendar.ahead(int(now), _LIVE_BARS_AHEAD, interval, 2**40)
        end = calendar.ahead(after, self._rows_at_once, interval, max(horizon, after + 1))
        span = self.reader.fetch(start, end, now)
        self._measure(span)
        return span, end

    def _probe(self, position: float, now: float) -> None:
        """Find out how large the rows are by reading a few, unless that is known."""
        if self._width is None:
            at = int(min(position, now))
            self._measure(self.reader.fetch(self.calendar.label_before(at, _OVERLAP_ROWS, self.want.interval), at, now))

    def _measure(self, span: Span) -> None:
        symbols = len(span.dataset.bars["symbol"].astype("category").cat.categories)
        self._widest = max(self._widest, symbols * span.fineness)
        self._width = self._widest or _GUESSED_WIDTH

    @property
    def _rows_at_once(self) -> int:
        return max(self._cells // (self._width or 1), 2 * _MIN_OPEN_ROWS)

    @property
    def _open_rows(self) -> int:
        return max(_OPEN_CELLS // (self._width or 1), _MIN_OPEN_ROWS)

    @property
    def _earlier_rows(self) -> int:
        return max(2 * self._open_rows, _MIN_EARLIER_ROWS)

    def _pieces(self, dataset: Dataset, before: Continuation | None) -> Iterator[Dataset]:
        """Yield the dataset up to ever later times if it has too many rows to build at once, and then all of it."""
        labels = labels_of(dataset)
        if before:
            labels = labels[labels > before.label]
        elif len(labels):
            labels = labels[labels >= seconds_of(dataset.bars["time"]).min(initial=2**62)]
        if len(labels) > 1.5 * self._rows_at_once:
            for label in labels[self._rows_at_once : -self._open_rows : self._rows_at_once].tolist():
                yield bars_up_to(dataset, label)
        if len(labels):
            yield dataset

    def _build(self, growing: "_GrowingPanel", dataset: Dataset, now: float) -> None:
        growing.keep_settled(self._earlier_rows)
        closed_by = self._rehearsal_end or now - self.want.interval
        try:
            rows = build_rows(dataset, self.want, growing.continuation, self._open_rows, closed_by)
        except Exception as error:  # what a feed returns is not to be trusted
            raise InputError(describe_exception(error)) from error
        self._shared.inconsistencies.add(rows.panel.inconsistencies)
        growing.add(rows)


class _GrowingPanel:
    """Collects the rows of a new slice, and drops as it goes those that close well before its `start`."""

    def __init__(self, calendar: Calendar, start: float, base: Slice | None) -> None:
        self._calendar, self._start = calendar, start
        self.parts = [base.panel] if base else []
        self.continuation = base.continuation if base else None
        self.refused: Mapping[str, Refusal] = {}
        self.has_grown = False

    def add(self, rows: Rows) -> None:
        self.parts.append(rows.panel)
        self.continuation, self.refused, self.has_grown = rows.continuation, rows.refused, True

    def goes_past(self, time: float) -> bool:
        return self.has_grown and bool((self._closes()[-1:] > time).any())

    def keep_settled(self, earlier_rows: int) -> None:
        """Drop the rows that the next build gives anew, and all but `earlier_rows` of those before the start."""
        if self.continuation is None:
            self.parts = []
            return
        last = self.parts.pop()
        self.parts.append(last[: last.clock["time"].searchsorted(self.continuation.label, "right")])
        self._drop_early_rows(earlier_rows)
        self.parts.append(join_panels([self.parts.pop()]))  # a copy frees the rows that were built with it

    def finish(self, earlier_rows: int) -> tuple[Panel, np.ndarray]:
        """Return the panel, and the closing time of each of its rows."""
        self._drop_early_rows(earlier_rows)
        closes = self._closes()
        return join_panels(self.parts), closes

    def _closes(self) -> np.ndarray:
        labels = np.concatenate([part.clock["time"] for part in self.parts])
        return self._calendar.closes(labels, self.parts[0].interval)

    def _drop_early_rows(self, earlier_rows: int) -> None:
        count = int(self._closes().searchsorted(math.floor(self._start), "right")) - earlier_rows
        while len(self.parts) > 1 and count >= len(self.parts[0]):
            count -= len(self.parts.pop(0))
        self.parts[0] = self.parts[0][max(count, 0) :]
