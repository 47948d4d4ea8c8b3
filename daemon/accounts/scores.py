"""Following an account's file of scores while another program adds to it.

The ledger records the scores that each step saw, so a later change to the file alters no past step.
"""

import math
from typing import NamedTuple

import numpy as np

from paperdesk.errors import InputError, join_names
from paperdesk.feed import Want
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.changes import FileState, state_of
from paperdesk.market.calendar import Calendar
from paperdesk.market.panel import Panel
from paperdesk.market.scores import SCORE_FIELD, ScoreFile, ScoreTable
from paperdesk.market.times import label_text
from paperdesk.reporting.text import utc_time

from ...feeds.files import PartialWriteDetector
from ...storage.ledger import RawConnection
from ...storage.recorded_values import RecordedValues

_QUIET_SECONDS = 10  # a file that has not changed for this long is taken to be written in full
_WAIT_SHARE = 0.01  # of a bar, for which a step waits where the market stays open
_RECENT_GAPS = 8  # between the file's last dates, of which the shortest says when its next may come


class Revision(NamedTuple):
    """The recorded bars for which a file now gives other scores."""

    first: int  # the label of the earliest
    bars: int

    def describe(self, file: ScoreFile, interval: int) -> str:
        bars = f"{self.bars:,} bars" if self.bars > 1 else "1 bar"
        return (
            f"{file.path.name} now has other scores than were recorded for {bars}, the first on "
            f"{label_text(self.first, interval)}. The record stands, and a replay of the file will differ from it."
        )


def find_revision(ledger: RawConnection, account_id: int, table: ScoreTable, since: float) -> Revision | None:
    """Return the bars that closed after `since` and whose recorded scores differ from the table's, or None."""
    recorded = RecordedValues(ledger, account_id)
    labels = set()
    for row in recorded.rows(SCORE_FIELD):
        label = np.array([row.bar])
        if table.closes(label).item() > since:
            symbols, values = recorded.store.read(row)
            if not np.array_equal(values, table.values(label, symbols)[0], equal_nan=True):
                labels.add(row.bar)
    return Revision(min(labels), len(labels)) if labels else None


class ScoreFollower:
    """Holds the newest readable contents of an account's file of scores as `table`, and says when to wait for more."""

    def __init__(self, file: ScoreFile, want: Want) -> None:
        self.file, self._want = file, want
        self._line_guard = PartialWriteDetector()
        self._state: FileState | None = None
        self._fault: str | None = None
        self._seen: FileState | None = None
        self._seen_since = -math.inf
        self._reported: list[str] = []
        self._reported_table: ScoreTable | None = None
        self.table: ScoreTable

    def refresh(self, panel: Panel) -> None:
        """Read the file if it has changed. Raise InputError while it is unreadable or has none of a panel's symbols."""
        state = state_of(self.file.path)
        if state != self._state:
            self._state, self._fault = state, None
            try:
                self._line_guard.check([self.file.path])
                table = self.file.read(self._want.market, self._want.interval)
                table.require_symbols(panel.symbols)
                self.table = table
            except (InputError, Unavailable) as error:
                self._fault = str(error)
        if self._fault:
            raise InputError(self._fault)

    def is_being_written(self, now: float) -> bool:
        """Return whether the file has changed within the last few seconds, as far as the calls of this method show."""
        if (state := state_of(self.file.path)) != self._seen:
            self._seen, self._seen_since = state, now
        return now < self._seen_since + _QUIET_SECONDS

    def deadline(self, closed_at: int, calendar: Calendar) -> float:
        """Return the time up to which a bar's step may wait for scores: the next open, when its orders would fill."""
        return max(calendar.next_open(closed_at), closed_at + _WAIT_SHARE * self._want.interval)

    def awaits(self, label: int) -> bool:
        """Return whether scores may still come for a bar, judging by how far apart the file's last dates are."""
        times = self.table.times[-_RECENT_GAPS - 1 :]
        is_due = len(times) < 2 or label - times[-1] >= np.diff(times).min()
        return bool(is_due) and not self.table.is_complete_for(label)

    def describe_wait(self, label: int, deadline: float) -> str:
        time = label_text(label, self._want.interval)
        return f"the scores of {time} in {self.file.path.name}, until {utc_time(deadline)} UTC at the latest"

    def new_warnings(self, ledger: RawConnection, account_id: int, panel: Panel, since: float) -> list[str]:
        """Return what has not been said yet of unknown symbols, and of scores that differ from the recorded ones."""
        if self.table is self._reported_table:
            return []
        warnings = []
        if revision := find_revision(ledger, account_id, self.table, since):
            warnings.append(revision.describe(self.file, self._want.interval))
        has_all_symbols = not (self._want.symbols or self._want.universe)
        if has_all_symbols and (unknown := self.table.unknown_symbols(panel.symbols)):
            warnings.append(
                f"{self.file.path.name} has scores for symbols that the feed lacks: {join_names(unknown, 5)}"
            )
        new = [warning for warning in warnings if warning not in self._reported]
        self._reported, self._reported_table = warnings, self.table
        return new
