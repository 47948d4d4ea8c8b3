"""What the policy reads of each bar. All of it is ratios, so it does not matter where a span begins."""

from typing import NamedTuple, Self

import numpy as np

from paperdesk import Panel
from paperdesk.market.venues import VENUES

DELAY = 2  # weights chosen at one close are bought at the next open, and held until the open after that


class PolicyInputs(NamedTuple):
    """Arrays of bars × symbols."""

    shapes: np.ndarray  # × 3: the close before, the high and the low, each over the close
    moves: np.ndarray  # what a purchase at the open before was worth at this one
    ready: np.ndarray  # it is a member, has this bar, and has been listed for a whole window
    signal: np.ndarray  # × the signal's width

    @classmethod
    def of(cls, panel: Panel, window: int, signal: np.ndarray) -> Self:
        return cls(shapes_of(panel), moves_of(panel), ready_in(panel, window), signal.astype(np.float32))

    def padded(self, length: int) -> Self:
        """With blank bars in front, up to this length."""
        missing = length - len(self.ready)
        return self._make(
            np.concatenate([np.full((missing, *values.shape[1:]), blank, values.dtype), values])
            for values, blank in zip(self, (1, 1, False, 0), strict=True)
        )


def shapes_of(panel: Panel) -> np.ndarray:
    closes, bars = panel.adjusted(), panel.bars
    ratios = np.stack([_before(closes) / closes, bars["high"] / bars["mark"], bars["low"] / bars["mark"]], axis=-1)
    return np.nan_to_num(ratios, nan=1.0).astype(np.float32)


def moves_of(panel: Panel) -> np.ndarray:
    """What could not have been bought earns nothing, or the policy would learn to buy at stale or locked prices."""
    bars = panel.bars
    traded = (bars["open"] > 0) & ~(bars["volume"] <= 0) & ~bars["stale"] & ~bars["stale_open"]
    values = np.where(traded, panel.adjusted("open"), _before(panel.adjusted()))
    locked = (bars["high"] == bars["low"]) & (bars["open"] > bars["reference"]) & VENUES[panel.market].has_price_limits
    return np.nan_to_num(values / _before(np.where(traded & ~locked, values, np.nan)), nan=1.0).astype(np.float32)


def ready_in(panel: Panel, window: int) -> np.ndarray:
    bars = panel.bars
    return bars["member"] & (bars["close"] > 0) & (_before(bars["mark"], window - 1) > 0)


def returns_of(panel: Panel) -> np.ndarray:
    """Each bar's log return."""
    return -np.log(shapes_of(panel)[..., 0].astype(float))


def next_moves(panel: Panel, labels: str) -> np.ndarray:
    """The log return that follows each bar, or zero where the panel ends too soon. This reads the future."""
    moves, ahead = (np.log(moves_of(panel).astype(float)), DELAY) if labels == "fills" else (returns_of(panel), 1)
    return np.pad(moves, ((0, ahead), (0, 0)))[ahead:]


def usual_move(panel: Panel) -> float:
    """A measure of a bar's volatility that absurd prints leave alone."""
    sizes = np.abs(returns_of(panel))
    return 2 * float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def _before(values: np.ndarray, bars: int = 1) -> np.ndarray:
    return np.pad(values, ((bars, 0), (0, 0)), constant_values=np.nan)[: len(values)]
