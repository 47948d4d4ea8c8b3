"""Trailing windows of many bars, which grow in place and share their memory when accounts saw the same bars.

Accounts that began on different days have different adjustment factors. So each window keeps its own, and writes them
into the shared bars before its steps. Accounts take turns. If an agent keeps a view of the bars after its turn, that
memory is left to it, and the windows go on in a copy.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import count, pairwise
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np

from paperdesk.market.bars import BAR, BAR_FIELDS, blank_bars
from paperdesk.market.panel import Panel, copy_records
from paperdesk.memory import discard

MIN_SHARED_CELLS = 16_000  # a smaller window is quicker to copy than to compare
_CELLS_AT_ONCE = 50_000
_BYTES_AT_ONCE = _CELLS_AT_ONCE * BAR.itemsize
_SPARE_SHARE = 16  # a buffer has a sixteenth more rows than its longest window
_SPARE_TURNS = 3  # and room for accounts that are this many turns apart
_FACTOR_WORD = BAR.fields["factor"][1] // 8 if BAR.fields else 0
_UNRECORDED = blank_bars(1, 1)[0]
_UNRECORDED["member"] = False


class _Buffer:
    """Consecutive rows of bars, with room for more. Rows are numbered from the first that it ever had."""

    _ages = count(0, -1)

    def __init__(self, bars: np.ndarray, labels: np.ndarray) -> None:
        self._bars: np.ndarray = bars
        self._labels = labels
        self._first, self.stop = 0, len(labels)
        self._age = next(self._ages)
        self.windows: WeakSet[SharedWindow] = WeakSet()

    @property
    def rank(self) -> tuple[int, int]:
        """A window moves only to a buffer of a higher rank, so that two never keep changing places."""
        return len(self._bars), self._age

    @property
    def last_label(self) -> float:
        return self._labels.item(-1) if len(self._labels) else -np.inf

    def bars(self, start: int, stop: int) -> np.ndarray:
        return self._bars[start - self._first : stop - self._first]

    def find(self, labels: np.ndarray) -> int | None:
        """Return the row from which the buffer has these labels, or None."""
        row = int(self._labels.searchsorted(labels[0]))
        return self._first + row if np.array_equal(self._labels[row : row + len(labels)], labels) else None

    def has_room(self, stop: int) -> bool:
        return stop - self._first <= len(self._bars)

    def make_room(self, first: int, capacity: int) -> None:
        """Drop the rows before `first`, and let the buffer hold at least `capacity` rows."""
        kept = _bytes(self.bars(first, self.stop))
        if capacity <= len(self._bars):
            _bytes(self._bars)[: len(kept)] = kept
        else:
            self._bars = np.empty((capacity, self._bars.shape[1]), BAR)
            for start in range(0, len(kept), _BYTES_AT_ONCE):
                part = kept[start : start + _BYTES_AT_ONCE]
                _bytes(self._bars)[start : start + len(part)] = part
                discard(part)  # so that the bars are never held twice
        self._labels = self._labels[first - self._first :]
        self._first = first

    def move_to_new_memory(self) -> None:
        """Go on in a copy of the bars, so that the views of them that exist never change."""
        self._bars = _bytes(self._bars).copy().view(BAR).reshape(self._bars.shape)

    def write(self, start: int, bars: np.ndarray, labels: np.ndarray) -> None:
        """Replace the rows from `start` on."""
        self.stop = start + len(bars)
        _bytes(self.bars(start, self.stop))[:] = _bytes(bars)
        self._labels = np.concatenate([self._labels[: start - self._first], labels])


class WindowPool:
    """Knows the buffers of a desk's windows, each of which lives as long as a window uses it."""

    def __init__(self) -> None:
        self._buffers: dict[object, WeakSet[_Buffer]] = defaultdict(WeakSet)

    def buffers_like(self, panel: Panel) -> WeakSet[_Buffer]:
        return self._buffers[panel.market, panel.interval, hash(panel.symbols)]

    def find_window(self, like: Panel, labels: list[int], read: Callable[[list[int]], Panel]) -> Panel | None:
        """Return the window of `labels` over the memory of a buffer that has the same bars, or None if none has.

        `read` gives the rows of some labels. They are compared a few at a time, so the window is never held twice.
        """
        for buffer in self.buffers_like(like) if labels else ():
            start = buffer.find(np.array(labels))
            if start is not None and (window := _window_over(buffer.bars(start, start + len(labels)), labels, read)):
                return window
        return None


def _window_over(bars: np.ndarray, labels: list[int], read: Callable[[list[int]], Panel]) -> Panel | None:
    """Return the rows that `read` gives, with `bars` as their memory and their own factors, or None if they differ."""
    rows = _CELLS_AT_ONCE // bars.shape[1] + 1
    part = read(labels[:1])
    parts, factors = [], []
    for start, stop in pairwise([0, *range(1, len(labels), rows), len(labels)]):
        if start:
            part = part[-1:].extended(read(labels[start:stop]))[1:]
        if not _are_same(bars[start:stop], part.bars):
            return None
        parts.append(replace(part, bars=np.empty((len(part), 0), BAR)))
        factors.append(part.bars["factor"].copy())
    bars["factor"] = np.concatenate(factors)
    return replace(reduce(Panel.extended, parts), bars=bars)


class SharedWindow:
    """An account's last `kept` bars, and the next ones that it is about to step. It takes over the memory of `past`."""

    def __init__(self, pool: WindowPool, past: Panel, kept: int) -> None:
        self._peers, self.kept = pool.buffers_like(past), kept
        self._rest = replace(past, bars=np.empty((len(past), 0), BAR))  # all but the bars
        self._factors = past.bars["factor"].copy()
        self._differs_up_to: WeakKeyDictionary[_Buffer, int] = WeakKeyDictionary()  # the last label compared
        self._buffer = _Buffer(past.bars, past.clock["time"].copy())
        self.start = 0  # the buffer's row at which the window begins
        self._view: ref[np.ndarray] | None = None  # the base of all the views of the window that was last returned
        self._move(self._buffer, 0)

    def share(self) -> None:
        """Merge this window's buffer with any other that has the same bars. No view of them may be in use."""
        self._join_a_peer()  # first, since its bars may be a view of that peer's
        for window in [window for buffer in self._peers for window in buffer.windows]:
            window._join_a_peer()

    @property
    def stop(self) -> int:
        return self.start + len(self._rest)

    def extended(self, later: Panel) -> Panel:
        """Append bars as `Panel.extended` does, and return the window, which is valid until another one is extended."""
        self._keep(max(len(self._rest) - self.kept, 0), len(self._rest))
        self._join_a_peer()
        last = self._panel(self._buffer.bars(self.start, self.stop))[-1:]
        last = replace(last, bars=copy_records(last.bars))
        last.bars["factor"] = self._factors[-1:]
        bars = last.extended(later).bars[len(last) :]
        bars[~(bars["mark"] > 0)] = _UNRECORDED  # as a window that was read from the ledger has them
        self._add(bars, later.clock["time"])
        self._rest = self._rest.extended(replace(later, bars=np.empty((len(later), 0), BAR)))
        self._factors = np.concatenate([self._factors, bars["factor"]])
        window = self._buffer.bars(self.start, self.stop)
        window["factor"] = self._factors
        # Unlike a flag of numpy's, a read-only memoryview cannot be undone by an agent.
        protected = np.frombuffer(_bytes(window).data.toreadonly(), BAR)
        self._view = ref(protected)
        return self._panel(protected.reshape(window.shape))

    def end_turn(self) -> None:
        """Let other windows change the buffer. If a view of this one is still in use, they change a copy."""
        if self._view and self._view() is not None:
            self._buffer.move_to_new_memory()
        self._view = None

    def drop_last(self, rows: int) -> None:
        """Forget the last rows, which were appended and then not stepped."""
        self._keep(0, len(self._rest) - rows)

    def _panel(self, bars: np.ndarray) -> Panel:
        return replace(self._rest, bars=bars)

    def _keep(self, first: int, stop: int) -> None:
        self._rest, self._factors = self._rest[first:stop], self._factors[first:stop]
        self.start += first

    def _move(self, buffer: _Buffer, start: int) -> None:
        self._buffer.windows.discard(self)
        self._buffer, self.start = buffer, start
        buffer.windows.add(self)
        self._peers.add(buffer)

    def _join_a_peer(self) -> None:
        """Move to a buffer of a higher rank that has the same bars, or all but the last few of them."""
        rest, labels = self._rest, self._rest.clock["time"]
        for peer in sorted(self._peers, key=lambda buffer: buffer.rank, reverse=True) if len(labels) else ():
            if peer.rank <= self._buffer.rank:
                return
            common = int(labels.searchsorted(peer.last_label, "right"))
            is_near = common >= max(len(labels) - self.kept // _SPARE_SHARE, 1)
            if not is_near or labels[0] <= self._differs_up_to.get(peer, -np.inf):
                continue
            if (start := peer.find(labels[:common])) is None:
                continue
            bars = self._buffer.bars(self.start, self.stop)
            if _are_same(peer.bars(start, start + common), bars[:common]):
                self._rest = rest[:common]
                self._move(peer, start)
                self._add(bars[common:], labels[common:])
                self._rest = rest
                return
            self._differs_up_to[peer] = labels.item(-1)

    def _add(self, bars: np.ndarray, labels: np.ndarray) -> None:
        if len(bars) and not self._append(bars, labels):
            self._append_to_a_copy(bars, labels)

    def _append(self, bars: np.ndarray, labels: np.ndarray) -> bool:
        """Put rows after the window's own in its buffer, and return True, unless other windows need that as it is."""
        buffer, stop = self._buffer, self.stop
        common = min(max(window.stop for window in buffer.windows) - stop, len(bars))  # rows that another has added
        if common and buffer.find(labels[:common]) != stop:
            return False
        if not _are_same(buffer.bars(stop, stop + common), bars[:common]):
            return False
        if not buffer.has_room(stop + len(bars)):
            first = min(window.start for window in buffer.windows)
            capacity = _capacity(max(window.kept for window in buffer.windows), len(bars))
            if stop + len(bars) - first > capacity:  # another window is far behind
                return False
            buffer.make_room(first, capacity)
        if common < len(bars):
            buffer.write(stop + common, bars[common:], labels[common:])
        return True

    def _append_to_a_copy(self, bars: np.ndarray, labels: np.ndarray) -> None:
        buffer = _Buffer(np.empty((_capacity(self.kept, len(bars)), bars.shape[1]), BAR), labels[:0])
        buffer.write(0, self._buffer.bars(self.start, self.stop), self._rest.clock["time"])
        buffer.write(buffer.stop, bars, labels)
        self._move(buffer, 0)


def _capacity(kept: int, appended: int) -> int:
    return kept + kept // _SPARE_SHARE + _SPARE_TURNS * appended


def _bytes(bars: np.ndarray) -> np.ndarray:
    return bars.reshape(-1).view(np.uint8)


def _are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two arrays of bars are equal in all but their adjustment factors."""
    one, other = one.reshape(-1), other.reshape(-1)
    for start in range(0, len(one), _CELLS_AT_ONCE):
        left, right = one[start : start + _CELLS_AT_ONCE], other[start : start + _CELLS_AT_ONCE]
        differs = (left.view(np.uint64) != right.view(np.uint64)).reshape(len(left), -1)
        differs[:, _FACTOR_WORD] = False
        # Equal bars may still differ in their padding, or in the bits of a NaN.
        if differs.any():
            cells = differs.any(axis=1)
            left, right = left[cells], right[cells]
            if not all(np.array_equal(left[name], right[name], True) for name in BAR_FIELDS if name != "factor"):
                return False
    return True
