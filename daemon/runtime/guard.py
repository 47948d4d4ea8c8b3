"""Calling a plugin's code so that an error harms no other account, and so that a crash or a hang can be traced."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from paperdesk.errors import describe_exception
from paperdesk.threads import THREAD_NAME

from ..supervision.leaks import LeakMeter
from ..supervision.protocol import LOAD, REPLAY, STEP, Fault, FaultKey, Link, PluginCall, Slot
from ..supervision.signal_stack import give_thread_a_signal_stack

if TYPE_CHECKING:
    from ..settings import AccountSettings

Result = TypeVar("Result")
_IMPORT_SECONDS = 30.0
_MAX_CAUSE_LENGTH = 1_000


class AgentFault(Exception):
    """Raised when an agent has crashed or hung, or raises an error, which is then this exception's `__cause__`."""


def load_timeout(timeout: float) -> float:
    """Return the seconds that a plugin with this limit for one call may take to load, since imports are slow."""
    return _IMPORT_SECONDS + 2 * timeout


def load_call(account: str, settings: "AccountSettings") -> PluginCall:
    return PluginCall("account", account, LOAD, load_timeout(settings.timeout), settings.memory_gb)


def step_call(account: str, settings: "AccountSettings") -> PluginCall:
    return PluginCall("account", account, STEP, settings.timeout, settings.memory_gb)


def describe_failure(error: BaseException) -> str:
    """Return a short description of a plugin's error that can be stored and printed, whatever the error holds."""
    try:
        text = describe_exception(error)
    except BaseException:  # its `__str__` is the plugin's code too
        text = type(error).__name__
    if len(text) > _MAX_CAUSE_LENGTH:
        text = f"{text[: _MAX_CAUSE_LENGTH - 100]}…{text[-99:]}"
    return text.encode(errors="backslashreplace").decode()


class PluginGuard:
    """Notes in shared memory which plugin each thread is calling, for a supervisor that enforces the call's limits.

    It is created on the thread that steps the accounts. Without a supervisor it only handles errors.
    """

    def __init__(self, link: Link | None = None) -> None:
        self.link = link or Link()
        self.faults = self.link.history.faults
        self.leaks = LeakMeter(self.link.shared)
        self._numbers: dict[PluginCall, int] = {}
        self._lock = threading.Lock()
        self._free_slots: list[Slot] = list(reversed(self.link.shared.slots))
        self._local = threading.local()
        self._working_slot = self._claim_slot()
        self._folder = os.getcwd()  # noqa: PTH109
        self._is_fork = False

    def call(self, agent_code: Callable[[], Result], call: PluginCall, bar: int = 0) -> Result:
        """Return the result of an agent's code. Raise AgentFault if it fails, or if such a call has ended a worker.

        A step is tried again, since only an account that was resumed gets here. So is a replay that one of the agent's
        threads has ended, but without those threads, which may have had no part in its decisions.
        """
        fault = self.faults.get(call.key) if self.faults else None
        if fault and call.stage != STEP and not (call.stage == REPLAY and fault.is_from_own_thread):
            raise AgentFault(fault.cause)

        def attempt() -> Result:
            try:
                return agent_code()
            except BaseException as error:
                raise AgentFault(describe_failure(error)) from error

        result = self.watch(attempt, call, bar)
        if call.stage != STEP:
            self.leaks.skip_next_step(call.name)
        elif self.leaks.is_over_limit(call):  # only a new process is sure to give the memory back
            self.link.send("leaked", call)
            threading.Event().wait()
        return result

    def watch(self, plugin_code: Callable[[], Result], call: PluginCall, bar: int = 0) -> Result:
        """Return the result of a plugin's code, which runs under the limits of `call`. Its errors pass through."""
        slot = getattr(self._local, "slot", None) or self._claim_slot()
        if slot.call:  # the plugin is calling itself
            return plugin_code()
        is_working_thread = slot is self._working_slot
        streams, recursion_limit = (sys.stdout, sys.stderr), sys.getrecursionlimit()
        slot.serial += 1
        slot.bar = bar or slot.bar
        slot.call = self._numbers.get(call) or self._register(call)
        try:
            return copy_context().run(plugin_code)  # numpy keeps its handling of errors in the context
        finally:
            if self._is_fork:  # two daemons must not write one ledger
                os._exit(0)
            slot.call = 0
            if is_working_thread:
                sys.setrecursionlimit(recursion_limit)
                sys.stdout, sys.stderr = streams
                self._restore_folder()

    def once(self, name: str, work: Callable[[], Result]) -> Result:
        """Return the result of `work`, or the one that an earlier worker got under this name."""
        results = self.link.history.results
        if name not in results:
            results[name] = work()
            self.link.send("keep_result", name, results[name])
        return results[name]

    def faults_of(self, account: str) -> list[Fault]:
        return [self.faults[key] for stage in (LOAD, STEP) if (key := ("account", account, stage)) in self.faults]

    def fails_to_load(self, account: str) -> bool:
        return ("account", account, LOAD) in self.faults

    def forget_faults(self, account: str) -> None:
        for fault in self.faults_of(account):
            self.forget(fault.call.key)

    def mark_recorded(self, fault: Fault) -> None:
        self.faults[fault.call.key] = fault._replace(is_recorded=True)
        self.link.send("update_fault", fault.call.key, self.faults[fault.call.key])

    def forget(self, key: FaultKey) -> None:
        """Let the plugin be called again."""
        if self.faults.pop(key, None):
            self.link.send("update_fault", key, None)

    def follow_plugins_threads(self) -> None:
        """Make each thread that a plugin starts count as that plugin's, for the rest of this process's life."""
        start = threading.Thread.start

        # The standard library has no hook for the start of a thread that also tells who started it.
        def start_as_plugins_own(thread: threading.Thread) -> None:
            slot = getattr(self._local, "slot", None)
            # The library's pool serves every account, whichever one's call happens to start it.
            if slot and slot.call and not thread.name.startswith(THREAD_NAME):
                thread.run = self._as_plugins_own(thread.run, slot.call)
            start(thread)

        threading.Thread.start = start_as_plugins_own  # pyright: ignore[reportAttributeAccessIssue]
        os.register_at_fork(after_in_child=self._detach)

    def _as_plugins_own(self, run: Callable[[], Any], number: int) -> Callable[[], None]:
        call = list(self._numbers)[number - 1]
        if call.stage == REPLAY and call.key in self.faults:
            return lambda: None

        def run_in_slot() -> None:
            slot = self._claim_slot()
            slot.serial += 1
            slot.is_plugins_own, slot.call = True, number
            try:
                run()
            finally:
                slot.call, slot.is_plugins_own, slot.ident = 0, False, 0
                self._free_slots.append(slot)

        return run_in_slot

    def _detach(self) -> None:
        """Keep a process that a plugin has forked from writing to the shared memory."""
        self._is_fork = True
        self._free_slots.clear()

    def _claim_slot(self) -> Slot:
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = Slot()  # the supervisor does not see this one
        slot.ident, slot.native_id = threading.get_ident(), threading.get_native_id()
        self._local.slot = slot
        if self.link.is_supervised:
            give_thread_a_signal_stack()
        return slot

    def _register(self, call: PluginCall) -> int:
        with self._lock:
            if call not in self._numbers:
                self.link.send("register_call", call)
                self._numbers[call] = len(self._numbers) + 1
            return self._numbers[call]

    def _restore_folder(self) -> None:
        with suppress(OSError):
            os.chdir(self._folder)
