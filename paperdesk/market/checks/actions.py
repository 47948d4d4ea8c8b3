"""Checks splits and dividends against the prices around them.

A repair reads no bar later than the one that it changes. The daemon therefore makes the same repairs as a replay of the
whole history. A fault that needs later bars to be seen is refused, and never repaired.
"""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...compiling import cached_njit
from ...errors import SymbolError
from ...files.infer.units import has_fractional_cents
from ..actions import ADJ_FACTOR, REPEAT_DAYS
from ..bars import Record, Records
from ..grid import Grid
from ..rules import Venue
from ..symbols import ticker_of
from ..times import DAY, label_text
from .notes import Note, in_order

# A gap or distance between two prices is the absolute value of their log ratio.
_USUAL_GAP = 0.08  # an open this near to its expected price needs no explanation
_LARGE_GAP = 0.18
_LIMIT_MARGIN = 0.008  # past a daily price limit, for the rounding of prices
_IMPOSSIBLE_GAP = 0.55
_SAME_STEP = 0.02  # between a listed action and a step in an adjustment column
_EARLIER_DAYS = 31  # by which a listed date may follow the ex-date, as the day on which shares arrive does
_NEARBY_DAYS = 7  # by which it may come before the ex-date, and beyond which a pause explains any move
_LARGE_DIVIDEND = 0.2  # as a share of the price
_MIN_SMALL_ACTIONS = 8  # with fewer, the opens on their ex-dates are not tested
_MIN_GAP_NOISE = 0.005
_ERRORS_TO_WARN, _ERRORS_TO_REFUSE = 5, 12  # standard errors; single real stocks reach 8
_MIN_REPEAT = 0.001  # as a share of the price, since a money market fund pays less than this every day
_SAME_SIZE = 0.1  # by which a dividend and the step that it causes in an adjustment column may differ
_BARS_OF_CENTS = 10  # on each side of a dividend
_LONG_PAUSE_DAYS = 180
_SPLIT_TOLERANCE = 0.02
_MAX_UNLISTED_RATIO = 50


class _Event(NamedTuple):
    """A bar whose symbol has had splits or dividends since its previous bar, with the prices on both sides."""

    row: int
    column: int
    row_before: int
    close_before: float
    open: float
    close: float
    split: float
    dividend: float  # per share that was held at the close before
    step: float  # in the symbol's adjustment column, or NaN if it has none
    kind: int  # of that column
    is_listed: bool  # in the actions table, and not only implied by that column

    def gap(self, split: float, dividend: float) -> float:
        """Return the absolute log ratio of the open to the price that this split and dividend would lead to."""
        return abs(log(self.open * split / (self.close_before - dividend)))

    @property
    def expected(self) -> float:
        """The expected open: the previous close, adjusted for the split and the dividend."""
        return (self.close_before - self.dividend) / self.split

    @property
    def step_error(self) -> float:
        """The absolute log ratio of the actions' price change to the adjustment column's, or NaN without one."""
        return abs(log(self.step * self.expected / self.close_before))


_EVENT = np.dtype(list(_Event.__annotations__.items()))  # the same fields, for arrays of events
_SMALL_ACTION = np.dtype([("row", "i8"), ("column", "i8"), ("size", "f8"), ("gap", "f8")])
_DISPUTED, _SMALL, _REPEATED, _WHOLE_RATIO, _AFTER_PAUSE = range(5)  # the order of the notes


class ActionFindings(NamedTuple):
    """The warnings on some symbols' actions, and the actions that are too small to be tested alone."""

    notes: Sequence[Note] = ()
    small: np.ndarray = np.empty(0, _SMALL_ACTION)


def check_actions(bars: np.ndarray, grid: Grid, venue: Venue, listed: np.ndarray, steps: np.ndarray) -> ActionFindings:
    """Repair `bars` or raise SymbolError where prices contradict a split or dividend, and return what was found.

    `listed` holds the row and column of each listed action, and `steps` the STEP records of the adjustment columns.
    """
    events = _events(bars, listed, steps)
    _refuse_adjusted_prices(bars, grid, events)
    size = _log_drops(events)
    gap = np.log(events["open"] / events["close_before"]) + size
    is_disputed = np.abs(np.log(events["step"]) - size) > _SAME_STEP
    checker = _EventChecker(bars, grid, venue)
    is_suspect = (np.abs(gap) > _USUAL_GAP) | is_disputed
    suspects = (_Event(*event) for event in events[is_suspect].tolist())
    notes = [Note((_DISPUTED, event.row), line) for event in suspects if (line := checker.check(event))]

    is_adjacent = grid.clock["day"][events["row"]] - grid.clock["day"][events["row_before"]] <= _NEARBY_DAYS
    is_small = is_adjacent & ~is_suspect & (np.abs(size) < _USUAL_GAP)
    small = np.empty(len(events), _SMALL_ACTION)
    small["row"], small["column"] = events["row"], events["column"] + grid.first_column
    small["size"], small["gap"] = size, gap
    repeats = _drop_repeats(bars, grid, _events(bars, listed, steps) if notes else events)
    notes += [Note((_REPEATED,), line) for line in repeats]
    return ActionFindings([*notes, *_describe_unexplained_gaps(bars, grid, venue)], small[is_small])


def conclude_actions(findings: Sequence[ActionFindings], symbols: pd.Index) -> list[str]:
    """Return the warnings on the actions of all `symbols`. Raise SymbolError if their small ones lower no opens."""
    small = np.concatenate([each.small for each in findings])
    small = small[small["row"].argsort(kind="stable")]
    lines = _check_small_actions(small["size"], small["gap"], symbols[small["column"]])
    return in_order([*(note for each in findings for note in each.notes), *(Note((_SMALL,), line) for line in lines)])


def _describe_unexplained_gaps(bars: np.ndarray, grid: Grid, venue: Venue) -> Iterator[Note]:
    """Yield a warning for each move that looks like an unlisted split or a new security. A crash may look the same."""
    whole_ratios, after_pauses = _unexplained_gaps(bars, grid.clock)
    for row, column, ratio in whole_ratios if venue.trades_shares else ():
        yield Note(
            (_WHOLE_RATIO, row),
            f"{_where(grid, row, column)}: it opens at {ratio:.3g} times its last close, as after a split, "
            "and no action says so. The move counts as real.",
        )
    # Where prices have daily limits, long suspensions are common and codes are not given out again.
    for row, column, days, ratio in () if venue.has_price_limits else after_pauses:
        yield Note(
            (_AFTER_PAUSE, row),
            f"{_where(grid, row, column)}: it resumes after {days:,} days at {ratio:.3g} times its last close. "
            "The move counts as real. If this is another security, give it a `listed` date in securities.",
        )


def refuse_impossible_dividends(bars: np.ndarray, grid: Grid) -> None:
    """Raise SymbolError if a dividend is as large as the share's last price. The bars' marks must be set already."""
    for row, column in np.argwhere(bars["dividend"][1:] >= bars["mark"][:-1])[:1]:
        label = label_text(grid.clock["time"].item(row + 1), grid.interval)
        raise SymbolError(
            f"actions, {grid.symbols[column]} on {label}: the dividend {bars['dividend'][row + 1, column]:g} "
            "is more than the share's price. Give it as cash per share.",
            [grid.symbols[column]],
        )


def _log_drops(events: np.ndarray) -> np.ndarray:
    """Return the log of the ratio by which each event's split and dividend should lower the price."""
    return np.log(events["close_before"] * events["split"] / (events["close_before"] - events["dividend"]))


def _refuse_adjusted_prices(bars: np.ndarray, grid: Grid, events: np.ndarray) -> None:
    """Raise SymbolError if a dividend is listed for prices that are already adjusted for it."""
    # Forward adjustment leaves prices in whole cents only after the last dividend.
    last = events[::-1][np.unique(events["column"][::-1], return_index=True)[1]]
    last = last[(last["split"] == 1) & ~(last["step"] > 1) & has_fractional_cents(last["close_before"])]
    for row, column in last[["row", "column"]].tolist():
        closes = bars["close"][max(row - _BARS_OF_CENTS, 0) : row + _BARS_OF_CENTS, column]
        if len(closes) < 2 * _BARS_OF_CENTS or not (closes > 1).all():  # cheaper shares trade in finer ticks
            continue
        before, after = np.split(has_fractional_cents(closes), 2)
        if before.mean() >= 0.8 and not after.any():
            raise SymbolError(
                f"actions, {_where(grid, row, column)}: a dividend is listed, but prices are in whole cents "
                "only from that day on, so they hold it already. Remove the dividends, or use "
                "`paperdesk data import --prices adjusted`.",
                [grid.symbols[column]],
            )


def _drop_repeats(bars: np.ndarray, grid: Grid, events: np.ndarray) -> list[str]:
    """Remove each small split or dividend that repeats its symbol's of a few days before, and return the warnings."""
    events = events[np.argsort(events["column"], kind="stable")]
    sizes, days = _log_drops(events), grid.clock["day"][events["row"]]
    first, second = events[:-1], events[1:]
    is_equal = (first["dividend"] == second["dividend"]) & (first["split"] == second["split"])
    is_listed_twice = first["is_listed"] & second["is_listed"] & is_equal & ~(second["step"] > 1)
    # The list and the adjustment column may each have it on another day.
    is_unseen = events["is_listed"] & (events["step"] == 1)
    is_in_both = (is_unseen[:-1] & ~second["is_listed"]) | (is_unseen[1:] & ~first["is_listed"])
    is_in_both &= np.isclose(sizes[1:], sizes[:-1], rtol=_SAME_SIZE, atol=0)
    is_near = (first["column"] == second["column"]) & (np.diff(days) <= REPEAT_DAYS)
    is_small = (np.abs(sizes[1:]) >= _MIN_REPEAT) & (np.abs(sizes[1:]) <= _USUAL_GAP)  # prices test the larger ones
    lines = []
    repeats = second[is_near & is_small & (is_listed_twice | is_in_both)]
    for row_before, row, column in repeats[["row_before", "row", "column"]].tolist():
        # A dividend that went ex during a suspension has been paid already, so it is kept.
        if (bars["dividend"][row_before + 1 : row, column] == 0).all():
            bar = bars[row, column]
            bar["dividend"], bar["split"], bar["implied"] = 0, 1, False
            lines.append(f"{_where(grid, row, column)}: its action repeats the one before, and counts once.")
    return lines


class _EventChecker:
    def __init__(self, bars: np.ndarray, grid: Grid, venue: Venue) -> None:
        self._bars, self._grid, self._venue = bars, grid, venue
        self._days = np.ascontiguousarray(grid.clock["day"])

    def check(self, event: _Event) -> str | None:
        """Return a line that says what is wrong with the event and what was done, or None if it is plausible."""
        is_adjacent = self._days[event.row] - self._days[event.row_before] <= _NEARBY_DAYS
        if not (event.is_listed or is_adjacent):
            return None
        if event.gap(event.split, event.dividend) > _LARGE_GAP and abs(log(event.close / event.expected)) < _USUAL_GAP:
            return None  # the open alone is wrong
        outcome = (
            self._prefer_adjustment_column(event)
            or self._repair_split(event, is_adjacent)
            or self._refuse_or_warn(event, is_adjacent)
        )
        return outcome and f"{self._describe(event)}. {outcome}"

    def _describe(self, event: _Event) -> str:
        amounts = {"split": event.split != 1 and event.split, "dividend": event.dividend}
        actions = " and ".join(f"a {name} of {amount:.6g}" for name, amount in amounts.items() if amount)
        source = "is listed" if event.is_listed else "follows from the adjustment column"
        where = _where(self._grid, event.row, event.column)
        return f"{where}: {actions} {source}, but the price goes from {event.close_before:g} to {event.open:g}"

    def _prefer_adjustment_column(self, event: _Event) -> str | None:
        """Replace a listed action by the adjustment column's if the open fits that. Return a note, or else None."""
        if not (event.is_listed and event.step_error > _SAME_STEP):
            return None
        by_column = event.gap(event.step, 0)
        if by_column > min(_LARGE_GAP, event.gap(event.split, event.dividend) / 2):
            return None
        if event.step == 1 and event.split != 1:
            return self._drop_split(event)
        if event.step == 1 and event.gap(1, event.dividend) <= _USUAL_GAP:  # some columns adjust for splits alone
            return None
        bar = self._bars[event.row, event.column]
        if bar["dividend"] != event.dividend:  # it went ex during a suspension, and has been credited
            return None
        bar["dividend"] = 0
        self._set_split(event, event.step)
        bar["implied"] = event.step != 1
        return f"The adjustment column agrees with the price, so its step of {event.step:.6g} is used instead."

    def _repair_split(self, event: _Event, is_adjacent: bool) -> str | None:
        """Drop, move or invert a split that the open contradicts. Return a note of what was done, or else None."""
        # adj_close and pre_close state the return itself, so they cannot be counted twice.
        if event.split == 1 or not (event.is_listed or event.kind == ADJ_FACTOR):
            return None
        as_given = event.gap(event.split, event.dividend)
        is_confirmed = event.kind != ADJ_FACTOR and event.step_error <= _SAME_STEP
        # A stock that opens at its upper limit after a bonus issue of the same size opens exactly unchanged.
        limit = self._limit_gap(event)
        plausible_gap = limit or (_USUAL_GAP if event.is_listed else _LARGE_GAP)
        if as_given <= plausible_gap or is_confirmed:
            return None
        # The smaller the split, the more exactly the open must fit another reading.
        tolerance = min(as_given / 4, _LARGE_GAP * 2) if as_given > _LARGE_GAP else as_given / 20
        if limit and is_adjacent:
            tolerance = min(tolerance, limit + _LIMIT_MARGIN * 2)  # a fall to the limit is the longer distance
        if event.gap(1, event.dividend) <= tolerance:
            return self._drop_split(event)
        if event.gap(1 / event.split, event.dividend) <= tolerance / 2 and abs(log(event.split)) > _LARGE_GAP:
            self._set_split(event, 1 / event.split)
            return f"It is read as old shares per new one, which makes it {1 / event.split:.6g}."
        return None

    def _limit_gap(self, event: _Event) -> float | None:
        """Return a log ratio just past the symbol's widest daily price limit, or None if it has no limit."""
        board = self._venue.board_of(ticker_of(self._grid.symbols[event.column]))
        if not (board and board.price_limit):
            return None
        return log(1 + max(self._venue.limits[board.price_limit.usual].values())) + _LIMIT_MARGIN

    def _drop_split(self, event: _Event) -> str:
        """Drop a split that its bar's open does not show, or move it to a later bar that does, and return a note.

        If an earlier bar shows it, a listed split raises SymbolError, and one from an adjustment column is kept.
        """
        day = self._days[event.row]
        first, stop = self._days.searchsorted([day - _EARLIER_DAYS, day + _NEARBY_DAYS + 1]).tolist()
        if (row := self._split_row(event, first, event.row)) is not None:
            if not event.is_listed:  # a feed's factor may step late, and holders are still owed the shares
                return f"The prices show that split on {_date(self._grid, row)}. It is applied as given."
            raise SymbolError(
                f"actions, {self._describe(event)}. The prices show that split on {_date(self._grid, row)}. "
                "Give that day as its ex-date.",
                [self._grid.symbols[event.column]],
            )
        self._set_split(event, 1)
        if (row := self._split_row(event, event.row, stop)) is None:
            return "The prices hold the split already, so it is not applied again."
        self._bars["split"][row, event.column] = event.split
        return f"It is applied on {_date(self._grid, row)}, when the prices show it."

    def _split_row(self, event: _Event, first: int, stop: int) -> int | None:
        if abs(log(event.split)) <= _LARGE_GAP:
            return None
        history = self._bars[first:stop, event.column]
        rows = np.flatnonzero(history["close"] > 0)
        history = history[rows]
        opens = np.array(list(map(_first_price, history["open"][1:], history["close"][1:], history["close"][:-1])))
        gaps = np.abs(np.log(opens * event.split / history["close"][:-1]))
        fits = (gaps <= min(abs(log(event.split)) / 4, _LARGE_GAP)) & (history["split"][1:] == 1)
        return first + int(rows[1:][fits][0]) if fits.any() else None

    def _set_split(self, event: _Event, split: float) -> None:
        """Make the splits since the bar before multiply to `split`, changing only the event's own bar."""
        bar = self._bars[event.row, event.column]
        during_suspension = event.split / bar["split"]
        bar["split"] = split / during_suspension
        bar["implied"] &= bar["split"] != 1

    def _refuse_or_warn(self, event: _Event, is_adjacent: bool) -> str | None:
        """Raise SymbolError if the open rules out a listed action. Return a warning if it is doubtful, or None."""
        gap = event.gap(event.split, event.dividend)
        if not is_adjacent or gap <= _USUAL_GAP:
            return None
        if event.dividend >= _LARGE_DIVIDEND * event.close_before and gap > _LARGE_GAP:
            is_unpaid = event.gap(event.split, 0) < gap / 2
        else:
            is_unpaid = event.gap(event.split, 0) < gap / 4 and not event.step_error <= _SAME_STEP
        is_impossible = gap > (_LARGE_GAP * 2 if self._limit_gap(event) else _IMPOSSIBLE_GAP)
        if event.is_listed and (is_unpaid or (event.split != 1 and is_impossible)):
            raise SymbolError(
                f"actions, {self._describe(event)}. Give the dividend as cash for one share and the split as new "
                "shares per old one, or remove the action if the prices are adjusted.",
                [self._grid.symbols[event.column]],
            )
        is_cause = event.gap(1, 0) < gap or (event.is_listed and event.split != 1)
        return "It is applied as given." if is_cause and gap > _LARGE_GAP else None


def _date(grid: Grid, row: int) -> str:
    return label_text(grid.clock["day"].item(row) * DAY, DAY)


def _where(grid: Grid, row: int, column: int) -> str:
    return f"{grid.symbols[column]} {_date(grid, row)}"


def _check_small_actions(sizes: np.ndarray, gaps: np.ndarray, symbols: pd.Index) -> list[str]:
    """Return a warning in a list, or raise SymbolError if sure, when small dividends do not lower ex-date opens."""
    drops = sizes - gaps  # one drop is lost in the noise, so all are regressed on the actions' log sizes
    # Prices that do not move at all are made by hand, and say nothing.
    if len(sizes) < _MIN_SMALL_ACTIONS or (np.abs(drops) < 1e-9).mean() > 0.5 or not sizes.any():
        return []
    share = sizes @ drops / (sizes @ sizes)
    error = max(float(np.std(drops - share * sizes, ddof=1)), _MIN_GAP_NOISE) / np.sqrt(sizes @ sizes)
    if share >= 1 / 3 or 1 - share <= _ERRORS_TO_WARN * error:
        return []
    line = (
        f"On the ex-dates of {len(sizes):,} dividends and adjustments, prices open lower by only {share:.0%} of "
        "them, so they count as gains. If the prices are adjusted, use `paperdesk data import --prices adjusted`. "
        "Otherwise give dividends as cash for one share, on their ex-dates."
    )
    if 1 - share > _ERRORS_TO_REFUSE * error:
        raise SymbolError(line, symbols.unique())
    return [line]


def _events(bars: np.ndarray, listed: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return an _EVENT record for the first priced bar on or after each action, if its symbol has an earlier close."""
    width = bars.shape[1]
    listed_cells = _next_priced(bars, listed)
    step_cells = steps["row"] * width + steps["column"]
    cells = np.union1d(listed_cells[listed_cells >= 0], step_cells)
    events = np.zeros(len(cells), _EVENT)
    events["row"], events["column"] = np.divmod(cells, width)
    events["is_listed"] = np.isin(cells, listed_cells)
    events["step"] = np.nan
    for name in ("step", "kind"):
        events[name][cells.searchsorted(step_cells)] = steps[name]
    _fill_events(bars, events)
    events = events[(events["row_before"] >= 0) & ((events["split"] != 1) | (events["dividend"] != 0))]
    events = events[events["dividend"] < events["close_before"]]  # the others are refused once marks are known
    return events[events["is_listed"] | (events["dividend"] == 0)]  # unlisted dividends reached a feed late


@cached_njit()
def _next_priced(bars: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the flat position of the first bar with a close at or after each row and column, or -1."""
    found = np.full(len(cells), -1)
    for i in range(len(cells)):
        for row in range(cells[i, 0], len(bars)):
            if bars[row, cells[i, 1]].close > 0:
                found[i] = row * bars.shape[1] + cells[i, 1]
                break
    return found


@cached_njit()
def _fill_events(bars: np.ndarray, events: Records) -> None:
    """Set each event's prices, and the combined split and dividend since its symbol's previous close."""
    for event in events:
        event.split, event.row_before = 1.0, -1
        for row in range(event.row, 0, -1):
            bar, before = bars[row, event.column], bars[row - 1, event.column]
            event.dividend = bar.dividend + event.dividend * bar.split
            event.split *= bar.split
            if before.close > 0:
                event.row_before, event.close_before = row - 1, before.close
                break
        event_bar: Record = bars[event.row, event.column]
        event.open = _first_price(event_bar.open, event_bar.close, event.close_before)
        event.close = event_bar.close


@cached_njit()
def _first_price(open_: float, close: float, close_before: float) -> float:
    """Return the open, or the close where the open is missing or only copies the close before."""
    return open_ if open_ > 0 and open_ != close_before else close


@cached_njit(nogil=True)
def _unexplained_gaps(
    bars: np.ndarray, clock: np.ndarray
) -> tuple[list[tuple[int, int, float]], list[tuple[int, int, int, float]]]:
    """Return two kinds of gap, which are sought together because reading the bars takes most of the time.

    The first are (row, column, ratio) for each day's open at about n or 1/n times the last close, with no action on it.
    The second are (row, column, days, ratio) for each close that ends a long pause at over twice the one before.
    """
    whole_ratios, after_pauses = [], []
    closes, days = np.full(bars.shape[1], np.nan), np.zeros(bars.shape[1], np.int64)
    for row in range(len(bars)):
        begins_next_day = row > 0 and 0 < clock[row].day - clock[row - 1].day <= _NEARBY_DAYS
        for column in range(bars.shape[1]):
            bar = bars[row, column]
            close = bars[row - 1, column].close if begins_next_day else np.nan
            if (bar.open > 1.9 * close or 1.9 * bar.open < close) and bar.split == 1 and bar.dividend == 0:
                multiple = max(bar.open / close, close / bar.open)
                if multiple < _MAX_UNLISTED_RATIO and abs(multiple / np.rint(multiple) - 1) < _SPLIT_TOLERANCE:
                    whole_ratios.append((row, column, bar.open / close))

            pause = clock[row].day - days[column]
            closes[column] /= bar.split
            if bar.close > 0:
                if pause > _LONG_PAUSE_DAYS and bar.close > 2 * closes[column]:
                    after_pauses.append((row, column, pause, bar.close / closes[column]))
                closes[column], days[column] = bar.close, clock[row].day
    return whole_ratios, after_pauses
