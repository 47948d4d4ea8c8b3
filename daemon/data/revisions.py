"""Comparing a local feed's past bars with those that an account has already used and recorded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from paperdesk.errors import join_names
from paperdesk.fetching.screening import MIN_INFERRED_SPLIT, rescaling_ratio
from paperdesk.market.bars import Record
from paperdesk.market.panel import Panel, copy_records

from ...storage.inputs import bars_since_last_closes
from ...storage.ledger import RawConnection

OVERLAP_BARS = 5
_SAME_WITHIN = 1e-6


class CombinedAction(NamedTuple):
    """A split and a dividend together, as the shares and the cash that one share turns into."""

    split: float
    dividend: float


@dataclass(frozen=True)
class Revisions:
    """How a feed's past bars differ from those that an account recorded when it used them."""

    rescaled: dict[str, float]  # the ratio by which each of these symbols' past prices were divided
    changed: frozenset[str]  # the symbols of which any close differs, whatever the cause, or that have a late action
    late: frozenset[str] = frozenset()  # those that have an action on a bar that was used without it
    missed: dict[str, CombinedAction] = field(default_factory=dict)  # actions from when the account had no bars
    vanished: tuple[str, ...] = ()  # members of the account's universe of which the feed now has no bar at all

    def lasting(self) -> "Revisions":
        """Return a copy with only `changed` and `vanished`, which still apply once the other revisions are booked."""
        return Revisions({}, self.changed, vanished=self.vanished)

    def applied_to(self, bars: Panel) -> Panel:
        """Return the bars with each rescaling and missed action added to the first as a split or a dividend.

        A vanished symbol stays in the universe as a suspended one does, so that no agent sells it for that.
        """
        if not (self.rescaled or self.missed or self.vanished):
            return bars
        records = copy_records(bars.bars)
        for symbol, ratio in self.rescaled.items():
            _prepend_action(records[0, bars.columns[symbol]], CombinedAction(ratio, 0.0))
            records["implied"][0, bars.columns[symbol]] = True
        for symbol, action in self.missed.items():
            _prepend_action(records[0, bars.columns[symbol]], action)
        for column in map(bars.columns.__getitem__, self.vanished):
            records["member"][:, column] = bars.clock["day"] < (bars.securities[column].delisted or math.inf)
        return replace(bars, bars=records)

    def warnings(self, reported: frozenset[str]) -> list[str]:
        """Return a message for each revision, except for changed bars and late actions of the `reported` symbols."""
        messages = [
            f"The feed has divided the past prices of {symbol} by {ratio:g}, as an adjusted download does. "
            "That is booked as a split. Write prices as traded, and list splits and dividends in `actions`."
            for symbol, ratio in self.rescaled.items()
        ]
        messages += [
            f"{symbol} had a split or a dividend while the account went without its bars. That is booked now."
            for symbol in self.missed
        ]
        if late := sorted(self.late - reported):
            messages.append(
                f"A split or a dividend of {join_names(late)} was listed after its bar had been used, so it is not "
                "booked. Reset the account if it held them then, and list actions before their bars."
            )
        if others := sorted(self.changed - reported - {*self.rescaled, *self.missed, *self.late}):
            messages.append(
                f"The feed has changed bars of {join_names(others)} that were used. The record keeps its own."
            )
        return messages


def find_revisions(recorded: Panel, offered: Panel, next_row: int) -> Revisions:
    """Return the Revisions by which a feed's `offered` bars before `next_row` differ from the `recorded` ones."""
    _, recorded_rows, offered_rows = np.intersect1d(
        recorded.clock["time"], offered.clock["time"][:next_row], return_indices=True
    )
    old, new = recorded.bars[recorded_rows], offered.bars[offered_rows]
    differs = (abs(old["close"] / new["close"] - 1) > _SAME_WITHIN).any(axis=0)
    columns = np.flatnonzero(differs).tolist()
    rescaled = {}
    for column in columns:
        ratio = rescaling_ratio(_on_last_scale(old[:, column]), _on_last_scale(new[:, column]))
        ratio = _unexplained_ratio(ratio, offered.bars[next_row : next_row + 1, column])
        if ratio != 1 and recorded.bars["close"][-1, column] > 0:  # else it is among the missed actions
            rescaled[offered.symbols[column]] = ratio
    is_late = (old["close"] > 0) & _has_action(new) & ~_has_action(old)
    late = frozenset(offered.symbols[column] for column in np.flatnonzero(is_late.any(axis=0)))
    return Revisions(rescaled, late | {offered.symbols[column] for column in columns}, late)


def missed_actions(
    ledger: RawConnection,
    account_id: int,
    recorded: Panel,
    offered: Panel,
    next_row: int,
    read_alone: Callable[[str, int, int], Panel],
) -> dict[str, CombinedAction]:
    """Return the splits and dividends that a feed has after each symbol's last recorded close, and the record lacks.

    The symbol could not be traded meanwhile, so the present holding is still the one that they are owed on.
    `read_alone` returns a symbol's bars from one label to another, for a pause that began before `offered`.
    """
    if not (len(recorded) and next_row):
        return {}
    recorded_bars, offered_bars = recorded.bars[-1], offered.bars[next_row - 1]
    differs = (offered_bars["close"] > 0) | (abs(offered_bars["mark"] / recorded_bars["mark"] - 1) > _SAME_WITHIN)
    missed = {}
    for column in np.flatnonzero(np.isnan(recorded_bars["close"]) & (recorded_bars["mark"] > 0) & differs).tolist():
        symbol = offered.symbols[column]
        if (offered.bars["close"][next_row - 1 :, column] > 0).any():  # else it may never trade again
            rows = bars_since_last_closes(ledger, account_id, symbol)
            labels, bars = offered.clock["time"][: next_row + 1], offered.bars[: next_row + 1, column]
            if len(rows) and rows[0, 0] < labels[0]:
                alone = read_alone(symbol, int(rows[0, 0]), labels.item(-1))
                if symbol in alone.columns and alone.clock["time"][-1] == labels[-1]:
                    labels, bars = alone.clock["time"], alone.bars[:, alone.columns[symbol]]
            action = _missing_action(rows, labels[:-1], bars)
            if abs(action.split - 1) > _SAME_WITHIN or action.dividend:
                missed[symbol] = action
    return missed


def vanished_members(recorded: Panel, offered: Panel) -> tuple[str, ...]:
    """Return the symbols that were in the universe at the last recorded bar, and have no bar in the feed's panel."""
    were_members = recorded.bars["member"][-1:].any(axis=0)
    has_vanished = were_members & np.isnan(offered.bars["mark"][-1])
    return tuple(offered.symbols[column] for column in np.flatnonzero(has_vanished))


def has_new_history(before: Panel | None, offered: Panel, next_row: int) -> bool:
    """Return whether two panels have the same symbols, and one with no bars `before` now has some before `next_row`."""
    if before is None or before is offered or before.symbols != offered.symbols or not next_row:
        return False
    return bool(((offered.bars["mark"][next_row - 1] > 0) & ~(before.bars["mark"][-1] > 0)).any())


def _missing_action(rows: np.ndarray, labels: np.ndarray, bars: np.ndarray) -> CombinedAction:
    """Return the split and dividend that a feed has for one symbol since its last recorded close, less those booked.

    `rows` are the recorded (label, close, split, dividend). `bars` are the feed's at `labels`, and then the next one.
    """
    times, closes, splits, dividends = rows.T
    traded = closes > 0
    if not traded.any():
        return CombinedAction(1.0, 0.0)
    _, recorded_rows, offered_rows = np.intersect1d(times[traded], labels, return_indices=True)
    since = max(times[traded][-1], labels[0])
    listed = bars[labels.searchsorted(since, "right") :]
    scale = _unexplained_ratio(rescaling_ratio(closes[traded][recorded_rows], bars["close"][offered_rows]), listed)
    booked = _combined(splits[times > since], dividends[times > since])
    owed = _combined(listed["split"][:-1], listed["dividend"][:-1])
    dividend = (owed.dividend * scale - booked.dividend) / booked.split
    return CombinedAction(owed.split * scale / booked.split, dividend if dividend > _SAME_WITHIN else 0.0)


def _prepend_action(bar: Record, action: CombinedAction) -> None:
    bar["dividend"] = action.dividend + action.split * bar["dividend"]
    bar["split"] *= action.split


def _unexplained_ratio(ratio: float, later: np.ndarray) -> float:
    """Return a price rescaling's `ratio`, or 1 if `later` bars have a split, or a dividend and it is 1/1.2 to 1.2."""
    may_be_dividend = max(ratio, 1 / ratio) < MIN_INFERRED_SPLIT
    return 1.0 if (later["split"] != 1).any() or (may_be_dividend and later["dividend"].any()) else ratio


def _combined(splits: np.ndarray, dividends: np.ndarray) -> CombinedAction:
    shares_before = np.cumprod(splits) / splits
    return CombinedAction(float(splits.prod()), float(shares_before @ dividends))


def _has_action(bars: np.ndarray) -> np.ndarray:
    return (bars["split"] != 1) | (bars["dividend"] != 0)


def _on_last_scale(bars: np.ndarray) -> np.ndarray:
    """Return an array of one symbol's last good close at each bar, adjusted for the later splits and dividends."""
    return bars["mark"] * bars["factor"] / bars["factor"][-1]
