"""Lays out a file of scores as a field of a panel, so that no score is seen before it was known.

The scores of a date replace all earlier ones, and stand until the next date or until they expire.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..files.changes import FileState, state_of
from ..files.infer.datetimes import Datetimes
from ..files.score_files import ScoreRows, read_score_file
from .bars import seconds_of
from .calendar import calendar_of, in_calendar
from .panel import Panel
from .symbols import ticker_of
from .times import DAY, label_text
from .venues import VENUES, Market

SCORE_FIELD = "file score"  # the field that holds each bar's scores
SCORE_TIME = "file score time"  # the series of their date or time in seconds since 1970, which outlasts their expiry


@dataclass(frozen=True)
class ScoreFile:
    """A file of dated scores that an agent reads as the field SCORE_FIELD. The daemon records it like any field."""

    path: Path
    column: str | None = None  # the heading of the scores, if several columns could hold them
    valid_days: int = 45  # calendar days after its date for which a score stands

    def read(self, market: Market, interval: int) -> "ScoreTable":
        """Return the file's scores for bars of `interval` seconds. It is parsed again only once it has changed."""
        return _read(self, market, interval, self.path.absolute(), state_of(self.path))


@lru_cache(1)
def _read(file: ScoreFile, market: Market, interval: int, _path: Path, _state: FileState) -> "ScoreTable":
    return ScoreTable(file, read_score_file(file.path, market, file.column), market, interval)


class ScoreTable:
    """The scores of a file, sorted by time. `times` has the distinct dates or times, in seconds since 1970."""

    def __init__(self, file: ScoreFile, rows: ScoreRows, market: Market, interval: int) -> None:
        self.file, self._interval, self._calendar = file, interval, calendar_of(market)
        self._symbols = rows.symbols
        written = rows.datetimes
        is_used = np.bincount(written.codes, minlength=len(written.written)) > 0
        is_midnight = (written.written == written.dates) & np.isnat(written.offsets)
        self._unit = DAY if interval == DAY or is_midnight[is_used].all() else interval  # DAY if `times` are dates
        times = seconds_of(written.session_dates(market) if self._unit == DAY else written.utc)
        if (is_absurd := (is_used & ~in_calendar(times))[written.codes]).any():
            line = rows.lines[is_absurd.argmax()]
            raise InputError(f"{file.path} {rows.line_word} {line}: the date is not from 1900 to 2099. Correct it.")
        if self._unit != DAY:
            times = self._on_the_right_clock(written, times, is_used, market)
        self.times = np.unique(times[is_used])
        # A time is a bar's label, so its score is known at the first close after it.
        self._known_at = self._calendar.closes(self.times, DAY) if self._unit == DAY else self.times + 1
        self._starts, self._codes, self._scores = self._sorted(rows, self.times.searchsorted(times)[written.codes])

    def label(self, time: int) -> str:
        """Return one of the `times` as text."""
        return label_text(time, self._unit)

    def closes(self, labels: np.ndarray) -> np.ndarray:
        return self._calendar.closes(labels, self._interval)

    def newest_by(self, labels: np.ndarray) -> np.ndarray:
        """Return for each bar the position in `times` of the newest scores that are known at its close, or -1."""
        return self._known_at.searchsorted(self.closes(labels), "right") - 1

    def is_complete_for(self, label: int) -> bool:
        """Return whether the file reaches a bar's close, so that rows added to its end are for later bars."""
        close = self.closes(np.array([label])).item()
        return bool(len(self.times)) and self._known_at.item(-1) >= (close if self._unit == DAY else label + 1)

    def values(self, labels: np.ndarray, symbols: Sequence[str]) -> np.ndarray:
        """Return labels × symbols of the scores that stand at each bar's close, with NaN where there is none."""
        codes = self._codes_of(symbols)
        values = np.full((len(labels), len(symbols)), np.nan)
        for row, position in enumerate(self._standing(labels).tolist()):
            if position >= 0:
                rows = slice(*self._starts[position : position + 2])
                by_code = np.full(len(self._symbols) + 1, np.nan)  # the last is for symbols that the file lacks
                by_code[self._codes[rows]] = self._scores[rows]
                values[row] = by_code[codes]
        return values

    def added_to(self, panel: Panel) -> Panel:
        """Return the panel with the field SCORE_FIELD and the series SCORE_TIME."""
        labels = panel.clock["time"]
        times = np.append(self.times, np.nan)[self.newest_by(labels)]
        fields = {**panel.fields, SCORE_FIELD: self.values(labels, panel.symbols)}
        return replace(panel, fields=fields, series={**panel.series, SCORE_TIME: times})

    def unknown_symbols(self, symbols: Sequence[str]) -> list[str]:
        """Return the symbols that have scores in the file and are not among `symbols`."""
        is_unknown = np.bincount(self._codes, minlength=len(self._symbols) + 1) > 0
        is_unknown[self._codes_of(symbols)] = False
        return sorted(self._symbols[is_unknown[:-1]])

    def require_symbols(self, symbols: Sequence[str]) -> None:
        """Raise InputError if the file has scores, but for none of `symbols`."""
        if len(self.times) and not np.isin(self._codes_of(symbols), self._codes).any():
            theirs, ours = join_names(self.unknown_symbols(symbols), 3), join_names(symbols, 3)
            raise InputError(f"{self.file.path} has scores for {theirs}, but none for {ours}. Spell them alike.")

    def require_scores(self, labels: np.ndarray) -> None:
        """Raise InputError unless the file has scores that stand on some of these bars."""
        if not len(self.times):
            raise InputError(f"{self.file.path} has no scores. Add rows of date, symbol and score.")
        if len(labels) and not (self._standing(labels) >= 0).any():
            start, end = (label_text(label, self._interval) for label in labels[[0, -1]].tolist())
            first, last = map(self.label, self.times[[0, -1]].tolist())
            raise InputError(
                f"{self.file.path} has no scores for the bars from {start} to {end}. Its dates run "
                f"from {first} to {last}, and a score stands for {self.file.valid_days} days. Choose --from and --to "
                "to match."
            )

    def _standing(self, labels: np.ndarray) -> np.ndarray:
        """Return what `newest_by` does, with -1 also where those scores have expired."""
        positions = self.newest_by(labels)
        ages = labels - np.append(self.times, 0)[positions]
        return np.where(ages < (self.file.valid_days + 1) * DAY, positions, -1)

    def _codes_of(self, symbols: Sequence[str]) -> np.ndarray:
        """Return each symbol's position among the file's, or -1. One that took over a ticker also answers to that."""
        codes = self._symbols.get_indexer(pd.Index(symbols))
        missing = np.flatnonzero(codes < 0).tolist()
        codes[missing] = self._symbols.get_indexer(pd.Index([ticker_of(symbols[column]) for column in missing]))
        return codes

    def _sorted(self, rows: ScoreRows, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return where each time's rows start, and the rows' symbol codes and scores. Refuse repeats that disagree."""
        keys = positions * len(rows.symbols) + rows.symbol_codes
        order = keys.argsort(kind="stable")
        keys, scores = keys[order], rows.scores[order]
        if (disagrees := (keys[1:] == keys[:-1]) & (scores[1:] != scores[:-1])).any():
            one, other = order[disagrees.argmax() :][:2]
            symbol, time = rows.symbols[rows.symbol_codes[one]], self.label(self.times.item(positions[one]))
            raise InputError(
                f"{self.file.path} gives {symbol} two scores for {time}: {rows.scores[one]} in {rows.line_word} "
                f"{rows.lines[one]}, and {rows.scores[other]} in {rows.line_word} {rows.lines[other]}. Keep one."
            )
        starts = keys.searchsorted(np.arange(len(self.times) + 1) * len(rows.symbols))
        return starts, rows.symbol_codes[order], scores

    def _on_the_right_clock(
        self, written: Datetimes, times: np.ndarray, is_used: np.ndarray, market: Market
    ) -> np.ndarray:
        """Return times in UTC. Those without a zone are in UTC or local time, whichever puts all in trading hours."""
        is_naive = is_used & np.isnat(written.offsets)
        naive = pd.DatetimeIndex(written.written[is_naive])
        zoned = naive.tz_localize(VENUES[market].zone, ambiguous=False, nonexistent="shift_forward")
        local = seconds_of(zoned.tz_convert(None))
        if np.array_equal(local, times[is_naive]):
            return times

        def is_open(instants: np.ndarray) -> bool:
            days = written.dates[is_naive].astype("M8[D]").astype(np.int64)
            periods = self._calendar.periods(days)
            return bool(((instants >= periods[:, 0, 0]) & (instants <= periods[:, -1, 1])).all())

        fitting = [reading for reading in (times[is_naive], local) if is_open(reading)]
        if len(fitting) != 1:
            raise InputError(
                f"{self.file.path}: the time {naive[0]} could be in UTC or in {VENUES[market].zone}, and the other "
                f"rows do not settle which. Write the times with their zone, as in {zoned[0]}."
            )
        times = times.copy()
        times[is_naive] = fitting[0]
        return times


def with_scores(panel: Panel, file: ScoreFile | None, rows: range) -> Panel:
    """Return the panel with a file's scores, unless it has them. Raise InputError if there are none for `rows`."""
    if file is None or SCORE_FIELD in panel.fields:
        return panel
    table = file.read(panel.market, panel.interval)
    table.require_symbols(panel.symbols)
    table.require_scores(panel.clock["time"][rows.start : rows.stop])
    return table.added_to(panel)
