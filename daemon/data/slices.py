"""Reading a want's bars in slices of bounded size, which accounts at the same point of the data share."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol
from weakref import WeakSet

import numpy as np

from paperdesk.errors import InputError, describe_exception
from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.files.extent import Extent
from paperdesk.market.bars import seconds_of
from paperdesk.market.build import find_hindsight
from paperdesk.market.calendar import Calendar
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.panel import Panel, join_panels
from paperdesk.memory import release_memory

from .continuation import Continuation, Rows, bars_up_to, build_rows, labels_of

# A cell is one symbol's bar at one time.
_CELLS_AT_ONCE = 300_000  # in one read
_OPEN_CELLS = 32_000  # of the newest rows, which are built anew at each read since a late bar may still change them
_MIN_OPEN_ROWS = 2
_OVERLAP_ROWS = 2  # settled rows that are read again, to notice that the past has changed
_MIN_EARLIER_ROWS = 8  # kept before an account's next row, for comparison with those that it recorded
_REHEARSAL_BARS_AHEAD, _LIVE_BARS_AHEAD = 20_000, 16
_FEW_SYMBOLS = 16  # a want that names no more is read without first finding out how large its rows are
_GUESSED_WIDTH = 1_000


class FeedUnavailable(InputError):
    """Raised when a feed fails in a way that may pass, so that accounts which have bars need not be troubled yet."""


class Span(NamedTuple):
    """The bars that a reader found in a span of time."""

    dataset: Dataset
    next_label: float  # no later bar lies before this; inf if there is none
    fineness: int = 1  # how many of the feed's own bars were merged into each


class BarReader(Protocol):
    """The interface through which a want's bars are read. No method waits for a network, except in a rehearsal."""

    name: str  # of its feed or store, for messages
    patience: float  # after this many seconds, a missing bar is late

    def fetch(self, start: int, end: int, now: float) -> Span:
        """Return the bars labelled from `start` to `end`. There may be earlier ones, but no later ones."""
        ...

    def require(self, start: int) -> None:
        """See that the bars from `start` on can be read, or raise Pending while they are being fetched."""

    def version(self, now: float) -> object | None:
        """Return a value that changes whenever `fetch` would give other bars, or None if that cannot be told."""
        return None

    def trouble(self) -> str | None:
        """Return a description of what keeps new bars from coming, or None if nothing is known to."""
        return None

    def absences(self) -> Mapping[str, str] | None:
        """Return the cause for each symbol that the feeds fail to give, or None if they have yet to be asked."""
        return {}


@dataclass(eq=False)
class Slice:
    """Some consecutive rows of a want's panel. Only `asked_at` ever changes."""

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

    @property
    def is_large(self) -> bool:
        return self.panel.bars.size > 4 * _OPEN_CELLS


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
            return self.read(base, start, position, now, version)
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

    def read(self, base: Slice | None, start: float, position: float, now: float, version: object | None) -> Slice:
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
        want, calendar = self.want, self.calendar
        # A restart reads the warm-up, so a refusal lasts while its cause is within the warm-up.
        first = calendar.back(start, self.warm_up, want.interval) if base and base.refused else start
        lead_start = estimation_start(first, want.interval)
        before = base and base.continuation
        if before and (before.label < lead_start or (before.refused and before.refused_at < lead_start)):
            before = None
        parts = [base.panel] if base and before else []
        rows = dataset = None
        end = before.label if before else lead_start - 1
        while True:
            overlap_start = before and calendar.label_before(before.label, _OVERLAP_ROWS, want.interval)
            span_start = overlap_start or lead_start
            span, end = self._fetch(span_start, end, position, now)
            dataset = span.dataset
            if before and not is_last_attempt and not before.agrees_with(dataset, span_start):
                raise _PastChanged
            for piece in self._pieces(dataset, before):
                parts = self._settled_parts(parts, before, start)
                rows = self._build(piece, before, now)
                parts.append(rows.panel)
                before = rows.continuation
            # Without any bar so far, a later one is still read, so that an error can tell when the data begins.
            end = max(end, span.next_label - 1)
            is_past = (
                bool(parts) and calendar.closes(parts[-1].clock["time"][-1:], want.interval).max(initial=0) > position
            )
            has_later = not parts and dataset.extent is not None and end < math.inf
            if is_past or (end >= int(self._rehearsal_end or now) and not has_later):
                break
        if rows is None:  # nothing follows the settled rows, or there are no bars at all
            parts = self._settled_parts(parts, before, start)
            rows = self._build(dataset, before, now)
            parts.append(rows.panel)

        closes = calendar.closes(np.concatenate([part.clock["time"] for part in parts]), want.interval)
        first_row = self._first_kept_row(closes, start)
        parts = _without_first_rows(parts, first_row)
        refused = {symbol: refusal.cause for symbol, refusal in rows.refused.items()} | dict(dataset.unreadable)
        members, extent = dataset.members, dataset.extent
        del span, dataset, rows
        panel = join_panels(parts)
        if self._rehearsal_end is not None:  # a live account trades only after its symbols were chosen
            panel = replace(panel, hindsight=find_hindsight(panel, members, extent))
        return Slice(panel, closes[first_row:], start, end, refused, extent, before, None, now)

    def _fetch(self, start: int, read_to: float, position: float, now: float) -> tuple[Span, int]:
        """Return the bars from `start` on to as far past `read_to` as may be read at once, and where they end."""
        interval, calendar = self.want.interval, self.calendar
        self._probe(position, now)
        after = int(read_to)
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
        return max(_CELLS_AT_ONCE // (self._width or 1), 2 * _MIN_OPEN_ROWS)

    @property
    def _open_rows(self) -> int:
        return max(_OPEN_CELLS // (self._width or 1), _MIN_OPEN_ROWS)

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

    def _build(self, dataset: Dataset, before: Continuation | None, now: float) -> Rows:
        closed_by = self._rehearsal_end or now - self.want.interval
        try:
            rows = build_rows(dataset, self.want, before, self._open_rows, closed_by)
        except Exception as error:  # what a feed returns is not to be trusted
            raise InputError(describe_exception(error)) from error
        self._shared.inconsistencies.add(rows.panel.inconsistencies)
        return rows

    def _settled_parts(self, parts: list[Panel], before: Continuation | None, start: float) -> list[Panel]:
        """Return the rows of `parts` that are settled and still needed."""
        if before is None:
            return []
        *earlier, last = parts
        last = last[: last.clock["time"].searchsorted(before.label, "right")]
        labels = np.concatenate([part.clock["time"] for part in (*earlier, last)])
        first_row = self._first_kept_row(self.calendar.closes(labels, self.want.interval), start)
        parts = _without_first_rows([*earlier, last], first_row)
        parts[-1] = join_panels([parts[-1]])  # a copy frees the rows that were built with it
        return parts

    def _first_kept_row(self, closes: np.ndarray, start: float) -> int:
        earlier_rows = max(2 * self._open_rows, _MIN_EARLIER_ROWS)
        return max(int(closes.searchsorted(math.floor(start), "right")) - earlier_rows, 0)


def _without_first_rows(parts: list[Panel], count: int) -> list[Panel]:
    kept = []
    for part in parts:
        if count < len(part) or part is parts[-1]:
            kept.append(part[count:] if count else part)
        count = max(count - len(part), 0)
    return kept
