"""Comparing a local feed's past with the record of an account that has already used it."""

from dataclasses import dataclass, replace

import numpy as np

from paperdesk.errors import listing
from paperdesk.fetching.rescaling import rescaling
from paperdesk.market.panel import Panel

OVERLAP_BARS = 5
_SAME_WITHIN = 1e-6


@dataclass(frozen=True)
class Revisions:
    """How a feed's bars differ from those on record."""

    rescaled: dict[str, float]  # the ratio by which each of these symbols' past prices were divided
    changed: frozenset[str]  # the symbols of which any close differs, whatever the cause

    def applied_to(self, bars: Panel) -> Panel:
        """Return the next bars with each rescaling as a split on the first, so that holdings keep their value."""
        if not self.rescaled:
            return bars
        records = bars.bars.copy()
        for symbol, ratio in self.rescaled.items():
            records["split"][0, bars.columns[symbol]] = ratio
            records["implied"][0, bars.columns[symbol]] = True
        return replace(bars, bars=records)

    def warnings(self, told: frozenset[str]) -> list[str]:
        """Return what to tell the user, who knows of the changes to the symbols in `told`."""
        messages = [
            f"The feed has divided the past prices of {symbol} by {ratio:g}, as an adjusted download does. "
            "That is booked as a split. Write prices as traded, and list splits and dividends in `actions`."
            for symbol, ratio in self.rescaled.items()
        ]
        if others := sorted(self.changed - told - set(self.rescaled)):
            messages.append(f"The feed has changed bars of {listing(others)} that were used. The record keeps its own.")
        return messages


def compare(recorded: Panel, offered: Panel, next_row: int) -> Revisions:
    """Compare an account's newest recorded rows with a feed's panel, whose row `next_row` it will step next."""
    _, own, theirs = np.intersect1d(recorded.clock["time"], offered.clock["time"][:next_row], return_indices=True)
    old, new = recorded.bars[own], offered.bars[theirs]
    differs = (abs(old["close"] / new["close"] - 1) > _SAME_WITHIN).any(axis=0)
    columns = np.flatnonzero(differs).tolist()
    rescaled = {}
    for column in columns:
        upcoming = offered.bars[next_row, column]
        ratio = rescaling(_on_last_scale(old[:, column]), _on_last_scale(new[:, column]))
        # An action on the next bar explains the rescaling, and must not count twice.
        if ratio != 1 and upcoming["split"] == 1 and not upcoming["dividend"]:
            rescaled[offered.symbols[column]] = ratio
    return Revisions(rescaled, frozenset(offered.symbols[column] for column in columns))


def _on_last_scale(bars: np.ndarray) -> np.ndarray:
    """Return one symbol's marks, adjusted by the actions up to its last bar."""
    return bars["mark"] * bars["factor"] / bars["factor"][-1]
