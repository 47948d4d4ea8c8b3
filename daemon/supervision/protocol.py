"""What the supervisor and its worker share: the plugin call that each thread is in, and the faults found so far."""

import ctypes
import math
import mmap
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

LOAD, STEP, REPLAY = "load", "step", "replay"
GB = 1e9
_MAX_THREADS = 128

FaultKey = tuple[str, str, str]


class PluginCall(NamedTuple):
    """A kind of call into an account's agent or into a feed, with its limits."""

    kind: Literal["account", "feed"]
    name: str  # of the account or the feed
    stage: str  # LOAD, STEP, REPLAY (all of `verify`), or the name of a feed's method
    timeout: float = math.inf  # seconds
    memory_gb: float = math.inf  # what it may keep; within one call it may take twice as much

    @property
    def key(self) -> FaultKey:
        return self.kind, self.name, self.stage


class Fault(NamedTuple):
    """Why a worker ended during a plugin's call."""

    call: PluginCall
    cause: str
    is_blamed: bool = True  # False if the worker was killed from outside, again and again at this call
    at: float = 0.0  # on time.monotonic()
    times: int = 1  # how often a call of this kind has ended a worker
    is_recorded: bool = False  # the ledger has it
    is_from_own_thread: bool = False  # from a thread that the plugin had started

    def retry_at(self, first_pause: float) -> float:
        """Return when to try again: after `first_pause` seconds, four times longer each time, and an hour at most."""
        return self.at + min(first_pause * 4 ** min(self.times - 1, 6), 3_600)


@dataclass
class History:
    """What the supervisor keeps from one worker for the next."""

    faults: dict[FaultKey, Fault] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)  # of work that need not be done again
    last_death: str | None = None  # how the previous worker ended


class Slot(ctypes.Structure):
    """One thread's entry in the shared memory."""

    _fields_ = (
        ("ident", ctypes.c_ulong),  # the thread's id in Python
        ("native_id", ctypes.c_long),  # and in the kernel
        ("call", ctypes.c_long),  # the number of the PluginCall that it is in, or 0
        ("serial", ctypes.c_long),  # counts the calls, so that a long one can be told from many short ones
        ("bar", ctypes.c_long),  # the label of the bar of its newest step
        ("is_plugins_own", ctypes.c_bool),  # the plugin started this thread in that call
    )


class SharedState(ctypes.Structure):
    """The memory that both processes see, and which outlasts a crash of the worker. Slot 0 is the working thread's."""

    _fields_ = (
        ("should_stop", ctypes.c_bool),
        ("pulse", ctypes.c_long),  # it stands still while some thread keeps the GIL
        ("resident_bytes", ctypes.c_long),  # the worker's, as the supervisor last saw them
        ("compilations", ctypes.c_long),  # how many functions numba is compiling in the worker
        ("slots", Slot * _MAX_THREADS),
    )

    @classmethod
    def create(cls) -> "SharedState":
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))


@dataclass
class Link:
    """A worker's connection to its supervisor. The default is connected to nothing, for work without a supervisor."""

    shared: SharedState = field(default_factory=SharedState)
    history: History = field(default_factory=History)
    send: Callable[..., None] = lambda *message: None  # takes the name of a handler in `Worker`, and its arguments
    stop: threading.Event = field(default_factory=threading.Event)
    is_supervised: bool = False
