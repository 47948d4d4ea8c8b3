"""Builds and checks a panel's bars for a group of symbols at a time, and keeps only the rows that are wanted.

Every row is built, since later ones depend on it. No result depends on the size of the groups, except which is named of
several symbols that are refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..threads import in_threads
from .actions import infer_adjustments, place_actions
from .checks.actions import ActionFindings, check_actions, refuse_impossible_dividends
from .checks.notes import Note
from .checks.sessions import SessionCheck
from .checks.volumes import check_volumes
from .grid import Grid, describe_faults, discard_table, place_bars, split_grid
from .joining import BarJoiner
from .panel import Panel, Security
from .span import Outline
from .venues import VENUES, Market

_GROUP_CELLS = 250_000  # just under 32 MiB, up to which glibc uses freed memory again
_MIN_GROUP_SYMBOLS = 64  # a group also takes some time for each day, however few symbols it has
_GROUPS_AT_ONCE = 4  # more threads would each add a group's memory

Estimate = Callable[..., list[tuple[int, int]]]  # does the work of `estimate_liquidity`


class Group(NamedTuple):
    """What the checks found in all the bars of some symbols."""

    trading_days: np.ndarray  # as `days_of_closes` gives them
    defects: list[Note]
    actions: ActionFindings
    outside_sessions: np.ndarray  # as `SessionCheck.apply` counts them
    volume_notes: list[Note]


@dataclass(frozen=True)
class GroupBuilder:
    """What the groups of one panel have in common."""

    market: Market
    securities: tuple[Security, ...]
    actions: np.ndarray | None  # as `locate_actions` gives them, or None if the data lists none
    sessions: SessionCheck
    has_volume: bool
    estimate: Estimate
    rows: range  # that are kept
    inspect: Callable[[Panel], None] | None  # is shown all the rows of each group, on any thread

    def build_all(self, grid: Grid, width: int, owns_table: bool) -> tuple[np.ndarray, list[Group]]:
        """Return the bars that are kept, and a group for each `width` symbols.

        With `owns_table`, the grid's bars may be destroyed on the way.
        """
        if width >= len(grid.symbols) and len(self.rows) == len(grid.clock):  # there is nothing to join or leave out
            bars, group = self._build(grid)
            return bars, [group]
        joiner = BarJoiner(len(self.rows), len(grid.symbols), width, _GROUP_CELLS)

        def build_and_add(part: Grid) -> Group:
            bars, group = self._build(part)
            joiner.add(part.first_column, bars[self.rows.start : self.rows.stop])
            return group

        groups, grids = [], split_grid(grid, width)
        while batch := list(islice(grids, _GROUPS_AT_ONCE)):
            groups += in_threads(build_and_add, batch)
            for done in batch if owns_table else ():
                discard_table(done)
        return joiner.joined(), groups

    def _build(self, grid: Grid) -> tuple[np.ndarray, Group]:
        venue, clock = VENUES[self.market], grid.clock
        securities = self.securities[grid.first_column :][: len(grid.symbols)]
        table, volume_notes = check_volumes(grid.table, venue)
        bars, faults = place_bars(grid._replace(table=table), venue, self.has_volume)
        listed = np.empty((0, 2), int) if self.actions is None else place_actions(bars, grid, self.actions)
        findings = check_actions(bars, grid, venue, listed, infer_adjustments(bars, grid))
        outside_sessions = self.sessions.apply(bars, grid.symbols)
        trading_days = days_of_closes(bars, clock)
        misprints = self.estimate(bars, clock, self.market, grid.interval, securities)  # also sets marks and factors
        if self.actions is not None:
            refuse_impossible_dividends(bars, grid)
        if self.inspect:
            self.inspect(Panel(self.market, grid.interval, securities, clock, bars))
        defects = describe_faults(grid, faults, misprints)
        return bars, Group(trading_days, defects, findings, outside_sessions, volume_notes)


def group_width(outline: Outline) -> int:
    """Return how many symbols are built at once."""
    return max(_GROUP_CELLS // len(outline.clock), _MIN_GROUP_SYMBOLS) if outline.is_large else len(outline.symbols)


def days_of_closes(bars: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Return the days of each symbol's first and last close as two rows, with NaN if it has none."""
    if (bars["close"][[0, -1]] > 0).all():  # no other row can change the answer, so none is read
        bars, clock = bars[[0, -1]], clock[[0, -1]]
    is_priced = bars["close"] > 0
    days = clock["day"][np.array([is_priced.argmax(axis=0), -1 - is_priced[::-1].argmax(axis=0)])]
    return np.where(is_priced.any(axis=0), days, np.nan)
