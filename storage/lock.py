"""The file lock that allows only one daemon per state folder. The system frees it when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from paperdesk.errors import InputError

_LOCK = "daemon.lock"


@contextmanager
def sole_daemon(state_dir: Path) -> Iterator[None]:
    """Create the private state folder and hold its lock. Raise InputError if another daemon holds it."""
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    state_dir.chmod(0o700)
    lock = FileLock(state_dir / _LOCK)
    try:
        lock.acquire(timeout=0.5)  # `status` takes it for an instant
    except Timeout:
        raise already_running(state_dir) from None
    try:
        yield
    finally:
        lock.release()


def daemon_is_up(state_dir: Path) -> bool:
    if not (state_dir / _LOCK).exists():
        return False
    try:
        with FileLock(state_dir / _LOCK, timeout=0.02, poll_interval=0.01):
            return False
    except Timeout:
        return True


def already_running(state_dir: Path) -> InputError:
    return InputError(f"Another daemon is running on {state_dir}. Stop it first, or choose another state_dir.")
