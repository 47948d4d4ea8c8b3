"""What runs in the worker process: its set-up, the work on a thread of its own, and the report of the outcome."""

import atexit
import ctypes
import faulthandler
import io
import os
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from paperdesk.errors import InputError
from paperdesk.memory import allow_huge_pages
from paperdesk.redaction import known_secrets, redact_output

from ..runtime.guard import PluginGuard
from .protocol import History, Link, SharedState

Work = Callable[[PluginGuard], Any]

DUMP_SIGNAL = signal.SIGUSR2  # makes the worker write the stack of each thread
# Only the supervisor decides when to stop, so a plugin that sends one of these or sets an alarm stops nothing.
_IGNORED_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGUSR1
_PULSE_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1


def run_worker(
    work: Work, shared: SharedState, history: History, messages: Any, dump_fd: int, output_fd: int, supervisor_pid: int
) -> NoReturn:
    """Do the work in this newly forked process, and send its outcome to the supervisor, which then ends the process."""
    lock = threading.Lock()

    def send(*message: Any) -> None:
        with lock:
            messages.send(message)

    try:
        _set_up_process(dump_fd, output_fd)
        allow_huge_pages(False)
        _share_secrets(send)
        link = Link(shared, history, send, is_supervised=True)
        # Off the main thread, a plugin cannot change the signal handlers.
        threading.Thread(target=_do_work, args=(work, link), name="desk", daemon=True).start()
        while os.getppid() == supervisor_pid:
            shared.pulse += 1
            if shared.should_stop:
                link.stop.set()
            time.sleep(_PULSE_SECONDS)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _do_work(work: Work, link: Link) -> None:
    result = error = None
    try:
        from .compile_time import report_compilations  # it imports numba, which the supervisor must do without

        report_compilations(link.shared)
        guard = PluginGuard(link)
        guard.follow_plugins_threads()
        result = work(guard)
    except InputError as refusal:
        error = InputError(str(refusal))  # a plugin's subclass may not exist in the supervisor
        error.__notes__ = getattr(refusal, "__notes__", [])
    except OSError as failure:
        error = OSError(failure.errno, failure.strerror, failure.filename)
    except BaseException:
        error = RuntimeError(f"The worker failed.\n{traceback.format_exc()}")
    link.send("finish", result, error)
    atexit._run_exitfuncs()
    os._exit(0)


def _set_up_process(dump_fd: int, output_fd: int) -> None:
    if sys.platform == "linux":  # the kernel ends it with the supervisor, even while a plugin keeps the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in _IGNORED_SIGNALS:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass to its child processes
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would delay the restart, and hold secrets
    atexit._clear()  # those are the supervisor's
    # A plugin's prints belong in the log. What bypasses this stream is redacted by the supervisor.
    sys.stdout = sys.stderr = _LastingStream(io.FileIO(os.dup(2), "w"), errors="backslashreplace", write_through=True)
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    redact_output()
    _report_deaths_to(dump_fd)


def _share_secrets(send: Callable[..., None]) -> None:
    """Tell the supervisor of each secret that is found from now on, such as one that only its plugin declares."""
    pid = os.getpid()

    def share(secrets: list[tuple[str, str | int | float]]) -> None:
        if os.getpid() == pid:
            # As plain text, since a type that a plugin defines does not exist in the supervisor.
            send("remember_secrets", [(path, str(value)) for path, value in secrets])

    known_secrets.on_new_secrets = share


class _LastingStream(io.TextIOWrapper):
    """A stream that a plugin cannot close for the log and the other plugins."""

    @property
    def buffer(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The stream for bytes, which the supervisor redacts."""
        return io.FileIO(2, "w", closefd=False)

    def close(self) -> None:
        self.flush()


def _report_deaths_to(dump_fd: int) -> None:
    """Have the threads' stacks written to `dump_fd` on a crash, on `os._exit`, and on DUMP_SIGNAL."""
    exit_now, pid = os._exit, os.getpid()

    def dump_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(dump_fd)
        exit_now(status)

    os._exit = dump_and_exit
    faulthandler.enable(dump_fd)
    faulthandler.register(DUMP_SIGNAL, dump_fd)
    os.register_at_fork(after_in_child=faulthandler.disable)
