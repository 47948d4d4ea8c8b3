"""Measuring how much memory each account keeps from one step to the next."""

from collections import Counter

import psutil

from paperdesk.memory import release_memory

from .protocol import GB, PluginCall, SharedState

_MEASURED_FROM = 0.75  # of an account's limit. A worker smaller than this is spared the cost of measuring.


class LeakMeter:
    """Adds up the growth of the process over each account's turns, apart from its loading and its feeds' calls.

    Whole turns are measured, since the features that an agent's call allocates are freed outside that call.
    """

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._kept: Counter[str] = Counter()
        self._account: str | None = None  # whose turn is being measured
        self._size: int | None = None  # of the process at the last reading, or None in an interval that does not count

    def begin_turn(self, account: str, memory_gb: float) -> None:
        self._account = account if self._shared.resident_bytes > _MEASURED_FROM * memory_gb * GB else None
        self._size = _bytes_in_use() if self._account else None

    def end_turn(self) -> None:
        self.pause()
        self._account = None

    def pause(self) -> bool:
        """Charge the growth so far to the account, and stop counting. Return whether it was counting."""
        if self._account is None or self._size is None:
            return False
        self._kept[self._account] += _bytes_in_use() - self._size
        self._size = None
        return True

    def resume(self) -> None:
        self._size = _bytes_in_use()

    def skip_to_next_step(self) -> None:
        """Count nothing up to the end of the next step, since an agent that was just loaded builds its working set."""
        self._size = None

    def is_over_limit(self, step: PluginCall) -> bool:
        """Charge the growth up to the end of this step, and return whether the account keeps more than it may."""
        if self._account is None or self._size is None:
            self.begin_turn(step.name, step.memory_gb)
            return False
        before, self._size = self._size, _bytes_in_use()
        self._kept[step.name] += self._size - before
        return self._kept[step.name] > step.memory_gb * GB


def _bytes_in_use() -> int:
    # Otherwise a leak would fill the pages that another account has freed, and that account would seem to grow.
    release_memory()
    return psutil.Process().memory_info().rss
