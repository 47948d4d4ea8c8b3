"""Computing formulas over a panel, in float64."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ..errors import InputError
from ..market.panel import Panel
from .language import FEATURES, Formula
from .operators import apply
from .simd import LANES
from .simd_layout import SimdLayout
from .threads import in_threads

_STRIP_ROWS = 3_000  # so that an operator's inputs and its result stay in the core's own cache
_BATCH, _BATCH_CELLS = 32, 16_000_000  # the most formulas and results in a batch
_MAX_SHARED = 64  # sub-formulas that a thread keeps at once

LRU = OrderedDict[Formula, np.ndarray]  # the part that was used longest ago comes first


class Engine:
    """Works through a few dozen stocks at a time, taking all the formulas over them before it goes on."""

    def __init__(self, panel: Panel, rows: Sequence[int] | np.ndarray, wanted: np.ndarray, reach: int) -> None:
        """For the cells that `wanted` flags, of these rising rows × all symbols, and formulas within `reach`."""
        self.shape, self._reach = wanted.shape, reach
        self._fields = panel.fields
        rows = np.asarray(rows, np.int64)
        length = int(rows[-1] - rows[0]) + 1 + reach
        width = LANES * -(-_STRIP_ROWS // length)
        columns = [slice(first, first + width) for first in range(0, wanted.shape[1], width)]
        self._layouts = in_threads(partial(SimdLayout, panel.bars, rows, wanted, reach=reach), columns)
        self._features: dict[tuple[SimdLayout, str], np.ndarray] = {}
        self._batch = np.empty((np.clip(_BATCH_CELLS // wanted.size, 4, _BATCH), *self.shape))
        # A very long reach, copied for each of many dividends, is laid out anew each time instead of being kept.
        self._most_kept = 4 * width * length // LANES + reach

    def values(self, formulas: Sequence[Formula], lenient: bool = False, out: np.ndarray | None = None) -> np.ndarray:
        """Formulas × rows × symbols, with NaN for what is missing or was not wanted.

        A window with a missing value gives a missing result. If `lenient`, it need only be over half full.
        """
        if any(formula.reach > self._reach for formula in formulas):
            raise ValueError(f"This engine looks back {self._reach} bars at most.")
        results = np.empty((len(formulas), *self.shape)) if out is None else out[: len(formulas)]
        shared = _shared(formulas)

        def work(layout: SimdLayout) -> None:
            kept: LRU = OrderedDict()
            with np.errstate(all="ignore"):
                for number, formula in enumerate(formulas):
                    layout.read(self._compute(formula, layout, lenient, shared, kept), results[number])

        in_threads(work, self._layouts)
        return results

    def batches(self, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """`values` in bounded memory, a few formulas at a time. Each batch is written over the one before."""
        for first in range(0, len(formulas), len(self._batch)):
            yield self.values(formulas[first : first + len(self._batch)], lenient, self._batch)

    def _compute(self, part: Formula, layout: SimdLayout, lenient: bool, shared: set[Formula], kept: LRU) -> np.ndarray:
        if not isinstance(part.head, str):
            return np.full((1, LANES), part.head)
        if part in kept:
            kept.move_to_end(part)
            return kept[part]
        operands = [self._compute(operand, layout, lenient, shared, kept) for operand in part.operands]
        strip = apply(part.head, operands, part.window, lenient) if operands else self._feature(layout, part.head)
        if part in shared:
            kept[part] = strip
            if len(kept) > _MAX_SHARED:
                kept.popitem(last=False)
        return strip

    def _feature(self, layout: SimdLayout, name: str) -> np.ndarray:
        strip = self._features.get((layout, name))
        if strip is None:
            strip = layout.feature(name, self._fields)
            if layout.height <= self._most_kept:
                self._features[layout, name] = strip
        return strip


def _shared(formulas: Sequence[Formula]) -> set[Formula]:
    """The parts that are needed more than once, even when each of those is computed only once."""
    distinct = {part for formula in formulas for part in formula.parts()}
    uses = Counter([*formulas, *(operand for part in distinct for operand in part.operands)])
    return {part for part, count in uses.items() if count > 1}


def features_of(panel: Panel) -> tuple[str, ...]:
    """Return the features that the data has, its fields last. VWAP is `amount` over `volume`."""
    lacks = {"volume", "vwap"} if not (panel.bars["volume"] > 0).any() else set()
    lacks |= {"vwap"} if not (panel.bars["amount"] > 0).any() else set()
    return *(name for name in FEATURES if name not in lacks), *panel.fields


def describe_lacking(features: Sequence[str]) -> list[str]:
    if "volume" not in features:
        return ["The data has no `volume` column, so there is neither volume nor VWAP."]
    return ["The data has no `amount` column, so there is no VWAP."] * ("vwap" not in features)


def require_features(formulas: Sequence[Formula], features: Sequence[str], fix: str) -> None:
    for formula in formulas:
        if lacking := formula.features - set(features):
            raise InputError(f"{formula} reads {min(lacking)}. {describe_lacking(features)[0]} {fix}")
