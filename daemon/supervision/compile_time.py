"""Telling the supervisor when the worker compiles, since that time is not held against a plugin's limit.

Code is compiled at its first use. For the rules of waiting orders and the portfolio's solver, that is an agent's step.
"""

import os

from numba.core import event

from .protocol import SharedState


class _CompilationCounter(event.Listener):
    """Counts the compilations under way, which nest. numba's own lock keeps other threads out meanwhile."""

    def __init__(self, shared: SharedState) -> None:
        self._shared, self._pid = shared, os.getpid()

    def on_start(self, event: event.Event) -> None:
        self._add(1)

    def on_end(self, event: event.Event) -> None:
        self._add(-1)

    def _add(self, change: int) -> None:
        if os.getpid() == self._pid:  # a process that a plugin has forked sees the same memory
            self._shared.compilations += change


def report_compilations(shared: SharedState) -> None:
    """Keep `shared.compilations` up to date for the rest of this process's life."""
    event.register("numba:compile", _CompilationCounter(shared))
