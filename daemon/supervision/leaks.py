"""Measuring how much memory each account keeps from one step to the next."""

from collections import Counter

import psutil

from paperdesk.memory import release_memory

from .protocol import GB, PluginCall, SharedState

_MEASURED_FROM = 0.75  # of an account's limit. A worker smaller than this is spared the cost of measuring.


class LeakMeter:
    """Adds up the growth of the process over each account's steps.

    The steps of a turn are measured together, since the features that an agent's call allocates are freed outside that
    call. The reading of bars must stay outside, since one account reads a slice and another may be the last to use it.
    """

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._kept: Counter[str] = Counter()
        self._smallest: dict[str, int] = {}  # the least size of the process at any of an account's readings
        self._just_loaded: set[str] = set()
        self._size: int | None = None  # of the process at the last reading, or None in an interval that does not count

    def begin(self, account: str, memory_gb: float) -> None:
        """Count the growth from now on against this account."""
        is_large = self._shared.resident_bytes > _MEASURED_FROM * memory_gb * GB
        self._size = self._read(account) if is_large and account not in self._just_loaded else None

    def end(self, account: str) -> None:
        self._charge(account)
        self._size = None

    def skip_next_step(self, account: str) -> None:
        """Leave out an account's next step, since an agent that was just loaded builds its working set."""
        self._just_loaded.add(account)

    def is_over_limit(self, step: PluginCall) -> bool:
        """Charge the growth up to the end of this step, and return whether the account keeps more than it may."""
        if self._size is None:
            self._just_loaded.discard(step.name)
            self.begin(step.name, step.memory_gb)
            return False
        self._charge(step.name)
        return self._kept[step.name] > step.memory_gb * GB

    def _charge(self, account: str) -> None:
        if self._size is not None:
            before, self._size = self._size, self._read(account)
            # What has been freed elsewhere, such as by the garbage collector or by another thread, is not kept.
            self._kept[account] = min(self._kept[account] + self._size - before, self._size - self._smallest[account])

    def _read(self, account: str) -> int:
        size = _bytes_in_use()
        self._smallest[account] = min(size, self._smallest.get(account, size))
        return size


def _bytes_in_use() -> int:
    # Otherwise a leak would fill the pages that another account has freed, and that account would seem to grow.
    release_memory()
    return psutil.Process().memory_info().rss
