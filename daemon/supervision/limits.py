"""Watching a running worker from outside, for a plugin's call that passes its limit of time or memory."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from .protocol import GB, PluginCall, SharedState

_MAX_TICK = 1.0  # a longer gap between two looks means that this process was stopped, which is no plugin's time
_MAX_SECONDS_WITH_GIL = 30.0  # for a thread other than the working one, since it holds up every account
_MAX_COMPILE_SECONDS = 300.0  # that one call may take beside its own limit
_SAMPLE_SECONDS = 0.3
_WAKE_UPS_OF_A_WAITER = 3  # in one sample; a thread that waits for the GIL wakes every 5 ms


@dataclass
class RunningCall:
    """A plugin's call that one of the worker's threads is in."""

    call: PluginCall
    ident: int
    native_id: int
    is_plugins_own: bool  # the plugin started this thread in that call, which may have returned since
    resident_before: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0  # the part of them in which the worker compiled

    @property
    def is_overdue(self) -> bool:
        own_seconds = self.seconds - min(self.compile_seconds, _MAX_COMPILE_SECONDS)
        return not self.is_plugins_own and own_seconds > self.call.timeout


class Breach(NamedTuple):
    """A call that has passed a limit, with a phrase that says which."""

    running: RunningCall
    cause: str


class _ThreadCounters(NamedTuple):
    page_faults: int = 0
    cpu_ticks: int = 0
    wake_ups: int = 0


class LimitWatcher:
    """Follows the calls that a worker notes in shared memory. `calls` lists them by their numbers, from 1."""

    def __init__(self, pid: int, shared: SharedState, calls: Sequence[PluginCall]) -> None:
        self._process, self._shared, self._calls = psutil.Process(pid), shared, calls
        self._slots = list(shared.slots)
        self._running: dict[tuple[int, int], RunningCall] = {}  # by the thread's id and the call's serial number
        self._looked_at = time.monotonic()
        self._pulse, self._seconds_without_pulse = 0, 0.0
        self._page_faults: dict[int, int] = {}
        self._grown_in_own_threads: Counter[int] = Counter()

    def running_calls(self) -> list[RunningCall]:
        """Return the call that each thread is in, or was in when the worker died."""
        known, self._running = self._running, {}
        for slot in self._slots:
            if 0 < (number := slot.call) <= len(self._calls):
                key, call = (slot.ident, slot.serial), self._calls[number - 1]
                new = RunningCall(call, slot.ident, slot.native_id, slot.is_plugins_own, self._shared.resident_bytes)
                self._running[key] = known[key] if key in known and known[key].call == call else new
        return list(self._running.values())

    def find_breach(self) -> Breach | None:
        """Look at the worker, and return the call that has passed one of its limits, if any has."""
        now = time.monotonic()
        elapsed, self._looked_at = min(now - self._looked_at, _MAX_TICK), now
        running = self.running_calls()
        try:
            resident = self._process.memory_info().rss
            if running and self._process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                return None
        except psutil.Error:  # it has just died
            return None
        growth, self._shared.resident_bytes = resident - self._shared.resident_bytes, resident
        has_pulse = self._shared.pulse != self._pulse
        self._pulse = self._shared.pulse
        self._seconds_without_pulse = 0.0 if has_pulse else self._seconds_without_pulse + elapsed
        breach = self._leaking_thread(running, growth) or _swollen_call(running, resident) or self._hang(running)
        for each in running:
            each.seconds += elapsed
            if self._shared.compilations:
                each.compile_seconds += elapsed
        return breach

    def _hang(self, running: list[RunningCall]) -> Breach | None:
        overdue = next((each for each in running if each.is_overdue), None)
        frozen_for = self._seconds_without_pulse
        if running and frozen_for > (min(overdue.call.timeout / 2, 1) if overdue else _MAX_SECONDS_WITH_GIL):
            holder = self._gil_holder(running)
            if holder and holder is not overdue and holder.native_id != self._slots[0].native_id:
                return Breach(holder, "it hung in compiled code, and kept every other thread from running")
            if holder and holder is not overdue:  # the overdue call only waits for the working thread, which has time
                return None
        if overdue is None:
            return None
        return Breach(overdue, f"it did not answer within {overdue.call.timeout:g} s")

    def _gil_holder(self, running: list[RunningCall]) -> RunningCall | None:
        """Return the call whose thread seems to keep the GIL, or None if that thread is in no plugin's call."""
        youngest_first = sorted(running, key=lambda each: each.seconds)
        threads = list(dict.fromkeys([self._slots[0].native_id, *(each.native_id for each in youngest_first)]))
        before = [self._counters(thread) for thread in threads]
        time.sleep(_SAMPLE_SECONDS)
        ticks = {
            thread: after.cpu_ticks - earlier.cpu_ticks
            for thread, earlier, after in zip(threads, before, map(self._counters, threads), strict=True)
            if after.wake_ups - earlier.wake_ups < _WAKE_UPS_OF_A_WAITER
        }
        holder = max(ticks, key=ticks.__getitem__, default=None)
        is_still_kept = self._shared.pulse == self._pulse
        return next((each for each in running if each.native_id == holder and is_still_kept), None)

    def _leaking_thread(self, running: list[RunningCall], growth: int) -> Breach | None:
        """Charge the growth to the thread that touched the most new pages, and judge the threads that agents own."""
        own = [each for each in running if each.is_plugins_own and each.call.kind == "account"]
        if not own:
            return None
        before = self._page_faults
        threads = {self._slots[0].native_id, *(each.native_id for each in running)}
        self._page_faults = {thread: self._counters(thread).page_faults for thread in threads}
        touched = {thread: count - before.get(thread, count) for thread, count in self._page_faults.items()}
        if any(touched.values()):  # or else it comes from a thread that is in no call, such as one of Arrow's
            self._grown_in_own_threads[max(touched, key=touched.__getitem__)] += growth
        for each in own:
            # Half of the limit, so that this is found before the growth counts against the account whose turn it is.
            limit = each.call.memory_gb / 2
            kept = min(self._grown_in_own_threads[each.native_id], self._shared.resident_bytes - each.resident_before)
            if kept > limit * GB:
                return Breach(each, f"it took more than {limit:g} GB, which is half of the account's memory_gb")
        return None

    def _counters(self, thread: int) -> _ThreadCounters:
        """Return the kernel's counters for one thread, which psutil lacks. They are zero except on Linux."""
        folder = Path(f"/proc/{self._process.pid}/task/{thread}")
        with suppress(OSError, IndexError):
            fields = (folder / "stat").read_text().rpartition(")")[2].split()
            wake_ups = (folder / "status").read_text().partition("\nvoluntary_ctxt_switches:")[2].split()[0]
            return _ThreadCounters(int(fields[7]), int(fields[11]) + int(fields[12]), int(wake_ups))
        return _ThreadCounters()


def _swollen_call(running: list[RunningCall], resident: int) -> Breach | None:
    # Growth counts against the youngest call, since an older one on another thread may only be waiting meanwhile.
    calls = [each for each in running if not each.is_plugins_own]
    youngest = min(calls, key=lambda each: each.seconds, default=None)
    if youngest and resident - youngest.resident_before > (limit := 2 * youngest.call.memory_gb) * GB:
        return Breach(youngest, f"it took more than {limit:g} GB in one call, which is twice the account's memory_gb")
    return None
