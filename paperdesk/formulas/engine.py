"""Computes formulas over a panel, in float64, on as many threads as `NUMBA_NUM_THREADS` allows."""

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from math import ceil
from typing import Any, TypeVar

import numpy as np
from numba import config

from ..errors import InputError
from ..market.panel import Panel
from .language import FEATURES, Formula
from .operators import apply
from .simd import LANES
from .simd_layout import SimdLayout

_STRIP_ROWS = 3_000  # so that an operator's inputs and its result stay in the core's own cache
_MAX_BATCH_FORMULAS, _MAX_BATCH_CELLS = 32, 16_000_000
_MAX_SHARED = 64  # sub-formulas that a thread keeps at once

LRU = OrderedDict[Formula, np.ndarray]  # values of sub-formulas, the least recently used first

Item = TypeVar("Item")
Result = TypeVar("Result")

_numba_config: Any = config
THREADS: int = _numba_config.NUMBA_NUM_THREADS  # for compiled work, which releases the GIL


@cache
def _workers(_pid: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked process needs its own, since it has none of its parent's threads."""
    return ThreadPoolExecutor(THREADS, "formulas")


class Engine:
    """Computes formulas for fixed rows of a panel, a few dozen stocks at a time so that they stay in the CPU cache."""

    def __init__(self, panel: Panel, rows: Sequence[int] | np.ndarray, wanted: np.ndarray, lookback: int) -> None:
        """Prepare to compute, on these rising `rows` of the panel, formulas that look back `lookback` bars at most.

        `wanted` is a mask of those rows × all symbols, which is True for each cell to compute.
        """
        self.shape, self._lookback = wanted.shape, lookback
        self._fields = panel.fields
        rows = np.asarray(rows, np.int64)
        length = int(rows[-1] - rows[0]) + 1 + lookback
        width = LANES * ceil(_STRIP_ROWS / length)
        columns = [slice(first, first + width) for first in range(0, wanted.shape[1], width)]
        self._layouts = in_threads(partial(SimdLayout, panel.bars, rows, wanted, lookback=lookback), columns)
        self._features: dict[tuple[SimdLayout, str], np.ndarray] = {}
        self._batch = np.empty((np.clip(_MAX_BATCH_CELLS // wanted.size, 4, _MAX_BATCH_FORMULAS), *self.shape))
        # A very long lookback, copied for each of many dividends, is laid out anew each time instead of being kept.
        self._max_cached_height = 4 * width * length // LANES + lookback

    def values(self, formulas: Sequence[Formula], lenient: bool = False, out: np.ndarray | None = None) -> np.ndarray:
        """Return the formulas' values as formulas × rows × symbols, with NaN for what is missing or was not wanted.

        A window with a missing value gives a missing result. If `lenient`, it need only be over half full.
        """
        if any(formula.lookback > self._lookback for formula in formulas):
            raise ValueError(f"This engine looks back {self._lookback} bars at most.")
        results = np.empty((len(formulas), *self.shape)) if out is None else out[: len(formulas)]
        shared = _shared_parts(formulas)

        def compute_all(layout: SimdLayout) -> None:
            lru: LRU = OrderedDict()
            with np.errstate(all="ignore"):
                for number, formula in enumerate(formulas):
                    layout.read_into(self._compute(formula, layout, lenient, shared, lru), results[number])

        in_threads(compute_all, self._layouts)
        return results

    def batches(self, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """Yield the formulas' values a few formulas at a time, to bound memory. Each batch overwrites the last."""
        for first in range(0, len(formulas), len(self._batch)):
            yield self.values(formulas[first : first + len(self._batch)], lenient, self._batch)

    def release(self) -> None:
        """Free the memory that is kept from one call to the next for speed. A later call takes it again."""
        self._features.clear()
        self._batch = np.empty(self._batch.shape)  # a new array takes no memory until it is written to

    def _compute(self, part: Formula, layout: SimdLayout, lenient: bool, shared: set[Formula], lru: LRU) -> np.ndarray:
        if not isinstance(part.head, str):
            return np.full((1, LANES), part.head)
        if part in lru:
            lru.move_to_end(part)
            return lru[part]
        operands = [self._compute(operand, layout, lenient, shared, lru) for operand in part.operands]
        strip = apply(part.head, operands, part.window, lenient) if operands else self._feature(layout, part.head)
        if part in shared:
            lru[part] = strip
            if len(lru) > _MAX_SHARED:
                lru.popitem(last=False)
        return strip

    def _feature(self, layout: SimdLayout, name: str) -> np.ndarray:
        strip = self._features.get((layout, name))
        if strip is None:
            strip = layout.feature(name, self._fields)
            if layout.height <= self._max_cached_height:
                self._features[layout, name] = strip
        return strip


def _shared_parts(formulas: Sequence[Formula]) -> set[Formula]:
    """Return the sub-formulas that are worth caching, because they are used more than once among these formulas."""
    distinct = {part for formula in formulas for part in formula.parts()}
    uses = Counter([*formulas, *(operand for part in distinct for operand in part.operands)])
    return {part for part, count in uses.items() if count > 1}


def features_of(panel: Panel) -> tuple[str, ...]:
    """Return the names that formulas can read: prices, volume and VWAP if the data has them, and the user's fields."""
    has_volume, has_amount = ((panel.bars[name] > 0).any() for name in ("volume", "amount"))
    available = {"volume": has_volume, "vwap": has_volume and has_amount}
    return *(name for name in FEATURES if available.get(name, True)), *panel.fields


def describe_lacking(features: Sequence[str]) -> list[str]:
    """Return a list of one sentence for the user if volume or VWAP is not among the features, or else an empty list."""
    if "volume" not in features:
        return ["The data has no `volume` column, so there is neither volume nor VWAP."]
    return [] if "vwap" in features else ["The data has no `amount` column, so there is no VWAP."]


def require_features(formulas: Sequence[Formula], features: Sequence[str], fix: str) -> None:
    for formula in formulas:
        if lacking := formula.features - set(features):
            raise InputError(f"{formula} reads {min(lacking)}. {describe_lacking(features)[0]} {fix}")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item, in parallel. `work` must not call this function, which could deadlock."""
    return list(_workers(os.getpid()).map(work, items) if THREADS > 1 else map(work, items))
