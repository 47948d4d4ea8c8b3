"""Finding the plugin's call that a worker died in, from its exit status and the stacks that faulthandler wrote."""

import re
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import paperdesk

from .limits import RunningCall
from .protocol import Fault, PluginCall

# The signals that a process brings on itself. Any other comes from outside, and is no plugin's fault.
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS}
_THREAD = re.compile(r"^(Current thread|Thread) 0x([0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NOT_PLUGINS = (str(Path(paperdesk.__file__).parent), str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")


class Death(NamedTuple):
    """How a worker ended without finishing its work."""

    description: str
    fault: Fault | None = None  # if a plugin is known to have caused it
    suspect: PluginCall | None = None  # otherwise, the call that it happened in
    bar: int = 0  # of the newest step
    is_from_outside: bool = False


def death_by_fault(running: RunningCall, cause: str, dump: str) -> Death:
    """Return the death for which this call is to blame, with the plugin's line if the dumped stacks show it."""
    stack = next((frames for _, ident, frames in _THREAD.findall(dump) if int(ident, 16) == running.ident), "")
    lines = [f" (at {Path(file).name}:{line})" for file, line in _FRAME.findall(stack) if _is_plugins(file)]
    where = "in a thread of its own, " if running.is_plugins_own else ""
    cause = f"{where}{cause}{lines[0] if lines else ''}"
    owner = "the agent of" if running.call.kind == "account" else "the feed"
    fault = Fault(running.call, cause, is_from_own_thread=running.is_plugins_own)
    return Death(f"{owner} {running.call.name} failed", fault)


def explain_death(exit_code: int, running: list[RunningCall], dump: str, bar: int) -> Death:
    """Return the death of a worker that ended by itself or was killed. `exit_code` is negative for a signal."""
    calls = [each for each in running if not each.is_plugins_own]
    suspect = next((each.call for each in calls or running), None)
    if exit_code < 0 and -exit_code not in _CRASHES:
        return Death(f"the worker was killed by {_signal_name(-exit_code)}", None, suspect, bar, is_from_outside=True)

    how = f"crashed with {_signal_name(-exit_code)}" if exit_code < 0 else f"exited with code {exit_code}"
    current = [int(ident, 16) for heading, ident, _ in _THREAD.findall(dump) if heading == "Current thread"]
    culprits = [each for each in running if each.ident in current]
    if not dump and len({each.call.key[:2] for each in running}) == 1:  # compiled code's `exit` leaves no stacks
        culprits = calls or running
    if culprits:
        return death_by_fault(culprits[0], f"it {how}", dump)
    return Death(f"the worker {how}", None, suspect, bar)


def _is_plugins(file: str) -> bool:
    return not file.startswith(_NOT_PLUGINS)


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
