"""Lets replays that advance together compute once what they all need, such as a day's risk model or its scores.

The replays have the same agent class, model and bars, and differ in their seed or their terms. A result is kept only
while their features are computed, or for one bar. Anywhere else, as in the daemon, nothing is kept.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from .market.panel import Panel

Result = TypeVar("Result")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared_results", default=None)


@contextmanager
def sharing(results: dict[Hashable, Any] | None) -> Iterator[None]:
    """Keep what `shared` computes in `results`, which the caller empties at each bar, or with None keep nothing."""
    token = _results.set(results)
    try:
        yield
    finally:
        _results.reset(token)


def shared(key: Hashable, compute: Callable[[], Result]) -> Result:
    """Return `compute()`, or the result that another replay got for this key. The caller must not change it.

    The key names the work, and holds all that it depends on but for the current bar. For a model's work that includes
    the agent's `sharing_key`, since one agent may consult several others.
    """
    if (results := _results.get()) is None:
        return compute()
    if key not in results:
        results[key] = compute(), compute  # keeping `compute` keeps its panel, so no other can take that one's address
    return results[key][0]


def shared_by_seed(key: Hashable, seed: int | None, compute: Callable[[], Mapping[int | None, Result]]) -> Result:
    """Like `shared`, for work in which an ensemble also finds the results of its seeds alone.

    `compute` returns its results by seed, with None for the ensemble's.
    """
    results, _ = shared(key, lambda: ({}, compute))  # `compute` is kept for the same reason as in `shared`
    if seed not in results:
        results.update(compute())
    return results[seed]


def panel_key(panel: Panel) -> Hashable:
    """Return a key that tells the panel which `features` was given from any part or copy of it."""
    return panel.bars.ctypes.data, panel.bars.shape, panel.warm_up
